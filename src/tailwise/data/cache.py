"""What the cache holds, and clearing it. Downloaded data sets are not its to delete."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from tailwise.common import files
from tailwise.common.errors import TailwiseError
from tailwise.data import features
from tailwise.data.images import fingerprints
from tailwise.data.listing import Item
from tailwise.data.readers import unlabelled
from tailwise.settings import Reading

KINDS = ("features", "trials", "graphs", "decoded", "digests", "ranges", "preprocessing", "kernels", "towers")


def _files(kind: str) -> list[Path]:
    """Each is named after a hash, so nothing else is touched even if TAILWISE_CACHE is a folder of the user's."""
    return [
        path for path in (files.cache_folder() / kind).glob("*") if re.search(r"[0-9a-f]{32}(?!.*\.lock$)", path.name)
    ]


def cache(*, clear: bool = False, images: Any = None) -> dict[str, Any]:
    """The cache's "folder" and the "bytes" of each kind in it, after any clearing.

    `clear` empties it. With `images` (files, folders or tables), only their features go, and "cleared" counts them.
    Decoded pixels and the trials of adapters have no index of their images, so those all go either way.

    >>> sorted(tailwise.cache())
    ['bytes', 'cleared', 'folder']
    """
    if images is not None and not clear:
        raise TailwiseError("To clear these images from the cache, pass --clear too.")
    cleared = 0 if images is None else forget(list(map(_key, unlabelled.items(images, Reading()))))
    if clear and images is None:
        _clear(KINDS)
    sizes = {kind: sum(path.stat().st_size for path in _files(kind)) for kind in KINDS}
    return {"folder": str(files.cache_folder()), "bytes": sizes, "cleared": cleared}


def forget(contents: Collection[bytes], pixels: Collection[bytes] = ()) -> int:
    """Remove all that stems from the images with those hashes, and return how many embeddings that was."""
    _clear(["decoded", "trials"])
    return features.forget(_files("features"), contents, pixels)


def _clear(kinds: Iterable[str]) -> None:
    for kind in kinds:
        for path in _files(kind):
            path.unlink(missing_ok=True)


def _key(item: Item) -> bytes:
    if (key := fingerprints.of_file(item.read())) is None:
        raise TailwiseError(f"Cannot open {item.name or 'an image'} as a file. Without it, clear the whole cache.")
    return key
