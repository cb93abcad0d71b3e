"""Scores as tables for a person to read. Class names are printed as text, never as markup."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from tailwise.common.errors import some
from tailwise.common.escaping import for_terminal
from tailwise.common.progress import is_silent, log

if TYPE_CHECKING:
    from tailwise.cli.tour import Tour
    from tailwise.trust.doubts import Doubt

_GROUPS = {"many": "over 100 training images", "medium": "20 to 100", "few": "under 20"}
_HEADLINES = ("accuracy", "balanced_accuracy")
_WEAKEST = 10


def say(content: object = "") -> None:
    console = Console(markup=False, highlight=False, emoji=False, quiet=is_silent())
    if isinstance(content, str):
        console.print(for_terminal(content), soft_wrap=True)
    else:
        console.print(content)


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def table(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> None:
    drawn = Table(box=box.SIMPLE_HEAD)
    for column, title in enumerate(header):
        drawn.add_column(title, justify="right" if column else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*(for_terminal(str(cell)) if isinstance(cell, str | int) else _percent(cell) for cell in row))
    say(drawn)


def scores(title: str, about: Mapping[str, Any]) -> None:
    (_of_tags if "mean_average_precision" in about else _of_classes)(title, about)
    if unscored := [name for name, row in about["classes"].items() if not row["support"]]:
        say(f"Classes with no image to score: {some(unscored, 10)}.")
    if about.get("turned_away"):
        say(f"predict answers 'unknown' for {about['turned_away']:.1%} of these images, which count as missed.")
    if about.get("scored_learnt_images"):
        say("The model has learnt some or all of these images, which flatters the scores.")
    elif about.get("already_learnt"):
        say(f"Left out, because the model has learnt them: {about['already_learnt']:,} images.")


def _of_tags(title: str, about: Mapping[str, Any]) -> None:
    names = {"mean_average_precision": "mean average precision", "macro_f1": "macro F1", "accuracy": "all labels right"}
    ranges = {key: " to ".join(map(_percent, about["intervals"].get(key) or ())) for key in names}
    table([title, "", "95% interval"], [(name, about[key], ranges[key]) for key, name in names.items()])
    scored = sorted(
        (entry for entry in about["classes"].items() if entry[1]["support"]), key=lambda e: e[1]["average_precision"]
    )
    keys = "training_count", "support", "average_precision", "precision", "recall"
    table(
        ["Weakest labels" if scored[_WEAKEST:] else "Label", "trained on", "scored", "average precision", *keys[3:]],
        [(name, *(row[key] for key in keys)) for name, row in scored[:_WEAKEST]],
    )


def _of_classes(title: str, about: Mapping[str, Any]) -> None:
    rows = [(name.replace("_", " "), about[name]) for name in _HEADLINES]
    rows.append(("macro F1", about["macro_f1"]))
    rows += [(f"{group} ({meaning})", about["groups"][group]) for group, meaning in _GROUPS.items()]
    ranges = [" to ".join(map(_percent, about.get("intervals", {}).get(name, ()))) for name in _HEADLINES]
    table(
        [title, "", "range for a test" if "forecasts" in about else "95% interval"],
        [(*row, text) for row, text in zip_longest(rows, ranges, fillvalue="")],
    )
    scored = [(name, row) for name, row in about["classes"].items() if row["support"]]
    weakest = sorted(scored, key=lambda entry: entry[1]["recall"])[:_WEAKEST]
    keys = ["training_count", "support", "precision", "recall", *["turned_away"] * bool(about.get("turned_away"))]
    table(
        [
            "Weakest classes" if len(weakest) < len(scored) else "Class",
            "trained on",
            "scored",
            "precision",
            "recall",
            *["unknown"] * bool(about.get("turned_away")),
        ],
        [(name, *(row.get(key) for key in keys)) for name, row in weakest],
    )


def run(metrics: Mapping[str, Any], first: str = "test") -> None:
    from tailwise.metrics.scores import forecast

    split = next((split for split in (first, "validation") if split in metrics), None)
    if split is None:
        say("Nothing was scored. To see how good a model is, pass --test or --validation.")
        return
    scores(f"{split.capitalize()} scores, last epoch", metrics[split])
    if split == "test" and "validation" in metrics:
        say(forecast(metrics["validation"]))
    elif "refit" in metrics:
        if "forecasts" in metrics[split]:
            say(forecast(metrics[split]))
        say(metrics["refit"]["note"])
    if not metrics["settings"]["frozen"] and (best := metrics.get("best_test_epoch")):
        say(f"Best test epoch, as the papers report (optimistic): {best['accuracy']:.1%} in epoch {best['epoch']}.")
    if change := metrics.get("extension"):
        rows = [(f"{age} classes", change["before"][age], change["after"][age]) for age in ("old", "new")]
        table(["Accuracy", "before", "after"], rows)
        if change.get("old_scored_on") == "exemplars":
            say("The old classes are scored on exemplars that it has learnt, so it may have forgotten more.")
        if change.get("old_scored_on") in (None, "exemplars"):
            say("To see what the model has forgotten, pass --test with images of the old classes.")
    if points := metrics.get("operating_points"):
        table(
            ["Operating point", "wanted recall", "recall before", "after", "precision before", "after"],
            [
                (
                    name,
                    point["target"],
                    *(point[when][key] for key in ("recall", "precision") for when in ("before", "after")),
                )
                for name, point in points.items()
            ],
        )


def review(doubts: Sequence["Doubt"]) -> None:
    counts = Counter(doubt.reason for doubt in doubts)
    log.info(f"To look at: {', '.join(f'{count:,} × {reason}' for reason, count in counts.items()) or 'nothing'}.")


def counts(found: Mapping[str, Any]) -> None:
    rows = [
        (name, round(one["count"]), "{:,} to {:,}".format(*one["interval"]), one["share"], one["labelled"])
        for name, one in sorted(found["classes"].items(), key=lambda entry: -entry[1]["count"])
    ]
    table(["Class", "count", "90% interval", "share", "labelled by predict"], rows)
    say(f"Of {found['images']:,} images, {found['unknown']:,} are unknown, and count towards no class.")


def cache(about: Mapping[str, Any]) -> None:
    sizes = {**about["bytes"], "all": sum(about["bytes"].values())}
    say(f"The cache is in {about['folder']}.")
    table(["Kind", "MB"], [(kind, f"{size / 1e6:,.1f}") for kind, size in sizes.items()])


def stream(metrics: Mapping[str, Any]) -> None:
    table(
        ["Phase", "classes", "accuracy", "first task", "newest task"],
        [
            (
                number,
                len(phase["class_accuracy"]),
                phase["accuracy"],
                *(phase["task_accuracy"][i] for i in (0, -1)),
            )
            for number, phase in enumerate(metrics["phases"], 1)
        ],
    )
    rows = [(name.replace("_", " "), metrics[name]) for name in ("average_accuracy", "final_accuracy", "forgetting")]
    rows += [(f"  {group} ({meaning})", metrics["group_forgetting"][group]) for group, meaning in _GROUPS.items()]
    table([f"{metrics['scored_on'].capitalize()} scores", ""], rows)


def inspection(findings: Mapping[str, Any]) -> None:
    splits = findings["splits"].values()
    counts = Counter[str]()
    for split in splits:
        counts.update(split["classes"])
    rows: list[Any] = [(name, *(split["classes"].get(name, 0) for split in splits)) for name, _ in counts.most_common()]
    if len(rows) > 4 * _WEAKEST:
        rows[2 * _WEAKEST : -2 * _WEAKEST] = [(f"... {len(rows) - 4 * _WEAKEST:,} more",)]
    rows += [(), ("all", *(split["images"] for split in splits))]
    rows.append(("largest ÷ smallest", *(f"{split['imbalance'] or 1:.1f}" for split in splits)))
    table([f"{len(counts):,} classes", *findings["splits"]], rows)
    lists = {
        "Missing files": findings["missing"],
        "Unreadable files": [f"{file['path']}: {file['error']}" for file in findings["unreadable"]],
        "Images without a label": findings["unlisted"],
        "Other files that are not used": sorted(set(findings["unused"]) - set(findings["unlisted"])),
    }
    for key in ("duplicates_across_splits", "duplicates_within_splits", "conflicting_labels"):
        lists[key.replace("_", " ").capitalize()] = [
            " = ".join(f"{copy['path']} ({copy['split']}, {copy['label']})" for copy in group[:3])
            for group in findings[key]
        ]
    for title, lines in lists.items():
        say(f"{title}: {len(lines):,}")
        for line in lines[:5] + ["... --json lists all."] * (len(lines) > 5):
            say(f"  {line}")


def choices(by_kind: Mapping[str, Sequence[str]], summaries: Mapping[str, tuple[str, bool]]) -> None:
    say("methods (* has matched a published figure at full length):")
    for name, (summary, is_reproduced) in summaries.items():
        say(f"  {name + '*' * is_reproduced:23}{summary}")
    for kind, names in by_kind.items():
        if kind not in ("methods", "reproduced") and names:
            say(f"{kind}: {', '.join(names)}")


def planned(runs: Sequence[Mapping[str, Any]]) -> None:
    def duration(seconds: float) -> str:
        return str(timedelta(seconds=math.ceil(seconds)))

    rows = [
        (run["name"], run["folder"].name, duration(run["seconds"]) if run["seconds"] else "finished") for run in runs
    ]
    table(["Run", "folder", "estimate"], rows)
    left = [run["seconds"] for run in runs if run["seconds"]]
    say(f"{len(left)} of {len(runs)} runs are left: very roughly {duration(sum(left))} on one such device.")


def markdown(path: Path) -> None:
    for line in path.read_text(encoding="utf-8").split("\n"):
        say(line)


def tour(result: "Tour") -> None:
    counts = next(iter(result.trained.values())).counts
    say(f"1. Train on a long tail of digits. Images of 0 to 7: {', '.join(map(str, counts.values()))}.")
    tests = {name: model.metrics["test"] for name, model in result.trained.items()}
    table(
        ["Test accuracy", "all classes", "rare classes (under 20 images)"],
        [(name, test["accuracy"], test["groups"]["few"]) for name, test in tests.items()],
    )
    say("2. Add the digits 8 and 9 to the second model.")
    changes = {name: model.metrics["extension"] for name, model in result.extended.items()}
    moments = {"before": next(iter(changes.values()))["before"]} | {name: c["after"] for name, c in changes.items()}
    table(
        ["Test accuracy", "old classes", "new classes"],
        [(name, m["old"], m["new"]) for name, m in moments.items()],
    )
    say("3. Predict with the extended model.")
    table(
        ["Image", "label", "confidence"],
        [("/".join(Path(str(p.path)).parts[-3:]), str(p.label), p.confidence) for p in result.predictions],
    )
