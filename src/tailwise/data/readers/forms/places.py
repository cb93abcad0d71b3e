"""Finding the images of a label file, and its split."""

from collections.abc import Sequence
from pathlib import Path

from tailwise.common.errors import TailwiseError, some
from tailwise.data.readers import splits
from tailwise.data.readers.annotations import Annotated
from tailwise.data.readers.finder import Finder
from tailwise.data.readers.holding import Holding


def split_of(path: Path, holding: Holding) -> str | None:
    """By its name or its folders. A file that the user names is all that there is, so it has none."""
    if holding.given:
        return None
    return splits.of_names(Path(holding.name(path)).with_suffix("").parts)


def files_of(names: Sequence[str], path: Path, holding: Holding) -> list[Path]:
    """Below the label file at `path` if the first is there, and else anywhere."""
    near = Finder(path.parent, holding.shelf)
    is_near = names and path.is_relative_to(holding.root) and near.knows(names[0])
    finder = near if is_near else Finder(holding.root, holding.shelf)
    return finder.find(names, [[split_of(path, holding) or splits.mentioned(path.stem) or ""] * len(names)])


def merged(parts: dict[Path, list[Annotated]], holding: Holding) -> list[Annotated]:
    """Of several label files. An image that they put in two splits is held back."""
    found: dict[Path, tuple[Path, Annotated]] = {}
    for path, images in parts.items():
        for image in images:
            source, first = found.setdefault(image.file, (path, image))
            if source != path and first.split == image.split:
                both = some([holding.name(source), holding.name(path)])
                raise TailwiseError(f"{holding.root} has several label files for {image.file.name}: {both}. Pass one.")
            if source == path and first is not image:
                first.objects.extend(image.objects)
            elif image.split in splits.HELD and first.split != "test":
                found[image.file] = path, image
    return [image for _, image in found.values()]
