"""Class counts as the losses need them."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tailwise.common.errors import TailwiseError

# Added to the logit of a class without images. Its softmax is exactly 0, and unlike -inf it gives no NaN.
LEFT_OUT = -1e4


def as_counts(counts: ArrayLike | Tensor) -> Tensor:
    values = torch.as_tensor(counts, dtype=torch.float64, device="cpu")
    if values.ndim != 1 or not (values >= 0).all():
        raise TailwiseError("Class counts must be one number per class, none of them negative.")
    return values


def log_prior(counts: Tensor) -> Tensor:
    return (counts / counts.sum()).log().clamp(min=LEFT_OUT).float()
