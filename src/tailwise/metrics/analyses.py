"""What the curriculum's paper measures inside a trained network."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def weight_norms(weight: Tensor) -> list[float]:
    """The L1 norm of each class's stored row of a head; the mean, if it has one for each expert or proxy."""
    return weight.detach().abs().sum(-1).reshape(len(weight), -1).mean(1).tolist()


def alignment(features: Iterable[Tensor], labels: np.ndarray, classes: int) -> list[float | None]:
    """For each class, the mean cosine between the features of two different images. `features` come in batches."""
    sums, squares, done = None, torch.zeros(classes, dtype=torch.float64), 0
    for batch in features:
        unit, own = F.normalize(batch.cpu().double()), torch.from_numpy(labels[done : done + len(batch)])
        sums = (unit.new_zeros(classes, unit.shape[1]) if sums is None else sums).index_add_(0, own, unit)
        squares.index_add_(0, own, unit.square().sum(1))
        done += len(batch)
    assert sums is not None
    totals, counts = (sums.square().sum(1) - squares).tolist(), np.bincount(labels, minlength=classes).tolist()
    return [total / (n * (n - 1)) if n > 1 else None for total, n in zip(totals, counts, strict=True)]
