"""A catalogue's rows as a safetensors file."""

import json

import numpy as np
import safetensors.numpy

from tailwise.data.catalogue import ENTRY, blank_entries

_TEXTS = ("name", "label", "group")
_HASHES = ("content", "pixels")


def save(entries: np.ndarray) -> bytes:
    columns = {name: np.ascontiguousarray(entries[name]) for name in ENTRY.names or () if name not in _TEXTS}
    columns |= {name: columns[name].view(np.uint8) for name in _HASHES}
    if not columns["sampled"].any():  # a model's fingerprint must not change with a column that it does not use
        del columns["sampled"]
    texts = json.dumps({name: entries[name].tolist() for name in _TEXTS})
    return safetensors.numpy.save(columns | {"texts": np.frombuffer(texts.encode(), np.uint8)})


def load(content: bytes) -> np.ndarray:
    columns = safetensors.numpy.load(content)
    texts = json.loads(columns.pop("texts").tobytes())
    entries = blank_entries(np.array(texts["label"], dtype=object))
    for name, values in columns.items():
        entries[name] = values.view(ENTRY[name]) if name in _HASHES else values
    for name in _TEXTS:
        entries[name] = np.array(texts[name], dtype=object)
    return entries
