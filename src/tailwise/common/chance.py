"""PyTorch draws initial weights and dropout from one generator for the whole process, so its users take turns."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_turn = threading.RLock()


@contextmanager
def own_draws(seed: int | None = None, device: torch.device | None = None) -> Iterator[None]:
    """Within the block, no other thread of ours draws, on the CPU or on `device`. The caller's state comes back."""
    gpus = [device] if device and device.type == "cuda" else []
    with _turn, torch.random.fork_rng(gpus):
        if seed is not None:
            (torch.manual_seed if device and device.type != "cpu" else torch.default_generator.manual_seed)(seed)
        yield
