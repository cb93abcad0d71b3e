"""Fitting and cross-validating each label's head. One whose images and answers have not changed stays as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailwise.catalogue import copies
from tailwise.catalogue.answers import Answers
from tailwise.catalogue.catalogue import FOLDS, Catalogue
from tailwise.catalogue.samples import Samples
from tailwise.common import progress, ranks
from tailwise.common.chance import own_draws
from tailwise.data.tags import UNASKED, YES
from tailwise.encoders import words
from tailwise.heads.sigmoids import Problem
from tailwise.metrics.tags import average_precision
from tailwise.networks.head import Head, Standardiser
from tailwise.networks.predictor import Novelty
from tailwise.settings import Architecture
from tailwise.store.trained import Trained
from tailwise.trust import folds, novelty
from tailwise.trust.cutoffs import FEWEST
from tailwise.trust.validation import Folds
from tailwise.workflows.steps import describing
from tailwise.workflows.steps.plan import Plan

DECAYS, USUAL_DECAY = (0.1, 0.03, 0.01, 0.003, 0.001), 0.01
_LEAD = 0.005  # in average precision, that another decay needs over the usual one
_ITERATIONS = 3  # of L-BFGS, for each of the setting `epochs`


class Fitted(NamedTuple):
    network: Head
    answers: Answers  # out of fold
    novelty: Novelty | None
    limit: float | None
    unchanged: list[str]  # the labels that were carried over


def with_texts(plan: Plan, catalogue: Catalogue) -> Catalogue:
    """With each label's description or name embedded, where the encoder has a text tower."""
    if not (plan.settings.names and words.may_have_tower(plan.encoder)):
        return replace(catalogue, texts={})
    wanted = [_text(catalogue, name) for name in catalogue.samples.classes]
    missing = [text for text in dict.fromkeys(wanted) if text not in catalogue.texts]
    vectors = {**catalogue.texts, **(describing.embedded(missing, plan, is_needed=False) if missing else {})}
    return replace(catalogue, texts={text: vectors[text] for text in wanted if text in vectors})


def _text(catalogue: Catalogue, name: str) -> str:
    return words.plain(catalogue.decisions.classes.get(name) or name)


def problem_of(catalogue: Catalogue, rows: np.ndarray) -> Problem:
    samples = catalogue.samples
    data = replace(samples.store, classes=("",), labels=np.zeros_like(rows), rows=samples["slot"][rows])
    vectors = [catalogue.texts.get(_text(catalogue, name), np.zeros(data.shape)) for name in samples.classes]
    return Problem(
        data, samples.states[rows], Standardiser.fitted(data), np.stack(vectors) if catalogue.texts else None
    )


def fit(plan: Plan, catalogue: Catalogue, parent: Trained | None, was: Mapping[str, str]) -> Fitted:
    """`was` has the name that a label had in the `parent`."""
    samples, settings = catalogue.samples, plan.settings
    dealt = Folds(_strata(samples), settings.seed)
    rows, problem = dealt.rows, problem_of(catalogue, dealt.rows)
    weights = torch.zeros(len(samples.classes), problem.data.shape[0] + 1)
    logits, kept = np.full(problem.states.shape, np.nan, np.float32), _unchanged(plan, catalogue, parent, was)
    for label, old in kept.items():
        assert parent is not None
        weights[label], logits[:, label] = _carried(parent, old, problem.standardiser, samples.ids[rows])
    if fresh := [label for label in range(len(samples.classes)) if label not in kept]:
        part = replace(
            problem, states=problem.states[:, fresh], words=None if problem.words is None else problem.words[fresh]
        )
        turns = folds.for_distances(dealt.data.labels, dealt.clusters, dealt.numbers)
        decays = [settings.weight_decay] if "weight_decay" in plan.given and not plan.adapters else DECAYS
        is_fair = ~samples.is_known_to_adapters[rows]
        weights[fresh], logits[:, fresh] = ranks.gathered(_chosen(part, turns, is_fair, decays, settings.epochs))[0]
    with own_draws():
        network = Head(settings.part(Architecture), len(weights), problem.standardiser).eval()
    network.head.load_state_dict({"weight": weights[:, :-1], "bias": weights[:, -1]})
    answers = Answers(samples, rows, logits, np.nan_to_num(dealt.distances), dealt.clusters)
    unchanged = [samples.classes[label] for label in kept]
    if settings.always_answer:
        return Fitted(network, answers, None, None, unchanged)
    if parent and parent.novelty and np.array_equal(np.sort(samples.ids), np.sort(parent.catalogue.samples.ids)):
        before = parent.catalogue.answers[FOLDS]
        distances = _by_id(before.of.ids[before.rows], before.distances, samples.ids[rows])
        return Fitted(
            network, replace(answers, distances=distances), parent.novelty, parent.calibration.limit, unchanged
        )
    rule, (distances, images) = dealt.novelty(), dealt.fair_distances()
    limit, wider = novelty.limits(
        distances, images.labels, novelty.unrelated(rule, images.examples().values(slice(512)))
    )
    return Fitted(network, answers, rule, limit and max([limit, *wider.values()]), unchanged)


