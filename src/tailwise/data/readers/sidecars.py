"""Label files that lie in a folder of images, as Roboflow and Hugging Face export them."""

from collections.abc import Sequence
from pathlib import Path

from tailwise.common import progress
from tailwise.common.errors import TailwiseError, some
from tailwise.data.readers import columns, formats, split_columns, splits, tables, words
from tailwise.data.readers.finder import Finder
from tailwise.data.readers.folders import Tree
from tailwise.data.readers.found import Found
from tailwise.settings import Reading

_USUAL = ("_classes.csv", "metadata.jsonl", "metadata.csv")
_MOST = 20  # more are notes on single images
_OUR_PREDICTIONS = ["path", "label", "confidence", "error"]


def read(tree: Tree, files: Sequence[Path], reading: Reading) -> Found | None:
    """None if the folders are to give the labels."""
    if reading.label_depth:
        return None
    filled = {folders[:depth] for folders in tree.places for depth in range(len(folders) + 1)}

    def is_outside_classes(path: Path) -> bool:
        return not tree.place(tree.folders(path)).levels or tree.folders(path) not in filled

    paths = [path for path in files if path.suffix.lower() in formats.SUFFIXES and is_outside_classes(path)]
    usual = [path for path in paths if path.name.lower() in _USUAL]
    paths = usual or paths[:_MOST]
    if usual or tree.has_classes:  # then --images is meant for another table, such as that of --test
        reading = reading.model_copy(update={"images": None})
    homes = {path: path.parent if tree.folders(path) in filled else tree.root for path in paths}
    by_home = {home: tables.finder_for(home, reading) for home in set(homes.values())}
    finders = {path: by_home[home] for path, home in homes.items()}
    for path in paths if tree.has_classes and not tree.marks and not reading.ignores_splits else ():
        if {"train", "test"} <= set(words.words(path.stem)) and not _describes_images(
            path, reading, finders[path], tree
        ):
            raise TailwiseError(  # such as CUB's, which goes by the numbers in another file
                f"{path} seems to set test images aside, but does not name their files. Pass a table of paths, labels "
                "and splits. To train on all the images, pass --label-depth 1."
            )
    if tree.has_classes or not usual:
        paths = [path for path in paths if _describes_images(path, reading, finders[path], tree)]
    if not paths:
        return None
    if tree.has_classes and not reading.label_column:
        if rivals := [path for path in paths if not _agrees(path, finders[path], tree)]:
            classes = sorted({place.levels[0] + "/" for place in tree.places.values() if place.levels})
            images = "" if homes[rivals[0]] == rivals[0].parent else f", with --images {tree.root}"
            raise TailwiseError(
                f"{rivals[0]} labels or splits the images otherwise than the folders {some(classes)} do. To go by "
                f"tables, pass the training table in place of the folder and any test table as --test{images}. To go "
                "by the folders alone, pass --label-depth 1."
            )
        return None
    marks = {path: tree.place(tree.folders(path)).split or splits.mentioned(path.stem) for path in paths}
    if len(paths) > 1 and (None in marks.values() or len(set(marks.values())) < len(paths)) and not usual:
        raise TailwiseError(f"{tree.root} has several tables: {some([path.name for path in paths])}. Pass one of them.")
    parts = {str(path): tables.read_file(path, reading, finders[path], marks[path]) for path in paths}
    return tables.listed(parts, reading, some([path.relative_to(tree.root).as_posix() for path in paths], 3), tree.root)


def _describes_images(path: Path, reading: Reading, finder: Finder, tree: Tree) -> bool:
    """Whether it is a table of these images, and beside class folders whether it has labels or splits too."""
    try:
        for table in tables.opened(path, reading, finder).values():
            chosen = columns.paths(table, reading.path_columns, finder)
            if (table.header or [])[:4] == _OUR_PREDICTIONS or not any(map(finder.knows, filter(None, chosen.cells))):
                continue
            marks = (split_columns.is_plain_split, split_columns.split_of_heading)
            if not tree.has_classes or any(marked(table, column) for column in table.filled() for marked in marks):
                return True
            if splits.mentioned(path.stem) in splits.HELD:
                files = (file for cell in filter(None, chosen.cells) for file in finder.fitting(cell))
                if any(
                    (place := tree.places.get(tree.folders(file))) and place.split not in splits.HELD for file in files
                ):
                    return True
            if reading.label_column:
                return table.column(reading.label_column) is not None
            try:
                columns.labels(table, None, chosen.columns)
            except TailwiseError as error:
                return not isinstance(error, columns.NoLabels)
            return True
    except TailwiseError:  # a README, say
        pass
    return False


def _agrees(path: Path, finder: Finder, tree: Tree) -> bool:
    """Whether it sorts the images into the same classes as some level of the folders, and holds no others back."""
    try:
        with progress.hushed():
            rows = tables.read_file(path, Reading(), finder, splits.mentioned(path.stem)).rows
    except TailwiseError:
        return False
    if not rows:
        return False
    pairs = {(row.label, row.split, place) for row in rows if (place := tree.places.get(tree.folders(row.file)))}
    if any(split in splits.HELD and place.split not in splits.HELD for _, split, place in pairs):
        return False
    for depth in range(1, 1 + max((len(place.levels) for *_, place in pairs), default=1)):
        links = {(label.lower(), place.levels[:depth][-1]) for label, _, place in pairs if place.levels}
        if len(links) == len({label for label, _ in links}) == len({folder for _, folder in links}):
            return True
    return False
