"""For the recipe `auto`: choosing the head by cross-validation."""

from dataclasses import replace
from typing import Any

import numpy as np

from tailwise.common import progress
from tailwise.common.progress import log
from tailwise.training import fitting, resolving, validating
from tailwise.training.lesson import Lesson
from tailwise.training.plan import Plan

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


def chosen(plan: Plan, lesson: Lesson) -> Plan:
    assert plan.choice is not None
    plan = replace(plan, head_is_open=False)
    if lesson.is_new.sum() < _FEWEST or not fitting.has_every_class(lesson.catalogue):
        return plan
    heads, dealt, marks = candidates(plan), validating.Folds.of(plan, lesson), []
    with progress.bar("Choosing the head", len(heads)) as advance:
        for head in heads:
            with progress.hushed():
                forecast = validating.cross_validate(resolving.with_head(plan, head), lesson, dealt)
            if not (forecast := forecast and forecast.without_adapted(lesson.catalogue)):
                return plan
            answers = forecast.answers
            marks.append(answers.logits.argmax(1).numpy() == answers.labels)
            advance(1)
    are_right, labels = np.array(marks), answers.labels
    best, scores = winner(are_right, labels)
    # The score that is reported takes each fold from the head that would have won without it.
    hashes = lesson.catalogue.entries["pixels"][dealt.rows]
    folds = dealt.folds[np.searchsorted(hashes, answers.of.images.entries["pixels"])]
    others = {str(fold): winner(are_right[:, folds != fold], labels[folds != fold])[0] for fold in np.unique(folds)}
    names = [f"{head['method']} with a weight decay of {head['weight_decay']:g}" for head in heads]
    reason = (
        f"Chose the head {names[best]}. Its cross-validated balanced accuracy is {scores[best]:.1%}, and that of the "
        f"others is {min(rest := np.delete(scores, best)):.1%} to {max(rest):.1%}."
    )
    log.info(reason)
    recipe, reasons = plan.choice.get("recipe", {}), plan.choice.get("reasons", [])  # type: ignore[union-attr]
    head = {"head_settings": recipe.get("head_settings", {}) | heads[best]} if plan.adapters else heads[best]
    record = {"recipe": recipe | head, "reasons": [*reasons, reason], "heads": dict(zip(names, scores, strict=True))}
    record["other_heads"] = {fold: heads[number] for fold, number in others.items() if number != best}
    return replace(resolving.with_head(plan, heads[best]), choice=(plan.choice or {}) | record)
