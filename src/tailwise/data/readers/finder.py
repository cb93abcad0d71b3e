"""Finding the file that a row of a table means. A file whose folders contradict the row's is not that file."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from tailwise.common.errors import TailwiseError
from tailwise.data.readers import splits
from tailwise.data.readers.words import CONTAINERS
from tailwise.data.shelves import Shelf
from tailwise.data.walk import is_image

Key = tuple[str, ...]
_URL = re.compile(r"([a-z][a-z0-9+.-]+)://([^?#]*)", re.IGNORECASE)
_UPLOADED = re.compile(r"(?:.*://[^/]+)?/data/upload/\d+/([^/]+)")  # by Label Studio, which adds a prefix


def _key(*parts: str) -> Key:
    """Without letter case, and with a number as a spreadsheet may leave it: 007 and 7.0 are 7."""
    return tuple(re.sub(r"^0*(\d+)(?:\.0)?$", r"\1", unicodedata.normalize("NFC", part).casefold()) for part in parts)


class _Written(NamedTuple):
    folders: Key
    name: str
    is_full: bool  # a path from the top of some computer or server


class _Match(NamedTuple):
    file: Path
    origin: Key  # the row's leading folders, which are not the file's: where the images came from


class Finder:
    """A name may lack its extension or its leading folders, or be a URL or a full path from another computer."""

    def __init__(self, root: Path, shelf: Shelf | None = None) -> None:
        self.root, self.shelf, self._above = root, shelf or Shelf(), _key(*root.resolve().parts)

    def direct(self, text: str) -> Path:
        """The path as it is written."""
        if text[:7].lower() == "file://":
            text = re.sub(r"^/(?=[a-zA-Z]:)", "", unquote(text[7:]).removeprefix("localhost"))
        if _URL.match(text) or re.match(r"[a-zA-Z]:[\\/]", text):
            return Path(text)
        return self.root / (os.path.expanduser(text) if text[:2] == "~/" else text.replace("\\", "/"))  # noqa: PTH111

    def is_direct(self, text: str) -> bool:
        return self.shelf.has(self.direct(text))

    def knows(self, text: str) -> bool:
        """Whether any image has this name, in whichever folder."""
        return self.is_direct(text) or (self._parse(text).name,) in self._by_ending

    def fitting(self, text: str) -> list[Path]:
        return [self.direct(text)] if self.is_direct(text) else list(self._fitting(self._parse(text)))

    def has_folder(self, text: str) -> bool:
        return self._parse(text).name in self._folders

    def find(self, texts: Sequence[str], hints: Sequence[Sequence[str]] = ()) -> list[Path]:
        """Each row's file, or the path at which it is missing.

        A hint is a column, such as the labels, that may name a folder where several hold a file of one name.
        """
        files = [self.direct(text) for text in texts]
        written = {row: self._parse(text) for row, text in enumerate(texts) if not self.is_direct(text)}
        options = {row: self._fitting(parsed) for row, parsed in written.items()}
        for hint in hints:
            self._narrow(options, written, hint)
        matches: dict[int, _Match] = {}
        for row, fitting in options.items():
            if len(fitting) > 1:
                raise self._ambiguous(texts[row], list(fitting), is_repeated=len(set(texts)) < len(texts))
            if fitting and (match := self._match(written[row], *fitting)):
                matches[row] = match
        origins = {match.origin for row, match in matches.items() if written[row].folders}
        if any(origins):
            present = (self._parse(text) for row, text in enumerate(texts) if row not in written)
            origins |= {("/", *path.folders[:-1]) if path.is_full else () for path in present if path.folders}
        claims: dict[Path, set[Key]] = defaultdict(set)
        for match in matches.values():
            claims[match.file] |= {match.origin} - {()}
        for row, match in matches.items():
            # A table's images move together: if cam1/ came from survey/, then nothing here came from survey/cam2/.
            # And a file that two other folders lay claim to is of neither.
            shorter = (match.origin[:end] for end in range(written[row].is_full, len(match.origin)))
            if origins.isdisjoint(shorter) and len(claims[match.file]) < 2:
                files[row] = match.file
        return files

    def _parse(self, text: str) -> _Written:
        if "/data/local-files/?" in text:  # Label Studio's
            text = "/" + parse_qs(text.partition("?")[2]).get("d", [""])[0]
        elif uploaded := _UPLOADED.fullmatch(text):
            name = unquote(uploaded[1])
            text = name if _key(name) in self._by_ending else re.sub(r"^[0-9a-f]{8}-", "", name)
        elif url := _URL.match(text):
            text = "/" + unquote(url[2])
        parts = _key(*(part for part in re.split(r"[\\/]", text) if part not in ("", ".", ".."))) or ("",)
        return _Written(parts[:-1], parts[-1], bool(re.match(r"[\\/~]|[a-zA-Z]:", text)))

    @cached_property
    def _images(self) -> dict[Path, Key]:
        """Each image's folders below the root."""
        depth, keys = len(self.root.parts), dict[Path, Key]()
        images = filter(is_image, self.shelf.files(self.root, skip_closed=True))
        return {
            path: keys.get(path.parent) or keys.setdefault(path.parent, _key(*path.parts[depth:-1])) for path in images
        }

    @cached_property
    def _folders(self) -> set[str]:
        return {name for folders in set(self._images.values()) for name in folders}

    def _index(self, keys: Callable[[Key], Iterable[Key]]) -> dict[Key, dict[Path, None]]:
        """Every image under each of its folders' `keys`, followed by its name with and without the extension."""
        index: dict[Key, dict[Path, None]] = {}
        prefixes = {folders: list(keys(folders)) for folders in set(self._images.values())}
        for path, folders in self._images.items():
            for name in _key(path.name, path.stem):
                for prefix in prefixes[folders]:
                    index.setdefault((*prefix, name), {})[path] = None
        return index

    @cached_property
    def _by_ending(self) -> dict[Key, dict[Path, None]]:
        return self._index(lambda folders: (folders[start:] for start in range(len(folders) + 1)))

    @cached_property
    def _by_place(self) -> dict[Key, dict[Path, None]]:
        """Under all of its folders, of which leading ones such as images/ may be left out."""
        return self._index(lambda folders: (folders[start:] for start in range(_containers(folders) + 1)))

    @cached_property
    def _by_hint(self) -> dict[Key, dict[Path, None]]:
        return self._index(lambda folders: ((name,) for name in {*folders, *filter(None, map(splits.named, folders))}))

    def _fitting(self, row: _Written) -> dict[Path, None]:
        """The files whose path ends with the row's, or else whose path below the root the row's ends with."""
        if exact := self._by_ending.get((*row.folders, row.name)):
            return exact
        places = (self._by_place.get((*row.folders[start:], row.name)) for start in range(1, len(row.folders) + 1))
        return next(filter(None, places), {})

    def _narrow(self, options: dict[int, dict[Path, None]], written: dict[int, _Written], hint: Sequence[str]) -> None:
        """Once a hint has had to choose between files, it holds for every row whose folder it could name."""

        def hinted(row: int) -> dict[Path, None]:
            inside = self._by_hint.get((*_key(hint[row]), written[row].name), {})
            fewer, more = sorted((inside, options[row]), key=len)
            return {file: None for file in fewer if file in more}

        if any(0 < len(hinted(row)) < len(fitting) for row, fitting in options.items() if len(fitting) > 1):
            folders = self._folders | set(map(splits.named, self._folders))
            for row, fitting in options.items():
                if _key(hint[row])[0] in folders and (len(fitting) > 1 or not written[row].folders):
                    options[row] = hinted(row)

    def _match(self, row: _Written, file: Path) -> _Match | None:
        below = self._images[file]
        theirs, ours = list(row.folders), [*self._above, *below]
        while theirs and ours and theirs[-1] == ours[-1]:
            del theirs[-1], ours[-1]
        if not theirs:
            return _Match(file, ("/",) * row.is_full)
        if theirs == list(row.folders) and not row.is_full and _containers(row.folders) < len(row.folders):
            return None
        # The folder that holds the images may have any name here, unless that is plainly another folder's.
        if len(ours) >= len(self._above) - _containers(self._above[::-1]):
            own, other = (next((name for name in path[::-1] if name not in CONTAINERS), "") for path in (ours, theirs))
            if own != other and (other in self._folders or _are_siblings(own, other)):
                return None
        return _Match(file, ("/",) * row.is_full + tuple(theirs))

    def _ambiguous(self, text: str, files: list[Path], *, is_repeated: bool) -> TailwiseError:
        if files[0].parent == files[1].parent:
            advice = "Write its full name in the table, or remove one of the files."
        else:
            advice = (
                "Write its folder in the table, or pass --path-column twice: for a column of folders, then of files."
            )
            if not is_repeated and not self._parse(text).folders:
                advice += " If all rows mean the images of one folder, pass it as --images FOLDER."
        return TailwiseError(f"{text!r} could mean {files[0]} or {files[1]}. {advice}")


def _containers(folders: Key) -> int:
    """How many at the start say nothing."""
    return next((count for count, name in enumerate(folders) if name not in CONTAINERS), len(folders))


def _are_siblings(first: str, second: str) -> bool:
    """Such as cam1 and cam2, site_a and site_b, or train and test."""
    if splits.named(first) and splits.named(second):
        return splits.named(first) != splits.named(second)
    pattern = r"\d+|(?<=[ _-])[a-z]$"
    return re.sub(pattern, "#", first) == re.sub(pattern, "#", second)
