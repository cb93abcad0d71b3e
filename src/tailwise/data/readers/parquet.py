"""Reading Parquet files in the Hugging Face image layout. Their other columns are read like any table's."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import log
from tailwise.data.listing import Item, Listing
from tailwise.data.readers import columns, labelling, split_columns, splits
from tailwise.data.readers.found import Found, NoGroups, by_split
from tailwise.data.readers.table import Table
from tailwise.data.shelves import stamp_files
from tailwise.settings import Reading

_BATCH_BYTES = 2**24


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # By default, Arrow reads a whole column of a row group at once, and keeps all that it has read.
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
            yield file
    except (pa.ArrowException, OSError, ValueError) as error:
        raise TailwiseError(f"Cannot read {path} as Parquet: {str(error).splitlines()[0]}") from error


@dataclass(frozen=True)
class Shards:
    paths: Sequence[Path]
    column: str

    def __len__(self) -> int:
        return sum(map(_length, self.paths))

    def fetch(self, rows: np.ndarray) -> Iterator[Item]:
        for path in self.paths:
            count = _length(path)
            here, rows = rows[: np.searchsorted(rows, count)], rows[np.searchsorted(rows, count) :] - count
            if len(here):
                yield from self._fetch_from(path, here, min(256, 1 + _BATCH_BYTES * count // path.stat().st_size))

    def _fetch_from(self, path: Path, rows: np.ndarray, batch_size: int) -> Iterator[Item]:
        with _opened(path) as file:
            start = 0
            for batch in file.iter_batches(batch_size, columns=[self.column]):
                first, last = np.searchsorted(rows, [start, start + len(batch)])
                wanted = rows[first:last]
                for row, image in zip(wanted, batch[0].take(wanted - start).to_pylist(), strict=True):
                    if isinstance(image, dict):
                        image = image["bytes"] or (image.get("path") and path.parent / image["path"])
                    yield Item(f"{path}, row {row}", image or b"")
                start += len(batch)

    def names(self, rows: np.ndarray) -> list[str]:
        starts = np.cumsum([0, *map(_length, self.paths)])
        shards = np.searchsorted(starts, rows, "right") - 1
        return [f"{self.paths[shard].name}, row {row - starts[shard]}" for shard, row in zip(shards, rows, strict=True)]

    def stamp(self) -> str:
        return stamp_files(self.paths)


def _length(path: Path) -> int:
    with _opened(path) as file:
        return file.metadata.num_rows


def _is_image(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or (pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)


def image_column(path: Path, flagged: Sequence[str]) -> str | None:
    """None if the file holds no images, and so is a table of paths."""
    with _opened(path) as file:
        schema = file.schema_arrow
    found = [field.name for field in schema if _is_image(field.type)]
    if flagged and found:
        named = Table.of_columns(str(path), dict.fromkeys(schema.names, ()))
        return next(iter({schema.names[named.flagged("--path-column", flagged[-1])]} & set(found)), None)
    if len(found) > 1:
        raise TailwiseError(f"{path} has several columns of images. Pass --path-column with one of: {some(found, 10)}.")
    return found[0] if found else None


def _is_class_label(feature: object) -> bool:
    return isinstance(feature, dict) and isinstance(feature.get("names"), list)


def table_of(path: Path) -> tuple[Table, dict[int, list[str]]]:
    """With its columns of images left empty, and the class names of those columns whose metadata has them."""
    with _opened(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        is_list = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
        numeric = {
            f.name for f in schema if any(kind(f.type) for kind in is_list) and pa.types.is_floating(f.type.value_type)
        }
        read = file.read([f.name for f in schema if not _is_image(f.type) and f.name not in numeric]).to_pydict()
    values = {name: read.get(name, [None] * count) for name in schema.names}
    named = {name: about["names"] for name, about in features.items() if name in read and _is_class_label(about)}
    for name, classes in named.items():
        if any(value is not None and value not in range(-1, len(classes)) for value in values[name]):
            raise TailwiseError(f"{path} has labels beyond its {len(classes)} class names.")
        values[name] = [None if value in (None, -1) else classes[int(value)] for value in values[name]]
    for name, about in features.items():  # a sequence of class labels
        inner = (
            about[0] if isinstance(about, list) and about else about.get("feature") if isinstance(about, dict) else None
        )
        if name in read and inner and _is_class_label(inner):
            by_number = dict(enumerate(inner["names"]))
            values[name] = [row and [by_number.get(value, value) for value in row] for row in values[name]]
    return Table.of_columns(str(path), values), {schema.names.index(name): classes for name, classes in named.items()}


def read(paths: Sequence[Path], root: Path, reading: Reading) -> Found:
    """The files' names or folders below `root` give the splits, and so may a column."""
    marks = {
        path: splits.of_names(path.relative_to(root).with_suffix("").parts) if path != root else None for path in paths
    }
    if "train" in marks.values() and None in marks.values() and not reading.ignores_splits:
        log.warning(f"Ignoring files that name no split: {some([path.name for path in paths if not marks[path]])}.")
        paths = [path for path in paths if marks[path]]
    result: dict[str, Listing] = {}
    abouts = []
    for split in dict.fromkeys(None if reading.ignores_splits else marks[path] for path in paths):
        shards = [path for path in paths if reading.ignores_splits or marks[path] == split]
        mark = split or ("train" if any(marks.values()) and not reading.ignores_splits else None)
        found = _read_shards(shards, mark, reading, is_optional=mark in splits.HELD)
        if both := result.keys() & found.splits.keys():
            raise TailwiseError(
                f"In {root}, both a column and the files' names give the split {min(both)!r}. Pass one file."
            )
        result |= found.splits
        abouts += [found.about] * bool(found.splits)
    return Found(result, f"Parquet ({'; '.join(dict.fromkeys(abouts))})", used=columns.FLAGS, label_files=paths)


