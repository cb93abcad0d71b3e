"""A fresh head on embeddings, by any single-head method; and many of them, for the folds of a cross-validation."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailwise.common import arrays, progress, ranks
from tailwise.common.chance import own_draws
from tailwise.common.progress import log
from tailwise.data.examples import Examples
from tailwise.engine import inference
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.engine.loop import is_scored
from tailwise.heads import softmax
from tailwise.heads.softmax import Problem, Report
from tailwise.methods.base import Method, Phase, Softmax
from tailwise.methods.learner import Fit, Learner, Watch
from tailwise.networks.classifier import Classifier
from tailwise.networks.head import Head, Standardiser
from tailwise.settings import Architecture, Settings

_CPU = Hardware(torch.device("cpu"))
_WEIGHTS_AT_A_TIME = 2**22


def as_softmax(settings: Settings, method: Method) -> Softmax | None:
    """None for a head that needs the loop."""
    is_plain = (settings.optimiser, settings.optimiser_options, settings.nesterov) == ("sgd", {}, False)
    return method.as_softmax() if is_plain and (settings.head, settings.rebalance) == ("linear", "none") else None


def fit(learner: Learner, data: Examples, watch: Watch | None = None) -> Fit:
    """The result depends on the order of the rows, and not on that of the classes or on their names."""
    places, watch = arrays.by_first_appearance(data.labels), watch or Watch()
    back = places[np.unique(data.labels, return_index=True)[1]]
    ordered = replace(data, labels=places, classes=tuple(data.classes[label] for label in np.argsort(back)))
    phase = Phase.first(learner.settings, ordered, Head.fresh)
    if kind := as_softmax(learner.settings, learner.method):
        levels = np.zeros(len(back), dtype=np.int64)
        result = learner.finished(_fitted(learner, kind, ordered, watch), levels, phase)
    else:
        result = learner.learn(phase, watch)
    shares = torch.sparse_coo_tensor(
        torch.from_numpy(np.stack([np.arange(len(back)), back])), torch.ones(len(back)), check_invariants=True
    )
    counts = result.learnt_counts and tuple(result.learnt_counts[label] for label in back)
    return Fit(result.network.regrouped(shares), np.sort(result.remembered), result.levels[back], counts)


def _fitted(learner: Learner, kind: Softmax, data: Examples, watch: Watch) -> Head:
    """It takes seconds, so it leaves a history and no checkpoint."""
    settings, history = learner.settings, watch.checkpoint.history
    log.info(f"Fitting a head by {learner.method.name} to {len(data):,} images of {len(data.classes):,} classes.")
    standardiser = Standardiser.fitted(data)
    with own_draws():
        network = Head(settings.part(Architecture), len(data.classes), standardiser).eval()
    scorer, clock = watch.scorer(data.classes, _CPU), [time.perf_counter()]
    history.clear()

    def take(weights: Tensor) -> None:
        network.head.load_state_dict({"weight": weights[0, :, :-1], "bias": weights[0, :, -1]})

    with watch.board(settings) as board, progress.bar("Fitting the head", settings.epochs) as advance:

        def report(weights: Tensor, loss: float, rate: float | None) -> None:
            take(weights)
            trained, scores = time.perf_counter(), scorer(network) if is_scored(settings, len(history)) else {}
            clock.append(time.perf_counter())
            seconds = {"probe": 0, "train": round(trained - clock[-2], 3), "evaluate": round(clock[-1] - trained, 3)}
            record = {"epoch": len(history) + 1, "loss": loss, "learning_rate": rate, "seconds": seconds}
            watch.checkpoint.note(0, record | scores | {"levels": None})
            board(history[-1])
            advance(1)

        problem = Problem(data, standardiser, kind, [np.zeros(len(data), dtype=bool)], [settings.weight_decay])
        take(ranks.agreed(_solved(problem, settings, report).clone()))
    return network


def _solved(problem: Problem, settings: Settings, report: Report) -> Tensor:
    with _CPU.autocast():
        if settings.solver == "lbfgs" and len(problem.data) <= softmax.IN_MEMORY:
            return softmax.by_lbfgs(problem, settings.epochs, report)
        return softmax.by_steps(problem, settings, report)


class Trial(NamedTuple):
    """One cross-validation."""

    learner: Learner
    folds: np.ndarray  # each row's
    asked: np.ndarray  # a mask of the rows that are to get logits


def out_of_fold(trials: Sequence[Trial], data: Examples) -> list[np.ndarray]:
    """For each trial, the logits of the rows that are asked about, each from a head that left its fold out."""
    logits = [arrays.empty((int(trial.asked.sum()), len(data.classes)), np.float32) for trial in trials]
    together: dict[str, list[tuple[int, np.ndarray]]] = {}
    for place, (learner, folds, asked) in enumerate(trials):
        but_decay = repr((learner.settings.model_copy(update={"weight_decay": 0}), learner.method))
        together.setdefault(but_decay, []).extend((place, folds == fold) for fold in np.unique(folds[asked]))
    with (
        progress.bar("Cross-validating", sum(map(len, together.values()))) as advance,
        progress.hushed(),
        ranks.apart(),
    ):
        for heads in together.values():
            fitted = scorers([(trials[place].learner, held) for place, held in heads], data, advance)
            for (place, held), scores in zip(heads, fitted, strict=True):
                asked = trials[place].asked
                rows, own = np.flatnonzero(held[asked]), data.select(held & asked)
                for part in arrays.slices(len(rows), max(data.shape[0], len(data.classes))):
                    logits[place][rows[part]] = scores(own.select(np.arange(len(rows))[part])).numpy()
    for whole in logits if ranks.count() > 1 else ():
        for part in arrays.slices(*whole.shape):
            whole[part] = ranks.agreed(torch.from_numpy(whole[part])).numpy()
    return logits


def scorers(
    heads: Sequence[tuple[Learner, np.ndarray]], data: Examples, advance: Callable[[float], None] = lambda _: None
) -> Iterator[Callable[[Examples], Tensor]]:
    """For learners that differ at most in their weight decay, each with rows to leave out: what gives its logits.

    A class of which no row is left has the logit 0.
    """
    if not heads:
        return
    settings, hardware = heads[0][0].settings, heads[0][0].hardware
    if (kind := as_softmax(settings, heads[0][0].method)) is None:
        for learner, held in heads:
            taught = data.select(~held)
            present = np.flatnonzero(taught.counts)
            with progress.hushed(), ranks.apart():
                network = fit(learner, taught.with_classes([data.classes[label] for label in present])).network
            hardware.place(network)
            advance(1)
            yield partial(_scores, network, hardware, present)
        return
    standardiser = Standardiser.fitted(data)
    count = max(1, _WEIGHTS_AT_A_TIME // (len(data.classes) * data.shape[0]))
    for start in range(0, len(heads), count):
        learners, left_out = zip(*heads[start : start + count], strict=True)
        problem = Problem(data, standardiser, kind, left_out, [one.settings.weight_decay for one in learners])
        for weights in _solved(problem, settings, lambda now, *_: advance(len(now) / settings.epochs)):
            yield partial(_products, weights, standardiser)


def _scores(network: Classifier, hardware: Hardware, present: np.ndarray, data: Examples) -> Tensor:
    logits = torch.zeros(len(data), len(data.classes))
    logits[:, present] = torch.cat(list(inference.scores(network, Feed(data, hardware.device), hardware))).cpu()
    return logits


def _products(weights: Tensor, standardiser: Standardiser, data: Examples) -> Tensor:
    with _CPU.autocast():
        return softmax.inputs(data.values(), standardiser) @ weights.T
