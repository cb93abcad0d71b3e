"""The images and the embeddings that an export is checked on."""

import base64
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn

from tailwise.common.errors import TailwiseError
from tailwise.data.images.decode import readable_pixels
from tailwise.data.images.pictures import to_pixels
from tailwise.data.listing import Item
from tailwise.engine.hardware import Hardware
from tailwise.engine.inference import in_batches
from tailwise.networks.predictor import Decision, Predictor
from tailwise.store.trained import Trained

_CHECKED, _FEWEST, _MOST_GIVEN = 32, 4, 256  # images that go through each candidate
_POOLED = 8192  # embeddings
_POOLED_BYTES, _LEAST_POOLED = 2**25, 512  # so that fewer are taken of images, which must go through the network


class Evidence(NamedTuple):
    pixels: np.ndarray
    are_typical: bool  # whether they are the user's own images, in full detail and from across the classes
    exact: np.ndarray  # their embeddings
    pool: np.ndarray  # embeddings of each class, if any are at hand
    labels: np.ndarray  # of those


def gathered(
    trained: Trained, encoder: nn.Module, rest: Predictor, decision: Decision, given: Iterable[Item] | None
) -> Evidence:
    def embedded(pixels: np.ndarray) -> np.ndarray:
        return torch.cat(list(in_batches(encoder, [torch.from_numpy(pixels)], Hardware(torch.device("cpu"))))).numpy()

    stored = trained.classed().memory
    most = np.clip(_POOLED_BYTES // stored.bytes_each, _LEAST_POOLED, _POOLED)
    stored = stored.select(stored.in_turns(trained.counts)[:most])
    own = stored.select(np.arange(len(stored))[:_CHECKED]).pictures() or list(trained.catalogue.specimens.values())
    if given is not None:
        items = list(given)
        framing = trained.network.architecture
        if (
            len(items) < _FEWEST
            or len(own := list(readable_pixels(items[:: 1 + len(items) // _MOST_GIVEN], framing))) < _FEWEST
        ):
            raise TailwiseError(f"--check-on needs {_FEWEST} readable images or more, and best some of each class.")
    exact = embedded(np.stack(own)) if own else np.zeros((0, trained.halves()[0].width), np.float32)
    with torch.no_grad():
        labels = decision.preferences(rest.respond(torch.from_numpy(exact)).logits).argmax(1).numpy()
    pool = exact
    are_typical = len(own) >= _FEWEST and len(set(labels)) >= max(2, min(len(own), len(trained.classes)) / 3)
    if len(stored):
        pool, labels = stored.embeddings(embedded), stored.labels
    if not are_typical:
        others = _stand_ins(trained)
        own, exact = own + others, np.concatenate([exact, embedded(np.stack(others))])
    return Evidence(np.stack(own), are_typical, exact, pool, labels)


def _stand_ins(trained: Trained) -> list[np.ndarray]:
    """The report's thumbnails, and blurs of colour. They show how large the errors of rounding are, and no more."""
    records, whole = trained.records, trained.network.architecture.of_pixels()
    shown = [base64.b64decode(row["thumbnail"]) for row in records.mistakes + records.doubts if row.get("thumbnail")]
    blurs = map(Image.fromarray, np.random.default_rng(0).integers(0, 256, (_CHECKED // 4, 5, 5, 3), dtype=np.uint8))
    return [to_pixels(picture, whole) for picture in [*shown[: _CHECKED // 2], *blurs]]
