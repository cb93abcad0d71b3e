"""What a model of several labels says of labelled images: its scores, its mistakes, and the labels that it doubts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tailwise.catalogue import copies
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import FOLDS, Catalogue
from tailwise.catalogue.samples import Samples
from tailwise.common.progress import log
from tailwise.data.tags import UNASKED, YES, joined
from tailwise.engine.hardware import Hardware
from tailwise.metrics import tags
from tailwise.metrics.tags import Given
from tailwise.networks.predictor import Decision, Predictor
from tailwise.store.trained import Trained
from tailwise.trust import answering, doubts
from tailwise.trust.doubts import Doubt

_SURE = 2.0  # log-odds against a label, from which it is doubted


def answers(
    predictor: Predictor, images: Samples, samples: Samples, hardware: Hardware, *, keep_copies: bool
) -> Answers:
    """For the `images` that are not among the model's `samples`, unless it is to `keep_copies`."""
    is_learnt = copies.are_learnt(images, samples)
    if is_learnt.any() and not keep_copies:
        log.warning(
            f"Not scoring {is_learnt.sum():,} images that the model has learnt, such as {images['name'][is_learnt][0]}."
        )
    rows = np.flatnonzero(keep_copies | ~is_learnt)
    data = replace(images.store, labels=np.zeros_like(rows), rows=images["slot"][rows])
    others = Counter(name for labels in images["label_set"] for name in labels if name not in images.classes)
    return Answers(
        images,
        rows,
        *answering.heard(predictor, data, hardware),
        copies.related(images.select(rows)),
        dict(others),
        0 if keep_copies else int(is_learnt.sum()),
        keep_copies and bool(is_learnt.any()),
    )


def fair(own: Answers) -> Answers:
    """Of out-of-fold answers, those of images that no adapters have learnt."""
    return own.select(~own.of.is_known_to_adapters[own.rows])


def given(of: Answers, decision: Decision) -> Given:
    probabilities, chosen, is_far = (
        part.numpy() for part in decision(torch.tensor(of.logits), torch.tensor(of.distances))
    )
    return Given(probabilities, chosen & ~is_far[:, None], is_far)


def scores(of: Answers, decision: Decision, counts: np.ndarray) -> dict[str, Any]:
    found = tags.scores(
        of.of.states[of.rows], given(of, decision), of.of.classes, counts.tolist(), of.clusters, of.unknown_labels
    )
    return found | {"already_learnt": of.already_learnt, "scored_learnt_images": of.is_learnt}


def _wrong(of: Answers, decision: Decision) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The states, the labels that are chosen, and the log-odds against each state that they contradict, or else 0."""
    states, logits = of.of.states[of.rows], torch.tensor(of.logits)
    chosen, odds = decision.preferences(logits).numpy() >= 0, decision.evidence(logits).numpy()
    is_wrong = (states != UNASKED) & (chosen != (states == YES)) & ~np.isnan(odds)
    return states, chosen, np.where(is_wrong, np.where(states == YES, -odds, odds).clip(1e-3), 0)


def mistakes(trained: Trained, of: Answers, most: int) -> Mapping[bytes, dict[str, Any]]:
    """The surest ones, by their ids."""
    states, chosen, against = _wrong(of, trained.decision())
    worst = against.max(1, initial=0)
    return {
        of.of.ids[of.rows[place]]: {
            "image": of.of["name"][of.rows[place]],
            "label": joined(trained.classes, states[place] == YES),
            "predicted": joined(trained.classes, chosen[place]),
            "confidence": float(1 / (1 + np.exp(-worst[place]))),
        }
        for place in np.argsort(-worst, kind="stable")[: min(most, np.count_nonzero(worst))]
    }


def review(trained: Trained, catalogue: Catalogue, limit: int | None) -> list[Doubt]:
    """A row has all of an image's labels, and as its suggestion the same with the doubted ones changed."""
    of, samples, classes = catalogue.answers[FOLDS], catalogue.samples, trained.classes
    states, _, against = _wrong(of, trained.decision())
    against *= (against > 1e-3) & ~samples["is_confirmed"][of.rows, None]
    worst = against.max(1)
    return [
        Doubt(
            samples["name"][of.rows[place]],
            joined(classes, states[place] == YES),
            joined(classes, (states[place] == YES) ^ (against[place] >= min(_SURE, worst[place]))),
            doubts.DOUBTFUL,
            round(float(worst[place]), 3),
            id=doubts.stamp(samples.ids[of.rows[place]], len(catalogue.decisions.changes)),
        )
        for place in np.argsort(-worst, kind="stable")[: np.count_nonzero(worst)][:limit]
    ]
