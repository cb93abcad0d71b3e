"""Choosing a device and a precision, and getting the most from them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import torch
from torch import nn

from tailwise.common import ranks
from tailwise.common.borrowing import borrowed
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.networks.kernels import PYTORCH, ready
from tailwise.networks.kernels.build import Unavailable
from tailwise.settings import OWN_BACKBONES, Architecture, Runtime


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str = "float32"
    compile: bool = False
    cuda_graphs: bool = False
    kernels: str = PYTORCH

    @classmethod
    def choose(cls, runtime: Runtime) -> Self:
        device = _device(runtime.device)
        has_bf16 = _has_bf16(device)
        if runtime.precision == "bf16" and not has_bf16:
            raise TailwiseError(f"The device {device} has no bf16 arithmetic. Use the precision 'float32'.")
        precision = "bf16" if has_bf16 and runtime.precision != "float32" else "float32"
        graphs = (runtime.cuda_graphs or runtime.compile) and device.type == "cuda" and ranks.count() == 1
        return cls(device, precision, runtime.compile, graphs)

    @property
    def checkpoint_seconds(self) -> float:
        """The least time between checkpoints. An epoch of replayed graphs may be too short to be worth one."""
        return 5 if self.cuda_graphs else 0

    def with_kernels(self, runtime: Runtime, architecture: Architecture) -> Self:
        """With our own kernels, where they cover the network and this machine can build them."""
        is_covered = architecture.backbone in OWN_BACKBONES and architecture.image_size == 32
        if not (runtime.kernels and is_covered and self.device.type == "cpu") or self.compile:
            return self
        # Without AMX, ours in float32 are faster than PyTorch's in bf16.
        for precision in dict.fromkeys([self.precision, "float32" if runtime.precision == "auto" else self.precision]):
            try:
                kernels = ready(precision, architecture.variant)
                return replace(self, precision=precision, kernels=kernels)
            except Unavailable as error:
                reason = error
        log.info(f"Training on PyTorch's kernels, at about half the speed, because {reason}.")
        return self

    def exact(self, runtime: Runtime) -> Self:
        """For answers and embeddings, which must be the same on any machine: float32, unless bf16 was asked for."""
        return type(self)(self.device, "bf16" if runtime.precision == "bf16" else "float32")

    def place(self, module: nn.Module) -> None:
        module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "float32":
            return self._without_tf32()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)  # a graph cannot cache

    @contextmanager
    def _without_tf32(self) -> Iterator[None]:
        """PyTorch lets cuDNN round float32 to 10 bits unless told not to, and the caller may let products do so."""
        with _exact_products(), ExitStack() as stack:
            if self.device.type == "cuda" and self.precision == "float32":
                stack.enter_context(_exact_cudnn())
            yield

    @contextmanager
    def tuned(self) -> Iterator[None]:
        """Tune PyTorch for a long run."""
        device = torch.cuda.device(self.device if self.device.type == "cuda" else -1)
        with _benchmarking(), device, torch.enable_grad(), self._without_tf32():
            yield

    def __str__(self) -> str:
        kernels, count = f", {self.kernels} kernels" * (self.kernels != PYTORCH), ranks.count()
        return f"{self.device}, {self.precision}{kernels}{f', {count} ranks' * (count > 1)}"

    def describe(self) -> dict[str, Any]:
        on_cuda = self.device.type == "cuda"
        return {
            "device": self.device.type,
            "name": torch.cuda.get_device_name(self.device) if on_cuda else torch.cpu.get_capabilities()["cpu_name"],
            "threads": torch.get_num_threads(),
            "precision": self.precision,
            "kernels": self.kernels,
            "ranks": ranks.count(),
        } | ({"cuda_graphs": self.cuda_graphs} if on_cuda else {})


@borrowed
def _benchmarking() -> Iterator[None]:
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    yield
    torch.backends.cudnn.benchmark = before


@borrowed
def _exact_cudnn() -> Iterator[None]:
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.allow_tf32 = False  # the compiler still reads this flag, and fails if only the newer ones are set
    try:
        yield
    finally:
        cudnn.allow_tf32 = before[0] == "tf32"
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


@borrowed
def _exact_products() -> Iterator[None]:
    backends: Any = torch.backends
    before = [(kind, kind.fp32_precision) for kind in (backends.cuda.matmul, backends.mkldnn.matmul)]
    if all(precision in ("none", "ieee") for _, precision in before):
        yield
        return
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:  # the caller has set only the newer flags
        older = "highest"
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for kind, precision in before:
            kind.fp32_precision = precision


def _device(name: str) -> torch.device:
    name = name.strip().lower()
    is_auto = name == "auto"
    if name in ("auto", "cuda") and torch.cuda.is_available():
        name = f"cuda:{ranks.local_rank() or torch.cuda.current_device()}"
    elif is_auto:
        name = "cpu"
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    present += ["mps"] * torch.backends.mps.is_available()
    if name not in present:
        raise TailwiseError(f"There is no device {name!r} here. Choose from: auto, {', '.join(present)}.")
    if name.startswith("cuda") and (fault := _fault(name)):
        if not is_auto:
            raise TailwiseError(f"This PyTorch cannot run on {name} ({fault}). Pass --device cpu.")
        log.warning(f"Using the CPU, because this PyTorch cannot run on {name} ({fault}).")
        name = "cpu"
    return torch.device(name)


@cache
def _fault(name: str) -> str | None:
    """A GPU that is older or newer than PyTorch's kernels counts as available, and fails at its first operation."""
    try:
        torch.ones(1, device=name).add(1).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


def _has_bf16(device: torch.device) -> bool:
    """Whether bf16 runs in hardware. PyTorch would emulate it elsewhere, many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