def _read_shards(paths: Sequence[Path], split: str | None, reading: Reading, *, is_optional: bool) -> Found:
    image = image_column(paths[0], reading.path_columns)
    if image is None:
        raise TailwiseError(f"{paths[0]} has no column of images. If it is a table of paths, pass the file itself.")
    parts = [table_of(path) for path in paths]
    first, named = parts[0]
    for path, (part, _) in zip(paths, parts, strict=True):
        if part.header != first.header:
            raise TailwiseError(f"{path} has other columns than {paths[0]}.")
    cells = [[cell for part, _ in parts for cell in part.columns[column]] for column in range(len(first.columns))]
    name = first.name + " and its other shards" * (len(paths) > 1)
    table = Table(name, first.header, cells, list(range(sum(len(part) for part, _ in parts))), "row")
    group = table.flagged("--group-column", reading.group_column, NoGroups) if reading.group_column else None
    try:
        labels = labelling.labels(table, reading, [] if group is None else [group], named)
    except labelling.NoLabels:
        if not is_optional:
            raise
        labels = labelling.Labels([], [""] * len(table), "")
    listing = Listing.of(
        Shards(paths, image),
        (cell or None for cell in labels.cells),
        _order([names for _, named in parts for column, names in named.items() if [column] == labels.columns]),
    )
    if len(listing) < len(table):
        log.warning(f"Ignoring {len(table) - len(listing):,} rows without a label in {table.name}.")
    about, marks = [f"images in {image!r}", labels.about], list[str | None]([split] * len(table))
    if group is not None:
        listing, about = (
            replace(listing, groups=np.array(table.columns[group])),
            [*about, f"groups in {table.title(group)}"],
        )
    may_mark, labelled = split not in splits.HELD and not reading.ignores_splits, table.select(listing.rows.tolist())
    if may_mark and (own := split_columns.read(labelled, reading.split_column, labels.columns)):
        about.append(own[1])
        for row, mark in zip(listing.rows, own[0], strict=True):
            marks[row] = mark
    return Found(by_split(listing, marks) if len(listing) else {}, ", ".join(about))


def _order(declared: list[list[str]]) -> list[str] | None:
    return [name.strip() for names in declared for name in names] or None
