"""Label files that lie in a folder of images, as Roboflow and Hugging Face export them."""

from collections.abc import Mapping
from pathlib import Path

from tailwise.common import progress
from tailwise.common.errors import TailwiseError, some
from tailwise.data.readers import box_columns, columns, formats, labelling, split_columns, splits, tables, words
from tailwise.data.readers.finder import Finder
from tailwise.data.readers.folders import Tree
from tailwise.data.readers.found import Found
from tailwise.data.readers.holding import MOST_DOCUMENTS, Holding
from tailwise.settings import Reading

_USUAL = ("_classes.csv", "metadata.jsonl", "metadata.csv")
_OUR_PREDICTIONS = ["path", "label", "confidence", "error"]


def read(tree: Tree, holding: Holding, reading: Reading) -> Found | None:
    """None if the folders are to give the labels."""
    if reading.label_depth:
        return None
    filled = {folders[:depth] for folders in tree.places for depth in range(len(folders) + 1)}

    def is_outside_classes(path: Path) -> bool:
        return not tree.place(tree.folders(path)).levels or tree.folders(path) not in filled

    offered = [
        path for path in holding.ending(*formats.SUFFIXES) if not holding.is_twin(path) or not tree.folders(path)
    ]
    paths = list(filter(is_outside_classes, offered))
    usual = [path for path in paths if path.name.lower() in _USUAL]
    paths = usual or paths[:MOST_DOCUMENTS]
    if usual or tree.has_classes:  # then --images is meant for another table, such as that of --test
        reading = reading.model_copy(update={"images": None})
    homes = {path: path.parent if tree.folders(path) in filled else tree.root for path in paths}
    by_home = {home: tables.finder_for(home, reading, holding.shelf) for home in set(homes.values())}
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
        return _within_folders([path for path in offered if not is_outside_classes(path)], tree, holding, reading)
    if len({place.levels for place in tree.places.values()}) > 1 and tree.has_classes and not reading.label_column:
        if boxed := [
            path for path in paths if any(map(box_columns.read, tables.opened(path, reading, finders[path]).values()))
        ]:
            paths = boxed
        elif rivals := [path for path in paths if not _agrees(path, finders[path], tree)]:
            classes = sorted({place.levels[0] + "/" for place in tree.places.values() if place.levels})
            images = "" if homes[rivals[0]] == rivals[0].parent else f", with --images {tree.root}"
            advice = f"pass the training table in place of the folder and any test table as --test{images}"
            raise TailwiseError(
                f"{rivals[0]} labels or splits the images otherwise than the folders {some(classes)} do. To go by "
                f"tables, {advice if rivals[0].exists() else 'name their labels with --label-column'}. To go by the "
                "folders alone, pass --label-depth 1."
            )
        else:
            return None
    marks = {path: tree.place(tree.folders(path)).split or splits.mentioned(path.stem) for path in paths}
    if len(paths) > 1 and (None in marks.values() or len(set(marks.values())) < len(paths)) and not usual:
        raise TailwiseError(f"{tree.root} has several tables: {some([path.name for path in paths])}. Pass one of them.")
    return _listed({path: finders[path] for path in paths}, marks, holding, reading)


def _listed(
    finders: Mapping[Path, Finder], marks: Mapping[Path, str | None], holding: Holding, reading: Reading
) -> Found:
    parts: dict[Path | str, tables.Rows] = {
        path: tables.read_file(path, reading, finder, marks[path]) for path, finder in finders.items()
    }
    shelf, form = next(iter(finders.values())).shelf, some(list(map(holding.name, finders)), 3)
    return tables.listed(parts, reading, form, Finder(holding.root, shelf))


def _within_folders(paths: list[Path], tree: Tree, holding: Holding, reading: Reading) -> Found | None:
    """Each site's folder may have a table of its own."""
    finders = {path: Finder(path.parent, holding.shelf) for path in paths}
    finders = {path: finder for path, finder in finders.items() if _describes_images(path, reading, finder, tree)}
    if finders and reading.label_column:
        return _listed(finders, {path: tree.place(tree.folders(path)).split for path in finders}, holding, reading)
    for path, finder in finders.items():
        if not _agrees(path, finder, tree):
            table = next(iter(tables.opened(path, reading, finder).values()))
            others = table.filled(columns.paths(table, reading.path_columns, finder).columns)
            likely = [column for column in others if words.may_be_labels(table.heading(column))] or others
            raise TailwiseError(
                f"{path} labels the images otherwise than its folder does. To go by such tables, pass "
                f"{table.flags('--label-column', likely)}. To go by the folders alone, pass --label-depth 1."
            )
    return None


def _describes_images(path: Path, reading: Reading, finder: Finder, tree: Tree) -> bool:
    """Whether it is a table of these images, and beside class folders whether it has labels or splits too."""
    try:
        for table in tables.opened(path, reading, finder).values():
            chosen = columns.paths(table, reading.path_columns, finder)
            if (table.header or [])[:4] == _OUR_PREDICTIONS or not any(map(finder.knows, filter(None, chosen.cells))):
                continue
            marks = (split_columns.is_plain_split, split_columns.split_of_heading)
            if not tree.has_classes and len(table.filled()) == 1 and splits.of_names(words.words(path.stem)):
                return path.suffix.lower() != ".txt"  # a list of one split's images goes with a table
            if not tree.has_classes or any(marked(table, column) for column in table.filled() for marked in marks):
                return True
            if splits.mentioned(path.stem) in splits.HELD:
                files = (file for cell in filter(None, chosen.cells) for file in finder.fitting(cell))
                if any(
                    (place := tree.places.get(tree.folders(file))) and place.split not in splits.HELD for file in files
                ):
                    return True
            if reading.label_column:
                return any(
                    table.column(name) is not None for name in (reading.label_column, *reading.label_column.split(","))
                )
            try:
                labelling.labels(table, Reading(), chosen.columns)
            except TailwiseError as error:
                return not isinstance(error, labelling.NoLabels)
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
        links = {(str(label).lower(), place.levels[:depth][-1]) for label, _, place in pairs if place.levels}
        if len(links) == len({label for label, _ in links}) == len({folder for _, folder in links}):
            return True
    return False
