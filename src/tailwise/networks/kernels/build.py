"""Compiling the kernels once for each machine.

They are plain C++ behind a C interface, so they need a compiler and nothing of PyTorch's build tools.
"""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from tailwise.common import files
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log

_FLAGS = ("-std=c++17", "-O3", "-fno-strict-aliasing", "-shared", "-fPIC", "-fopenmp")


class Unavailable(Exception):
    """Why the kernels cannot be used here."""


def compiled(name: str, *flags: str) -> ctypes.CDLL:
    """The library of `name`.cpp. Runs that start together share one build."""
    source, processor = Path(__file__).with_name(f"{name}.cpp"), sorted(torch.cpu.get_capabilities().items())
    key = hashlib.sha256(source.read_bytes() + repr([_FLAGS, flags, processor]).encode()).hexdigest()[:32]
    path = files.cache_folder() / "kernels" / f"{name}-{key}.so"
    try:
        if not path.exists():
            with files.locked(path.with_suffix(".lock"), timeout=-1):
                if not path.exists():
                    files.write(path, _compile(source, flags))
        return ctypes.CDLL(str(path))
    except (OSError, TailwiseError) as error:
        raise Unavailable(f"ours cannot be stored or loaded: {str(error).rstrip('.')}") from error


def _compile(source: Path, flags: tuple[str, ...]) -> bytes:
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        try:
            subprocess.run([*compiler, *_FLAGS, *flags, source, "-o", library], check=True, capture_output=True)
        except FileNotFoundError as error:
            raise Unavailable(f"ours need a C++ compiler, and there is no {compiler[0]}") from error
        except subprocess.CalledProcessError as error:
            reason = error.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise Unavailable(f"{compiler[0]} cannot build ours: {reason}") from error
        log.info(f"Built the {source.stem} kernels for this processor. They are cached for later runs.")
        return library.read_bytes()


def pointers(*tensors: Tensor | None) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * len(tensors))(*[None if tensor is None else tensor.data_ptr() for tensor in tensors])


def channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)
