"""The report's figures, each as a data URL. Text stays text in the SVG, so a browser draws any script."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from tailwise.common.borrowing import borrowed, without_warnings
from tailwise.metrics.scores import GROUPS

MOST_NAMES = 30  # an axis with more classes is labelled by rank
GREY = "#b9c0c9"
_COLOURS = ["#2563a8", "#d9730d", "#2e8b57", "#8a5cb8", "#c23b3b", "#17a2b8", "#8c6d31", "#555555"]
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tailwise",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "legend.frameon": False,
}
Arguments = ParamSpec("Arguments")
Rows = Sequence[Mapping[str, Any]]


@borrowed
def _styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE):
        yield


def as_svg(draw: Callable[[], Figure | None]) -> bytes:
    """Empty if there is nothing to draw."""
    file = io.BytesIO()
    with _styled(), without_warnings():  # of glyphs that its fonts lack
        if figure := draw():
            figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def url_of(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def as_url(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    @wraps(draw)
    def drawn(*arguments: Arguments.args, **named: Arguments.kwargs) -> str:
        return url_of(as_svg(lambda: draw(*arguments, **named)))

    return drawn


def panels(count: int, height: float = 3) -> tuple[Figure, list[Axes]]:
    figure = Figure((9.6, height), layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for panel in axes:
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure, axes


def _in_percent(axes: Axes, label: str) -> None:
    axes.set(ylabel=label, ylim=(-0.02, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def shortened(name: str, most: int = 24) -> str:
    name = "".join(letter if letter.isprintable() else "?" for letter in name)
    return name if len(name) <= most else name[: most - 1] + "…"


@as_url
def recall_by_size(rows: Rows) -> Figure:
    figure, (sizes, recall) = panels(2)
    ranks, label = np.arange(1, len(rows) + 1), "class, from the largest to the smallest"
    sizes.fill_between(ranks, [row["count"] for row in rows], 0.8, step="mid", color=GREY)
    sizes.set(yscale="log", xlabel=label, ylabel="training images", ylim=(0.8, None))
    sizes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    sizes.minorticks_off()
    recall.plot(ranks, np.array([row["recall"] for row in rows], dtype=float), ".", alpha=0.6)
    recall.set(xlabel=label)
    recall.sharex(sizes)
    _in_percent(recall, "recall")
    # The weakest classes are named, as many as have room. The table below the figure has all.
    placed: list[tuple[float, float]] = []
    scored = ((row["recall"], rank, row["name"]) for rank, row in enumerate(rows, 1) if row["recall"] is not None)
    for value, rank, name in sorted(scored)[:60]:
        across = rank / len(rows)
        if len(placed) < 14 and all(abs(across - x) > 0.36 or abs(value - y) > 0.055 for x, y in placed):
            placed.append((across, value))
            side, offset = ("right", -4) if across > 0.7 else ("left", 4)
            recall.annotate(
                shortened(name, 16),
                (rank, value),
                (offset, 0),
                textcoords="offset points",
                ha=side,
                va="center",
                size=7,
            )
    return figure


@as_url
def trust(curves: Mapping[str, Any]) -> Figure:
    figure = Figure((9.6, 3.6))  # fixed margins, since every change to a model draws this, and a layout takes long
    margins = {"left": 0.065, "right": 0.985, "top": 0.925, "bottom": 0.21, "wspace": 0.17}
    rare, reliability = figure.subplots(1, 2, sharex=True, sharey=True, gridspec_kw=margins)
    lines = [
        rare.step([0, *curve["recall"]], [curve["precision"][0], *curve["precision"]], where="pre")[0]
        for curve in curves["precision_recall"].values()
    ]
    figure.legend(lines, map(shortened, curves["precision_recall"]), loc="lower left", ncols=6, fontsize=8)
    rare.set(title="The rarest classes", xlabel="recall", xlim=(-0.02, 1.02))
    rare.xaxis.set_major_formatter(PercentFormatter(1))
    _in_percent(rare, "precision")
    confidence, accuracy, images = (
        [row[key] for row in curves["reliability"]] for key in ("confidence", "accuracy", "images")
    )
    reliability.plot([0, 1], [0, 1], color=GREY, linewidth=1, zorder=0)
    reliability.scatter(confidence, accuracy, 12 + 150 * np.sqrt(np.array(images) / sum(images)), clip_on=False)
    reliability.set(title="Can the confidence be believed?", xlabel="confidence", ylabel="share that is right")
    reliability.tick_params(labelleft=True)
    return figure


@as_url
def learning_curves(history: Rows) -> Figure:
    splits = [split for split in ("validation", "test") if any(split in record for record in history)]
    figure, axes = panels(1 + bool(splits), 2.6)
    figure.set_layout_engine(None)
    figure.subplots_adjust(left=0.075, right=0.985, top=0.96, bottom=0.17, wspace=0.19)
    style = ".-" if len(history) < 30 else "-"
    axes[0].plot(range(1, len(history) + 1), [record["loss"] for record in history], style)
    axes[0].set(xlabel="epoch", ylabel="training loss")
    for split in splits:
        points = [
            (epoch, record[split]["balanced_accuracy"]) for epoch, record in enumerate(history, 1) if split in record
        ]
        axes[1].plot(*zip(*points, strict=True), style, label=split)
        axes[1].set(xlabel="epoch")
        axes[1].legend()
        _in_percent(axes[1], "balanced accuracy")
    if splits:
        axes[1].sharex(axes[0])
    return figure


def draw_levels(axes: Axes, by_epoch: Sequence[Sequence[int]], counts: Mapping[str, int], highest: int) -> AxesImage:
    order = np.argsort([-count for count in counts.values()], kind="stable")
    extent = 0.5, len(by_epoch) + 0.5, len(order) + 0.5, 0.5
    axes.set(xlabel="epoch", ylabel="class, the largest first")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    levels = np.array(by_epoch).T[order]
    return axes.imshow(levels, aspect="auto", interpolation="nearest", vmin=0, vmax=max(10, highest), extent=extent)


@as_url
def level_map(history: Rows, counts: Mapping[str, int]) -> Figure:
    levels = [record["levels"] for record in history if record["levels"] is not None]
    figure, (axes,) = panels(1, min(4.5, 1.4 + 0.14 * len(counts)))
    figure.colorbar(draw_levels(axes, levels, counts, np.max(levels)), label="level")
    if len(counts) <= MOST_NAMES:
        names = sorted(counts, key=lambda name: -counts[name])
        axes.set_yticks(range(1, len(names) + 1), list(map(shortened, names)))
    return figure


@as_url
def phases(records: Rows) -> Figure:
    figure, (curve, matrix) = panels(2, 3.4)
    numbers = range(1, len(records) + 1)
    curve.plot(numbers, [phase["accuracy"] for phase in records], "o-", label="all classes so far")
    for group in GROUPS:
        if any(phase["groups"][group] is not None for phase in records):
            curve.plot(
                numbers, np.array([phase["groups"][group] for phase in records], dtype=float), ".--", label=group
            )
    curve.set(xlabel="phase")
    curve.legend()
    _in_percent(curve, "accuracy")
    rows = [
        phase["task_accuracy"] + [None] * (len(records) - number)
        for number, phase in zip(numbers, records, strict=True)
    ]
    edge = len(records) + 0.5
    image = matrix.imshow(
        np.array(rows, dtype=float),
        vmin=0,
        vmax=1,
        aspect="auto",
        interpolation="nearest",
        extent=(0.5, edge, edge, 0.5),
    )
    matrix.set(xlabel="task", ylabel="after phase")
    matrix.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(image, label="accuracy", format=PercentFormatter(1))
    return figure