def _strata(samples: Samples) -> Samples:
    """By the rarest label. The mean of a lone picture would give it away, so that joins the largest stratum."""
    view = samples.by_rarest()
    pictures = copies.pictures_by_class(view)
    return view.renamed(
        {view.classes[label]: view.classes[pictures.argmax()] for label in np.flatnonzero(pictures < 2)}
    )


def _unchanged(plan: Plan, catalogue: Catalogue, parent: Trained | None, was: Mapping[str, str]) -> dict[int, int]:
    """Their places among the labels now, and in the `parent`."""

    def known(own: Catalogue, name: str) -> tuple[bytes, bytes, str | None]:
        states = own.samples.states[:, own.samples.classes.index(name)]
        ids, description = own.samples.ids, own.decisions.classes.get(name)
        return np.sort(ids[states == YES]).tobytes(), np.sort(ids[states != UNASKED]).tobytes(), description

    if parent is None or _is_set_anew(plan, parent):
        return {}
    if not np.isin(parent.catalogue.samples.ids, catalogue.samples.ids).all():  # nothing may stay of a forgotten image
        return {}
    return {
        label: parent.classes.index(was[name])
        for label, name in enumerate(catalogue.samples.classes)
        if name in was and known(catalogue, name) == known(parent.catalogue, was[name])
    }


def _is_set_anew(plan: Plan, parent: Trained) -> bool:
    before = parent.run["settings"] | parent.run["settings"]["head_settings"]
    return any(before[name] != getattr(plan.settings, name) for name in ("weight_decay", "epochs", "names", "seed"))


def _carried(parent: Trained, label: int, standardiser: Standardiser, ids: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """Its weights, for another `standardiser`; and its saved logits for the images with these `ids`."""
    old, head, answers = parent.network.encoder, parent.network.head, parent.catalogue.answers[FOLDS]
    row = head.weight[label].detach().cpu().double() * old.scale.cpu()
    bias = head.bias[label].detach().cpu() + row @ (standardiser.centre - old.centre.cpu()).double()
    weights = torch.cat([row / standardiser.scale, bias[None]]).float()
    return weights, _by_id(answers.of.ids[answers.rows], answers.logits[:, label], ids)


def _by_id(known: np.ndarray, values: np.ndarray, ids: np.ndarray) -> np.ndarray:
    order = np.argsort(known)
    places = order[np.searchsorted(known[order], ids).clip(max=len(order) - 1)]
    return np.where(known[places] == ids, values[places], np.float32(np.nan))


def _chosen(
    problem: Problem, turns: np.ndarray, is_fair: np.ndarray, decays: Sequence[float], epochs: int
) -> tuple[Tensor, np.ndarray]:
    """Each label's weights and out-of-fold logits, under the decay that suits it. A rare one has the usual decay."""
    numbers, states = np.unique(turns), problem.states
    masks, tried, solved = [*(turns == number for number in numbers), np.zeros(len(turns), bool)], [], None
    with progress.bar("Fitting and cross-validating each label", len(decays)) as advance:
        for decay in decays:
            solved, logits = (
                problem.solved(masks, decay, _ITERATIONS * epochs, solved),
                np.empty(states.shape, np.float32),
            )
            for mask, weights in zip(masks[:-1], solved, strict=False):
                logits[mask] = replace(problem, data=problem.data.select(mask)).logits(weights)
            tried.append((solved[-1].clone(), logits))
            advance(1)
    usual = decays.index(USUAL_DECAY) if USUAL_DECAY in decays else 0
    weights, logits = tried[usual][0].clone(), tried[usual][1].copy()
    for label, own in enumerate(states.T):
        asked = is_fair & (own != UNASKED) & ~np.isnan(logits[:, label])
        if (has := own[asked] == YES).sum() >= FEWEST:
            scores = [average_precision(has, one[asked, label], np.ones((1, len(has))))[0] for _, one in tried]
            if max(scores) > scores[usual] + _LEAD:
                best = tried[np.argmax(scores)]
                weights[label], logits[:, label] = best[0][label], best[1][:, label]
    return weights, logits
