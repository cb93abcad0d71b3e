"""The few pictures that a model keeps: thumbnails for its report, and specimens to check an export on."""

import base64
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.samples import Samples
from tailwise.data.images.decode import blocks
from tailwise.data.listing import Item, Labelled
from tailwise.settings import Framing

_SPECIMENS, _MOST_THUMBNAILS, _THUMBNAIL = 32, 500, 112


def thumbnails(catalogue: Catalogue, wanted: Sequence[bytes], framing: Framing, *, spare: bool) -> dict[bytes, str]:
    """Those that are `wanted`, by their ids, and can be had. With `spare`, also others that the catalogue has."""
    found, present = {own: catalogue.thumbnails.get(own) for own in wanted}, set[bytes]()
    for samples in (catalogue.samples, *catalogue.measured.values()):
        present.update(samples.ids[np.isin(samples.ids, list(catalogue.thumbnails))].tolist())
        rows = np.flatnonzero(np.isin(samples.ids, [own for own, picture in found.items() if not picture]))
        items = dict(samples.fetch(rows))
        found.update(zip(samples.ids[list(items)].tolist(), as_thumbnails(items.values(), framing), strict=True))
        rows = np.setdiff1d(rows[samples.is_stored[rows] & (samples.labels[rows] >= 0)], list(items))
        squares = (Item("", pixels) for pixels in samples.select(rows).examples().pictures())
        whole = framing.of_pixels()
        found.update(zip(samples.ids[rows].tolist(), as_thumbnails(squares, whole), strict=False))
    others = {own: picture for own, picture in catalogue.thumbnails.items() if spare and own in present}
    return dict([(own, picture) for own, picture in (found | others).items() if own and picture][:_MOST_THUMBNAILS])


def as_thumbnails(items: Iterable[Item], framing: Framing) -> Iterator[str]:
    """JPEG in base64, or nothing for an image that cannot be read."""
    small = framing.part(Framing).model_copy(update={"image_size": min(_THUMBNAIL, framing.image_size)})
    for block in blocks(items, small):
        for pixels, error in zip(block.pixels, block.errors, strict=True):
            Image.fromarray(pixels).save(file := io.BytesIO(), "jpeg", quality=85)
            yield "" if error else base64.b64encode(file.getvalue()).decode()


def specimens(samples: Samples, kept: Mapping[bytes, np.ndarray], framing: Framing) -> dict[bytes, np.ndarray]:
    """No embedding can show what 8 bits do to an image. The classes take turns, the rarest first."""
    is_there = samples.is_learnt & ((samples["position"] >= 0) | np.isin(samples["pixels"], list(kept)))
    offered = samples.own_order[is_there[samples.own_order]]
    rows = offered[Labelled(samples.classes, samples.labels[offered], offered).in_turns(samples.counts)[:_SPECIMENS]]
    at_hand, lacking = dict(kept), samples.fetch(rows[~np.isin(samples["pixels"][rows], list(kept))])
    for block in blocks((item for _, item in lacking), framing, identify=True):
        at_hand.update(zip(block.fingerprints["pixels"].tolist(), block.pixels.copy(), strict=True))
    return {key: at_hand[key] for key in sorted(samples["pixels"][rows].tolist()) if key in at_hand}
