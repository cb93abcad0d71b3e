"""Random crops from the whole of each original image, of which a training set stores only the central square."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from tailwise.catalogue.samples import Samples
from tailwise.common.errors import TailwiseError
from tailwise.data.images.depth import Unreadable
from tailwise.data.images.pictures import to_picture
from tailwise.data.listing import Item
from tailwise.settings import Framing

Box = Callable[[int, int, np.random.Generator], tuple[int, int, int, int]]  # from a width and a height, as Pillow's


class Originals:
    """Reads the files again in every epoch, as the ImageNet recipes' sources do."""

    def __init__(self, samples: Samples, framing: Framing) -> None:
        self._framing, self._samples = framing, samples
        self._rows = np.full(samples["slot"].max(initial=0) + 1, -1)
        self._rows[samples["slot"][samples.is_stored]] = np.flatnonzero(samples.is_stored)

    def crops(self, slots: np.ndarray, squares: np.ndarray, box: Box, rng: np.random.Generator) -> np.ndarray:
        """Where an original is gone, as an earlier phase's may be, its stored square stands in."""
        found = dict(self._samples.fetch(self._rows[slots]))
        contents = [found.get(row, square) for row, square in zip(self._rows[slots].tolist(), squares, strict=True)]

        def crop(content: Item | np.ndarray, own: np.random.Generator) -> np.ndarray:
            picture = (
                to_picture(content.read(), self._framing) if isinstance(content, Item) else Image.fromarray(content)
            )
            resampling = self._framing.interpolation.upper()
            part = picture.crop(box(*picture.size, own))
            return np.asarray(part.resize((self._framing.image_size,) * 2, Image.Resampling[resampling]))

        try:
            with ThreadPoolExecutor(min(32, os.cpu_count() or 1)) as pool:
                return np.stack(list(pool.map(crop, contents, rng.spawn(len(contents)))))
        except Unreadable as error:
            raise TailwiseError(f"A training image can no longer be read: {error}. Restore it, and resume.") from error
