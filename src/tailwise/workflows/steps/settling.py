"""Scores are those of `predict`'s labels, so the close calls among 8-bit embeddings are encoded again in float32."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from tailwise.catalogue.answers import Answers
from tailwise.common import progress, ranks
from tailwise.encoders.encoder import Encoder
from tailwise.engine.hardware import Hardware
from tailwise.networks.predictor import Decision, Predictor
from tailwise.trust import answering
from tailwise.workflows.steps import encoding

_AT_A_TIME = 16
_UNSETTLED = 0.001  # the share of the scored images whose label may be expected to differ from `predict`'s


def settled(rough: Answers, encoder: Encoder, predictor: Predictor, decision: Decision, hardware: Hardware) -> Answers:
    """Where the images are at hand: first the calls between two classes, then those between a class and unknown."""
    images, scored = rough.of, rough.rows[rough.of["position"][rough.rows] >= 0]
    if encoder.precision != "int8" or not len(scored):
        return rough
    store = replace(images.store, labels=np.zeros(len(images), dtype=np.int64), rows=images["slot"]).copy()
    images, exact = replace(images.marked(slot=store.rows), store=store), encoder.in_float()

    def heard(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, distances = answering.heard(predictor, images.select(scored[places]).examples(), hardware)
        return ranks.gathered((decision.preferences(torch.from_numpy(logits)).numpy(), distances))[0]

    everything = np.arange(len(scored))
    second, first = np.argsort(heard(everything)[0])[:, -2:].T

    def leads(places: np.ndarray) -> np.ndarray:
        preferences, own = heard(places)[0], np.arange(len(places))
        return preferences[own, first[places]] - preferences[own, second[places]]

    def room(places: np.ndarray) -> np.ndarray:
        preferences, distances = heard(places)
        return 1 - distances / decision.limits.numpy()[preferences.argmax(1)]

    with progress.bar("Settling close calls in float32", None) as advance:
        for margins in (leads, room) if decision.has_limits else (leads,):
            for places in _in_doubt(margins, everything):
                with progress.hushed():
                    again = encoding.again(images.select(scored[places]), exact, hardware)
                store.stores[0][scored[places]] = again.examples().values()
                advance(len(places))
    logits, distances = answering.heard(predictor, images.select(rough.rows).examples(), hardware)
    return replace(rough, of=images, logits=logits, distances=distances)


def _in_doubt(margins: Callable[[np.ndarray], np.ndarray], everything: np.ndarray) -> Iterator[np.ndarray]:
    """Rows to encode anew, those whose `margins` are nearest 0 first, until hardly any of the rest can change sign."""
    rough, moves = margins(everything), np.zeros(0)
    order = np.argsort(np.abs(rough), kind="stable")
    for start in range(0, len(order), _AT_A_TIME):
        # How many of the rest would change sides, if 8 bits had moved them as they have moved these.
        overturned = (start - np.searchsorted(np.sort(moves), np.abs(rough[order[start:]]))).sum() / max(1, 2 * start)
        if start and overturned <= _UNSETTLED * len(order):
            return
        yield (rows := order[start : start + _AT_A_TIME])
        moves = np.append(moves, np.abs(margins(rows) - rough[rows]))
