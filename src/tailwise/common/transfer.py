"""Moving host arrays to a device without waiting for it."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def send(values: ArrayLike, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`values` as a tensor on `device`. A plain copy to CUDA would first wait for all queued work."""
    tensor = torch.as_tensor(np.ascontiguousarray(values), dtype=dtype)
    return tensor.to(device, non_blocking=device.type == "cuda")
