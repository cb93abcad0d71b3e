"""Running a different operation on each image of a batch, with one call for each operation."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from tailwise.common.transfer import send

SKIP = -1


def apply_drawn(
    images: Tensor, operations: Sequence[Callable[..., Tensor]], drawn: np.ndarray, *values: np.ndarray
) -> None:
    """In place, give image i `operations[drawn[i]]` with its own `values`, unless it drew SKIP."""
    for number in np.unique(drawn[drawn != SKIP]):
        rows = np.flatnonzero(drawn == number)
        index = send(rows, images.device)
        images[index] = operations[number](images[index], *(column[rows] for column in values))
