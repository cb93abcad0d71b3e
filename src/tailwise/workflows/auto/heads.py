"""For the recipe `auto`: choosing the head by cross-validation."""

from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.catalogue.catalogue import FAIR, FOLDS
from tailwise.common import arrays
from tailwise.common.progress import log
from tailwise.heads import fitting
from tailwise.heads.fitting import Trial
from tailwise.research.road import Road
from tailwise.workflows.steps import resolving
from tailwise.workflows.steps.plan import Plan
from tailwise.workflows.steps.refit import Refit

CHOSEN = ("method", "weight_decay")
_FEWEST = 100
_LEAD = 0.005  # that another needs over the first, since the best of several is partly luck


def candidates(plan: Plan) -> list[dict[str, Any]]:
    """The recipe's own comes first."""
    decay = plan.settings.weight_decay
    return [
        {"method": method, "weight_decay": value}
        for method in (plan.settings.method, "balanced-softmax")
        for value in (decay, decay / 5)
    ]


def winner(are_right: np.ndarray, labels: np.ndarray) -> tuple[int, list[float]]:
    """From a row for each candidate: the one to take, and the balanced accuracy of each."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    scores = (are_right @ (1 / (len(sizes) * sizes[labels]))).tolist()
    return int(np.argmax(scores)) if max(scores) > scores[0] + _LEAD else 0, scores


def chosen(plan: Plan, road: Road) -> tuple[Plan, Road]:
    """The road comes with the winner's answers, so that it need not cross-validate again."""
    assert plan.choice is not None and isinstance(road, Refit)
    plan, folds, samples = replace(plan, head_is_open=False), road.folds, road.lesson.samples
    if road.lesson.is_new.sum() < _FEWEST or not road.relearns:
        return plan, road
    asked = folds.asked()
    if not (is_fair := ~samples.is_known_to_adapters[folds.rows[asked]]).any():
        return plan, road
    log.info(f"Choosing the head by cross-validation on {asked.sum():,} images.")
    heads = candidates(plan)
    trials = [Trial(resolving.with_head(plan, head).learner, folds.numbers, asked) for head in heads]
    logits = fitting.out_of_fold(trials, folds.data)
    labels, numbers = folds.data.labels[asked], folds.numbers[asked]
    are_right = np.array([part.argmax(1) == labels for part in logits])
    best, scores = winner(are_right[:, is_fair], labels[is_fair])
    answers = {FOLDS: folds.answers(asked, logits[best])}
    # The score that is reported takes each fold from the head that would have won without it.
    for fold in np.unique(numbers[is_fair]):
        others = is_fair & (numbers != fold)
        if others.any() and (other := winner(are_right[:, others], labels[others])[0]) != best:
            if FAIR not in answers:
                answers[FAIR] = folds.answers(asked, arrays.taken(logits[best], np.arange(len(labels))))
            answers[FAIR].logits[numbers == fold] = logits[other][numbers == fold]
    names = [f"{head['method']} with a weight decay of {head['weight_decay']:g}" for head in heads]
    reason = (
        f"Chose the head {names[best]}. Its cross-validated balanced accuracy is {scores[best]:.1%}, and that of the "
        f"others is {min(rest := np.delete(scores, best)):.1%} to {max(rest):.1%}."
    )
    log.info(reason)
    recipe, reasons = plan.choice.get("recipe", {}), plan.choice.get("reasons", [])  # type: ignore[union-attr]
    head = {"head_settings": recipe.get("head_settings", {}) | heads[best]} if plan.adapters else heads[best]
    record = {"recipe": recipe | head, "reasons": [*reasons, reason], "heads": dict(zip(names, scores, strict=True))}
    plan = replace(resolving.with_head(plan, heads[best]), choice=(plan.choice or {}) | record)
    return plan, replace(road, learner=plan.learner, dealt=folds, answers=answers)
