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


def chosen(plan: Plan, lesson: Lesson) -> Plan:
    assert plan.choice is not None
    plan = replace(plan, head_is_open=False)
    if lesson.is_new.sum() < _FEWEST or not fitting.has_every_class(lesson.catalogue):
        return plan
    heads, dealt, scores = candidates(plan), validating.Folds.of(plan, lesson), []
    with progress.bar("Choosing the head", len(heads)) as advance:
        for head in heads:
            with progress.hushed():
                forecast = validating.cross_validate(resolving.with_head(plan, head), lesson, dealt)
            if not (forecast := forecast and forecast.without_adapted(lesson.catalogue)):
                return plan
            scores.append(forecast.answers.balanced_accuracy)
            advance(1)
    best = int(np.argmax(scores)) if max(scores) > scores[0] + _LEAD else 0
    names = [f"{head['method']} with a weight decay of {head['weight_decay']:g}" for head in heads]
    reason = (
        f"Chose the head {names[best]}. Its cross-validated balanced accuracy is {scores[best]:.1%}, and that of the "
        f"others is {min(others := np.delete(scores, best)):.1%} to {max(others):.1%}."
    )
    log.info(reason)
    recipe, reasons = plan.choice.get("recipe", {}), plan.choice.get("reasons", [])  # type: ignore[union-attr]
    head = {"head_settings": recipe.get("head_settings", {}) | heads[best]} if plan.adapters else heads[best]
    record = {"recipe": recipe | head, "reasons": [*reasons, reason], "heads": dict(zip(names, scores, strict=True))}
    return replace(resolving.with_head(plan, heads[best]), choice=(plan.choice or {}) | record)
