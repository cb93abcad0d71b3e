"""Accuracy and forgetting over the phases of a stream."""

from collections.abc import Sequence
from typing import Any

from tailwise.metrics.scores import GROUPS, Scores, accuracy_on, group_of, mean


def _drop(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None else before - after


def summarise(tasks: Sequence[Sequence[str]], scores: Sequence[Scores]) -> dict[str, Any]:
    """`scores[t]` are those after phase t, on all the classes of `tasks[: t + 1]`."""
    matrix = [[accuracy_on(after, task) for task in tasks[: phase + 1]] for phase, after in enumerate(scores)]
    final = scores[-1]["classes"]
    earlier = range(len(scores) - 1)
    by_class = {
        name: _drop(scores[task]["classes"][name]["recall"], final[name]["recall"])
        for task in earlier
        for name in tasks[task]
    }
    return {
        "average_accuracy": mean(after["accuracy"] for after in scores),
        "final_accuracy": scores[-1]["accuracy"],
        "forgetting": mean(_drop(matrix[task][task], matrix[-1][task]) for task in earlier),
        "group_forgetting": {
            group: mean(
                lost for name, lost in by_class.items() if group_of(final[name]["training_count"] or 0) == group
            )
            for group in GROUPS
        },
        "class_forgetting": by_class,
        "phases": [
            {
                "classes": list(task),
                "accuracy": after["accuracy"],
                "balanced_accuracy": after["balanced_accuracy"],
                "groups": after["groups"],
                "task_accuracy": row,
                "class_accuracy": {name: about["recall"] for name, about in after["classes"].items()},
            }
            for task, after, row in zip(tasks, scores, matrix, strict=True)
        ],
    }
