"""The files that a folder or an archive holds, and reading the documents among them within limits."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tailwise.common.errors import TailwiseError
from tailwise.data import walk
from tailwise.data.images import dicom
from tailwise.data.readers import masks
from tailwise.data.shelves import Shelf

MAX_BYTES = 2**30  # of a label file
MOST_DOCUMENTS = 20  # more are notes on single images
_OURS = re.compile(r"weights-[0-9a-f]+\.safetensors|checkpoint\.safetensors")
_BULKY = ("segmentation", "keypoints")  # most of a COCO file, and of no use here


def content_of(path: Path, shelf: Shelf, most: int = MAX_BYTES) -> bytes:
    if (content := shelf.content(path, most)) is None:
        raise TailwiseError(f"{path} is too large for a label file; the limit is {most >> 20:,} MiB.")
    return content


def text_of(path: Path, shelf: Shelf, most: int = MAX_BYTES) -> str:
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := io.TextIOWrapper(io.BytesIO(content_of(path, shelf, most)), "utf-8-sig").read()):
            return text
    raise TailwiseError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).")


def is_image(path: Path, shelf: Shelf) -> bool:
    """Scanners write DICOM with no extension, or with a number for one."""
    if walk.is_image(path):
        return True
    is_bare = (not path.suffix or path.suffix[1:].isdecimal()) and path.name.upper() != "DICOMDIR"
    return is_bare and shelf.has(path) and dicom.begins(shelf.head(path, dicom.HEAD))


def _slim(record: dict[str, Any]) -> dict[str, Any]:
    for key in _BULKY:
        record.pop(key, None)
    return record


@dataclass(frozen=True)
class Holding:
    """`given` is the label file that the user named, if it was not the whole folder."""

    root: Path
    shelf: Shelf
    exclude: Sequence[str] = ()
    given: Path | None = None

    @classmethod
    def around(cls, file: Path, images: Path | None) -> Self:
        """The images are in the folder `images`, or below the file, or else below the folder above it."""
        near = file.parent
        if images and not images.expanduser().is_dir():
            raise TailwiseError(f"There is no folder {images} to look for the images in.")
        has_images = images or any(map(walk.is_image, walk.files_in(near, skip_closed=True)))
        return cls(images.expanduser() if images else near if has_images else near.absolute().parent, Shelf(), (), file)

    def name(self, path: Path) -> str:
        return "/".join(path.parts[len(self.root.parts) :]) if path.is_relative_to(self.root) else path.name

    @cached_property
    def everything(self) -> list[Path]:
        return list(self.shelf.files(self.root, skip_closed=self.given is not None))

    @cached_property
    def files(self) -> list[Path]:
        """Without those that are excluded, or are a model's that was saved among the images."""
        models = {path.parts[:-1] for path in self.everything if _OURS.fullmatch(path.name)} - {self.root.parts}
        files = [path for path in self.everything if path.parts[:-1] not in models] if models else self.everything
        return [path for path in files if not (self.exclude and walk.matching(self.name(path), self.exclude))]

    @cached_property
    def images(self) -> list[Path]:
        """Without masks."""
        return masks.without([path for path in self.files if is_image(path, self.shelf)], self.shelf)

    @cached_property
    def by_stem(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in self.images:
            found[path.stem].append(path)
        return dict(found)

    def ending(self, *suffixes: str) -> list[Path]:
        """The files that could hold labels."""
        return [path for path in ([self.given] if self.given else self.files) if path.suffix.lower() in suffixes]

    def is_twin(self, path: Path) -> bool:
        """Whether it is named after an image, as a.json and a.jpg.json are after a.jpg."""
        return path.stem in self.by_stem or Path(path.stem).stem in self.by_stem

    @cached_property
    def documents(self) -> dict[Path, dict[str, Any]]:
        """The JSON files that hold one object. Whoever takes any other for a table will say what is wrong with it."""
        found = {}
        for path in [path for path in self.ending(".json") if self.given or not self.is_twin(path)][:MOST_DOCUMENTS]:
            with suppress(TailwiseError, ValueError, RecursionError):
                found[path] = json.loads(text_of(path, self.shelf), object_hook=_slim)
        return {path: value for path, value in found.items() if isinstance(value, dict)}
