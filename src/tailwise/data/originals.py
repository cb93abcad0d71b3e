"""Random crops from the whole of each original image, of which a training set stores only the central square."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from tailwise.common.errors import TailwiseError
from tailwise.data.catalogue import Catalogue
from tailwise.data.decode import Loaded
from tailwise.data.depth import Unreadable
from tailwise.data.pictures import to_picture
from tailwise.settings import Framing

Box = Callable[[int, int, np.random.Generator], tuple[int, int, int, int]]  # from a width and a height, as Pillow's


class Originals:
    """Reads the files again in every epoch, as the ImageNet recipes' sources do."""

    def __init__(self, catalogue: Catalogue, loaded: Sequence[Loaded], framing: Framing) -> None:
        self._framing, self._listings = framing, [part.listing for part in loaded]
        places = {
            (content, label): (number, slot)
            for number, part in enumerate(loaded)
            for content, label, slot in part.catalogue.entries[["content", "label", "slot"]].tolist()
        }
        entries = catalogue.entries[catalogue.is_stored]
        self._places = np.full((entries["slot"].max(initial=0) + 1, 2), -1)
        self._places[entries["slot"]] = [places.get(key, (-1, -1)) for key in entries[["content", "label"]].tolist()]

    def crops(self, slots: np.ndarray, squares: np.ndarray, box: Box, rng: np.random.Generator) -> np.ndarray:
        """Where an original is gone, as an earlier phase's may be, its stored square stands in."""
        contents: list[object] = list(squares)
        numbers, positions = self._places[slots].T
        for number, listing in enumerate(self._listings):
            rows, back = np.unique(listing.rows[positions[numbers == number]], return_inverse=True)
            items = list(listing.source.fetch(rows))
            for place, found in zip(np.flatnonzero(numbers == number), back, strict=True):
                contents[place] = items[found].content

        def crop(content: object, own: np.random.Generator) -> np.ndarray:
            picture, resampling = to_picture(content, self._framing), self._framing.interpolation.upper()
            part = picture.crop(box(*picture.size, own))
            return np.asarray(part.resize((self._framing.image_size,) * 2, Image.Resampling[resampling]))

        try:
            with ThreadPoolExecutor(min(32, os.cpu_count() or 1)) as pool:
                return np.stack(list(pool.map(crop, contents, rng.spawn(len(contents)))))
        except Unreadable as error:
            raise TailwiseError(f"A training image can no longer be read: {error}. Restore it, and resume.") from error
