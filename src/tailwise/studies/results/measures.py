"""What a study can tabulate, and how each is read from a run's metrics.json."""

from collections.abc import Callable, Mapping
from statistics import pstdev
from typing import Any, NamedTuple

from tailwise.metrics.scores import main_split, mean

Metrics = Mapping[str, Any]


class Measure(NamedTuple):
    heading: str
    title: str
    read: Callable[[Metrics], float | None]
    factor: float = 100  # for showing it
    decimals: int = 2


def _scores(metrics: Metrics) -> Any:
    return metrics[main_split(metrics) or "test"]


def _spread(metrics: Metrics) -> float | None:
    return pstdev(metrics["weight_norms"].values()) if "weight_norms" in metrics else None


def _headline(metrics: Metrics) -> float:
    return metrics["average_accuracy"] if "phases" in metrics else _scores(metrics)["accuracy"]


_OF_BOTH = {
    "gain": Measure("gain", "Gain in accuracy (points)", _headline),  # less that of its `versus`
    "seconds": Measure(
        "seconds", "Seconds of training", lambda m: sum(phase["epoch_seconds"] for phase in m.get("phases", [m])), 1, 0
    ),
    "storage": Measure("MB stored", "Megabytes of network and memory", lambda m: sum(m["stored_bytes"].values()), 1e-6),
}
OF_RUNS = {
    "accuracy": Measure("accuracy", "Accuracy after the last epoch (%)", lambda m: _scores(m)["accuracy"]),
    "balanced_accuracy": Measure(
        "balanced accuracy", "Balanced accuracy (%)", lambda m: _scores(m)["balanced_accuracy"]
    ),
    "best_epoch": Measure(
        "best test epoch",
        "Accuracy at the best test epoch, which is optimistic (%)",
        lambda m: m.get("best_test_epoch", {}).get("accuracy"),
    ),
    "many": Measure("many", "Classes of over 100 images (%)", lambda m: _scores(m)["groups"]["many"]),
    "medium": Measure("medium", "Classes of 20 to 100 images (%)", lambda m: _scores(m)["groups"]["medium"]),
    "few": Measure("few", "Classes of under 20 images (%)", lambda m: _scores(m)["groups"]["few"]),
    "weight_norm_spread": Measure(
        "weight-norm spread", "Standard deviation of the classes' L1 weight norms", _spread, 1, 3
    ),
    "feature_alignment": Measure(
        "feature alignment",
        "Mean cosine between features of one class",
        lambda m: mean(m.get("feature_alignment", {}).values()),
        1,
        3,
    ),
    **_OF_BOTH,
}
OF_STREAMS = {
    "average_accuracy": Measure(
        "average accuracy", "Average accuracy over the phases (%)", lambda m: m["average_accuracy"]
    ),
    "final_accuracy": Measure("final accuracy", "Accuracy after the last phase (%)", lambda m: m["final_accuracy"]),
    "first_task": Measure(
        "first task at the end",
        "The first task after the last phase (%)",
        lambda m: m["phases"][-1]["task_accuracy"][0],
    ),
    "forgetting": Measure("forgetting", "Forgetting (points)", lambda m: m["forgetting"]),
    "head_forgetting": Measure(
        "head forgetting", "Forgetting, over 100 images (points)", lambda m: m["group_forgetting"]["many"]
    ),
    "tail_forgetting": Measure(
        "tail forgetting", "Forgetting, under 20 images (points)", lambda m: m["group_forgetting"]["few"]
    ),
    **_OF_BOTH,
}
MEASURES = OF_RUNS | OF_STREAMS


def read(name: str, metrics: Metrics) -> float | None:
    """None if the measure is for the other kind of run."""
    own = OF_STREAMS if "phases" in metrics else OF_RUNS
    return own[name].read(metrics) if name in own else None
