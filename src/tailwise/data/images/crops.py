"""A box of an image. The image is read once and decoded once, however many boxes are cut from it."""

import math
import struct
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from tailwise.data.images.depth import Unreadable

Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the upright image's sides
WHOLE_IMAGE: Box = (0, 0, 1, 1)


class Whole:
    """`aspect` is the width over the height that the boxes were drawn on, or 0 if that is not known."""

    def __init__(self, read: Callable[[], Any], boxes: Sequence[Box], aspect: float) -> None:
        self._read, self._boxes, self._aspect = read, boxes, aspect
        self._lock, self._kept, self._cut = threading.RLock(), dict[object, Any](), dict[int, Any]()

    def once(self, work: Callable[[Any], Any], key: object = None) -> Any:
        """`work` on the file's content, which is done once for all the boxes."""
        with self._lock:
            if (key := key or work) not in self._kept:
                self._kept[key] = work(self._content())
            return self._kept[key]

    def _content(self) -> Any:
        if "content" not in self._kept:
            self._kept["content"] = self._read()
        return self._kept["content"]

    def cut(self, place: int, decode: Callable[[Any], tuple[Image.Image, Any]]) -> tuple[Image.Image, Any]:
        """That box of what `decode` gives, with its second result. Only the boxes that are still to come are kept."""
        with self._lock:
            if place not in self._cut:
                try:
                    picture, about = decode(self._content())
                    self._cut = {number: (part, about) for number, part in enumerate(self._parts(picture))}
                except Unreadable as error:
                    self._cut = dict.fromkeys(range(len(self._boxes)), error)
                del self._kept["content"]
            if isinstance(found := self._cut.pop(place), Unreadable):
                raise found
            return found

    def _parts(self, picture: Image.Image) -> list[Image.Image]:
        width, height = picture.size
        if self._aspect and abs(math.log(self._aspect * height / width)) > 0.1:
            raise Unreadable(
                f"it is {width}×{height} pixels when upright, and its boxes were drawn on another shape, so it has "
                "been turned or cut since"
            )
        parts = []
        for left, top, right, bottom in self._boxes:
            x, y = min(round(left * width), width - 1), min(round(top * height), height - 1)
            parts.append(picture.crop((x, y, max(x + 1, round(right * width)), max(y + 1, round(bottom * height)))))
        return parts


@dataclass(frozen=True)
class Crop:
    whole: Whole
    place: int  # among its boxes
    box: Box


def named(name: str, box: Sequence[float] | None) -> str:
    """How a review and a message call a box of an image."""
    return name if box is None or tuple(box) == WHOLE_IMAGE else f"{name}#box={','.join(f'{s:.3f}' for s in box)}"


def as_bytes(box: Box) -> bytes:
    return struct.pack("<4f", *box)
