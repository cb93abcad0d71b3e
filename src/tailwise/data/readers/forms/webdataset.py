"""WebDataset: in tar shards, the files of one sample share their name up to its first dot."""

import json
from pathlib import Path

from tailwise.data.readers import splits, words
from tailwise.data.readers.annotations import Annotated, Annotations
from tailwise.data.readers.holding import Holding, text_of
from tailwise.data.shelves import Archives
from tailwise.settings import Reading

_PLAIN, _MOST_BYTES = ("cls", "cls2", "class", "label"), 2**24


def read(holding: Holding, reading: Reading) -> Annotations | None:
    """The label is in a sample's .cls file, or in a field of its .json file."""
    if not isinstance(holding.shelf, Archives) or not (shards := holding.shelf.tars):
        return None
    others = {_key(path): path for path in holding.files if path.suffix[1:].lower() in (*_PLAIN, "json")}
    own = {image: _key(image)[0] for image in holding.images}
    is_plain = not reading.label_column and any(kind in _PLAIN for _, kind in others)
    notes = {
        image: next(filter(None, (others.get((key, kind)) for kind in (_PLAIN if is_plain else ["json"]))), None)
        for image, key in own.items()
    }
    depths = {shard.parts: splits.of_names(holding.name(shard).split("/")) for shard in shards}
    lengths, images = {len(parts) for parts in depths}, []
    for image, note in notes.items():
        text = text_of(note, holding.shelf, _MOST_BYTES).strip() if note else ""
        labels, group = ([text], "") if is_plain or not text else _fields(json.loads(text), reading)
        split = next((depths[image.parts[:n]] for n in lengths if image.parts[:n] in depths), None)
        images.append(Annotated(image, [(label, None) for label in labels if label], None, split, group))
    if not any(image.objects for image in images):
        return None
    used = frozenset() if is_plain else frozenset({"label_column", "group_column"})
    about = f"WebDataset ({len(shards):,} shards, labels in {'.cls' if is_plain else '.json'} files)"
    return Annotations(about, images, holding.root, holding.shelf, list(filter(None, notes.values())), used)


def _key(path: Path) -> tuple[tuple[str, ...], str]:
    name, _, kind = path.name.partition(".")
    return (*path.parts[:-1], name), kind.lower()


def _fields(record: dict[str, object], reading: Reading) -> tuple[list[str], str]:
    usual = {words.plain(key): value for key, value in record.items()}
    value = (
        record[reading.label_column]
        if reading.label_column
        else next((usual[k] for k in words.LABELS if k in usual), None)
    )
    labels = [str(one) for one in (value if isinstance(value, list) else [value]) if one is not None]
    return labels, str(record[reading.group_column]) if reading.group_column else ""
