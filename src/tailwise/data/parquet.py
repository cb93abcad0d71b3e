"""Reading Parquet files in the Hugging Face image layout."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailwise.data.folders import split_named
from tailwise.data.listing import Item, Listing, stamp_files
from tailwise.errors import TailwiseError, some
from tailwise.progress import log

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "category", "target")


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError, ValueError) as error:
        raise TailwiseError(f"Cannot read {path} as Parquet: {str(error).splitlines()[0]}") from error


@dataclass(frozen=True)
class _Shards:
    paths: Sequence[Path]

    def fetch(self, rows: np.ndarray) -> Iterator[Item]:
        for path in self.paths:
            with _opened(path) as file:
                start = 0
                for batch in file.iter_batches(256, columns=[_image_column(file.schema_arrow, path)]):
                    first, last = np.searchsorted(rows, [start, start + len(batch)])
                    wanted = rows[first:last]
                    for row, image in zip(wanted, batch[0].take(wanted - start).to_pylist(), strict=True):
                        if isinstance(image, dict):
                            image = image["bytes"] or (image.get("path") and path.parent / image["path"])
                        yield Item(f"{path}, row {row}", image or b"")
                    start += len(batch)
            rows = rows - start

    def stamp(self) -> str:
        return stamp_files(self.paths)


def read_splits(paths: Sequence[Path], root: Path) -> dict[str, Listing]:
    """The splits, which the files' names or folders below `root` give, or the one listing under "all"."""
    shards = defaultdict(list)
    for path in paths:
        words = re.findall(r"[a-zA-Z]+", str(path.relative_to(root)))
        shards[next(filter(None, map(split_named, reversed(words))), "all")].append(path)
    if len(shards) > 1 and "all" in shards:
        log.warning(f"Ignoring files that name no split: {some([path.name for path in shards.pop('all')])}.")
    splits = {split: read(paths) for split, paths in shards.items()}
    return {split: listing for split, listing in splits.items() if len(listing)}


def read(paths: Sequence[Path]) -> Listing:
    labels: list[object] = []
    for path in paths:
        with _opened(path) as file:
            _image_column(file.schema_arrow, path)
            column, names = _label_column(file.schema_arrow, path)
            values = file.read([column])[0].to_pylist()
        if names is not None:
            if any(value is not None and value not in range(-1, len(names)) for value in values):
                raise TailwiseError(f"{path} has labels beyond its {len(names)} class names.")
            values = [None if value in (None, -1) else names[value] for value in values]
        labels += values
    listing = Listing.of(_Shards(paths), labels, names)
    if len(listing) < len(labels):
        log.warning(f"Ignoring {len(labels) - len(listing):,} rows without a label in {paths[0].parent}.")
    return listing


def _image_column(schema: pa.Schema, path: Path) -> str:
    found = [
        field.name
        for field in schema
        if field.type in (pa.binary(), pa.large_binary())
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]
    if len(found) != 1:
        raise TailwiseError(f"{path} needs exactly one column of images; it has {some(schema.names, 10)}.")
    return found[0]


def _label_column(schema: pa.Schema, path: Path) -> tuple[str, list[str] | None]:
    """The column's name, and the class names if the file's metadata has them."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    named = {column: about["names"] for column, about in features.items() if "names" in about}
    found = [column for usual in _LABEL_COLUMNS for column in schema.names if column.lower() == usual][:1]
    found = found or [column for column in named if column in schema.names]
    if len(found) != 1 or pa.types.is_nested(schema.field(found[0]).type):
        raise TailwiseError(
            f"{path} needs a column named 'label' with one label per row; it has {some(schema.names, 10)}."
        )
    return found[0], named.get(found[0])
