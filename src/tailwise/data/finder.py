"""Finding the file that a row of a table or list means."""

import re
import unicodedata
from functools import cached_property
from pathlib import Path, PureWindowsPath

from tailwise.data.folders import images_in
from tailwise.errors import TailwiseError

Key = tuple[str, ...]


def _key(*parts: str) -> Key:
    """Without letter case, and without the leading zeros that a spreadsheet drops from a number."""
    return tuple(re.sub(r"^0+(?=\d+$)", "", unicodedata.normalize("NFC", part).casefold()) for part in parts)


class Finder:
    """A name may lack its extension or its leading folders, or be a full path from another computer."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _by_ending(self) -> dict[Key, list[Path]]:
        """Every image under each ending of its path, with and without the extension."""
        index: dict[Key, list[Path]] = {}
        for path in images_in(self.root):
            folders = path.parent.relative_to(self.root).parts
            for name in (path.name, path.stem):
                for start in range(len(folders) + 1):
                    index.setdefault(_key(*folders[start:], name), []).append(path)
        return index

    def __call__(self, name: str, label: str) -> Path:
        """The file, or if there is none the path at which it is missing."""
        direct = self.root / name.replace("\\", "/")
        if direct.is_file():
            return direct
        written = PureWindowsPath(name)  # which takes both separators
        keys = [_key(*written.parts)]
        if written.anchor:  # keep the last folder if it is the class's: another class may have such a file too
            shortest = 2 if _key(written.parent.name) == _key(label) else 1
            keys = [keys[0][start:] for start in range(len(keys[0]) - shortest + 1)]
        elif keys[0][:1] == _key(self.root.resolve().name):  # the folder that was given is the one that it starts with
            keys.append(keys[0][1:])
        for key in keys:
            matches = self._by_ending.get(key, [])
            if len(matches) > 1:
                matches = self._by_ending.get(_key(label) + key, matches)
            if len(matches) > 1:
                raise TailwiseError(f"{name!r} could mean {matches[0]} or {matches[1]}. Pass --images FOLDER.")
            if matches:
                return matches[0]
        return direct
