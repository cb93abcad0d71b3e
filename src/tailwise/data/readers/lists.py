"""Text files such as test_list.txt, which name the images to hold back and nothing else."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tailwise.common.errors import TailwiseError
from tailwise.data.readers import splits, words
from tailwise.data.readers.holding import text_of
from tailwise.data.shelves import Shelf


def lines_of(path: Path, shelf: Shelf) -> list[str]:
    return [line.strip() for line in text_of(path, shelf).splitlines() if line.strip()]


def named_in(lines: Iterable[str], files: Sequence[Path]) -> list[bool]:
    """Whether each file is one of the `lines`, which may lack its extension or its leading folders."""
    wanted: dict[str, list[tuple[str, ...]]] = {}
    for line in lines:
        path = PurePosixPath(line.replace("\\", "/").casefold())
        folders = tuple(part for part in path.parts[:-1] if part not in ("/", ".."))
        wanted.setdefault(path.stem if words.names_image(line) else path.name, []).append(folders)

    def is_named(file: Path) -> bool:
        own = [part.casefold() for part in file.parts[:-1][::-1]]
        return any(all(map(str.__eq__, folders[::-1][:2], own)) for folders in wanted[file.stem.casefold()])

    return [file.stem.casefold() in wanted and is_named(file) for file in files]


def held(candidates: Iterable[Path], shelf: Shelf, files: Sequence[Path]) -> tuple[list[str | None], list[Path]]:
    """The split in which the lists among the `candidates` hold each of the `files` back, and those lists."""
    marks, used = list[str | None]([None] * len(files)), []
    found = {path: splits.mentioned(path.stem) for path in candidates if path.suffix.lower() in (".txt", ".lst")}
    for split in splits.HELD[::-1]:
        for path in (path for path in found if found[path] == split):
            with suppress(TailwiseError):
                if any(is_named := named_in(lines_of(path, shelf), files)):
                    marks = [split if is_in else mark for mark, is_in in zip(marks, is_named, strict=True)]
                    used.append(path)
    return marks, used
