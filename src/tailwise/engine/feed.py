"""Getting a set's pixels onto the device in bulk."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tailwise.augment.basic import random_boxes
from tailwise.catalogue.originals import Originals
from tailwise.common.transfer import send
from tailwise.data.examples import Examples
from tailwise.settings import Augmenting


class Feed:
    """Keeps the set on a GPU if it takes under a quarter of the free memory, and otherwise sends chunks."""

    def __init__(self, data: Examples, device: torch.device, originals: Originals | None = None) -> None:
        self.data, self.device, self._originals = data, device, originals
        on_cuda = device.type == "cuda"
        # Augmentation works in several times a chunk's size, and makes a fixed number of calls per chunk.
        self._chunk_size = (2**26 if on_cuda else 2**22) // data.bytes_each
        self._resident = None
        if on_cuda and len(data) * data.bytes_each < torch.cuda.mem_get_info(device)[0] // 4:
            dtype = torch.from_numpy(data.values(slice(0))).dtype
            self._resident = torch.empty((len(data), *data.shape), dtype=dtype, device=device)
            for rows in self.chunks(np.arange(len(data))):
                self._resident[send(rows, device)] = send(data.values(rows), device)

    def chunks(self, rows: np.ndarray, multiple: int = 1) -> Iterator[np.ndarray]:
        """`rows` in runs that fit the device, each but the last a multiple of `multiple` long."""
        size = max(1, self._chunk_size // multiple) * multiple
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def take(self, rows: np.ndarray) -> Tensor:
        """(N, 3, H, W) pixels, or (N, D) features."""
        if self._resident is None:
            return send(self.data.values(rows), self.device).movedim(-1, 1)
        return self._resident[send(rows, self.device)].movedim(-1, 1)

    def to_augment(self, rows: np.ndarray, settings: Augmenting, rng: np.random.Generator) -> Tensor:
        """The same, or for the crop "original" a random box of each whole image."""
        if settings.crop != "original" or settings.no_crop or self._originals is None:
            return self.take(rows)

        def box(width: int, height: int, rng: np.random.Generator) -> tuple[int, int, int, int]:
            top, left, tall, wide = (int(value[0]) for value in random_boxes(1, height, width, rng, settings.crop_area))
            return left, top, left + wide, top + tall

        crops = self._originals.crops(self.data.rows[rows], self.data.values(rows), box, rng)
        return send(crops, self.device).movedim(-1, 1)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.take, self.chunks(np.arange(len(self.data))))
