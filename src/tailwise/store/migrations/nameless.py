"""Samples that date from format 1, which recorded no name, hash or group. They stay so in any later format."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F

from tailwise.catalogue.samples import MARKS, Samples
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.data.examples import Embeddings


def _are_nameless(samples: Samples) -> np.ndarray:
    return samples["content"] == b""


def recognised(old: Samples, new: Samples) -> Samples:
    """Those whose embedding comes again take on the image's hashes and name."""
    if not (is_nameless := _are_nameless(old)).any() or old.store.stores is new.store.stores:
        return old
    rows = np.flatnonzero(is_nameless & old.is_stored)
    if isinstance(old.store, Embeddings) and len(rows) and len(new):
        theirs, examples = torch.from_numpy(old.select(rows).examples().values()), new.examples()
        centre, twins = theirs.mean(0), np.full(len(old), -1)
        theirs = F.normalize(theirs - centre)
        for start in range(0, len(new), 512):
            ours = F.normalize(torch.from_numpy(examples.values(slice(start, start + 512))) - centre)
            cosines, nearest = (ours @ theirs.T).max(1)
            found = np.flatnonzero(cosines.numpy() > 0.9995)  # bf16 rounds less than this
            twins[rows[nearest.numpy()[found]]] = start + found
        old = old.marked(twins >= 0, **{name: new[name][twins[twins >= 0]] for name in (*MARKS, "name", "groups")})
        is_nameless &= ~old.is_stored
    if is_nameless.any() and not set(new.classes).isdisjoint(old.label_names[is_nameless]):
        log.warning(
            f"{is_nameless.sum():,} of the model's images date from format 1, which recorded no hashes. If the new "
            "data has them again, they count twice."
        )
    return old


def check_review(samples: Samples) -> None:
    if _are_nameless(samples).all():
        raise TailwiseError(
            "This model dates from format 1, which recorded no names of images. Train it anew to review it."
        )


def check_groups(samples: Samples) -> None:
    if _are_nameless(samples).all():
        raise TailwiseError("The model records no groups, since it dates from format 1.")


def to_forget(samples: Samples, strangers: int, pixels: Iterable[np.ndarray]) -> np.ndarray:
    """A mask of the exemplars that have those `pixels`. It refuses if there are `strangers`, which may be any."""
    is_nameless, is_gone = _are_nameless(samples), np.zeros(len(samples), dtype=bool)
    if not (count := int(is_nameless.sum())):
        return is_gone
    if strangers:
        raise TailwiseError(
            f"{strangers:,} of those images cannot be found: {count:,} of the model's date from format 1, which "
            "recorded no hashes. Drop their class, or train anew without them."
        )
    log.warning(f"{count:,} of the model's images date from format 1, and copies among those may be missed.")
    hashes, rows = {hash(values.tobytes()) for values in pixels}, np.flatnonzero(is_nameless & samples.is_stored)
    is_gone[rows] = [hash(kept.tobytes()) in hashes for kept in samples.select(rows).examples().values()]
    return is_gone
