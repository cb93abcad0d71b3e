"""Our own CPU kernels for training ResNet-32: its stride-1 convolutions, with BatchNorm and ReLU folded in.

They compute the same function and gradients as PyTorch's, up to rounding, in about half the time. `winograd` is for
float32 on any x86 processor with AVX2, and `amx` for bf16 on a Xeon with AMX.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from tailwise.networks.kernels import amx, winograd
from tailwise.networks.kernels.build import Unavailable

PYTORCH = "pytorch"
_MODULES: dict[str, Any] = {"winograd": winograd, "amx": amx}
_active: ContextVar[Any] = ContextVar("kernels", default=None)


def ready(precision: str, variant: str) -> str:
    """The name of the kernels for `precision`, which are built if need be. Raises `Unavailable` with the reason."""
    features = torch.cpu.get_capabilities()
    if precision == "bf16" and not features.get("amx_bf16"):
        raise Unavailable("ours need AMX for bf16")
    if not features.get("avx2"):
        raise Unavailable("ours need an x86 processor with AVX2")
    name = "amx" if precision == "bf16" else "winograd"
    if variant == "unrectified" and not _MODULES[name].COVERS_UNRECTIFIED:
        raise Unavailable("ours for bf16 need a ReLU after each block")
    _MODULES[name].library()
    if variant == "experts" and name == "winograd":
        winograd.library(narrow=True)
    return name


@contextmanager
def using(name: str) -> Iterator[None]:
    """Within the block, ResNet-32 runs on these kernels wherever they cover what it is asked."""
    token = _active.set(_MODULES.get(name))
    try:
        yield
    finally:
        _active.reset(token)


def active() -> Any:
    """The module whose `run` to call, if one is in use and suits the present precision."""
    module = _active.get()
    return module if (module is amx) == torch.is_autocast_enabled("cpu") else None
