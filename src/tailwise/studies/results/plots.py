"""A study's plots. Each function returns None if the finished runs give it nothing to draw."""

import base64
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from tailwise.augment.operations import OPERATIONS, apply_operation
from tailwise.report.figures import draw_levels, shortened
from tailwise.studies.results.grid import Grid, Result
from tailwise.studies.results.measures import MEASURES, Metrics

_MOST_PANELS = 24
_STRENGTHS = (1, 5, 10)
_BY_SIZE = "class, from the largest to the smallest"
Item = TypeVar("Item")
Curve = tuple[Sequence[float], Sequence[float | None]]


def _grouped(items: Iterable[Item], key: Callable[[Item], str]) -> dict[str, list[Item]]:
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _panels(by_title: Mapping[str, Item], height: float, across: int = 3) -> tuple[Figure, list[tuple[Axes, Item]]]:
    titles = list(by_title)[:_MOST_PANELS]
    lines = -(-len(titles) // across)
    figure = Figure((9.6, height * lines + 0.4), layout="constrained")
    panels = list(figure.subplots(lines, -(-len(titles) // lines), squeeze=False).flat)
    for spare in panels[len(titles) :]:
        spare.remove()
    for panel, title in zip(panels, titles, strict=False):
        panel.set_title(shortened(title, 44), size=9)
    if len(by_title) > len(titles):
        figure.suptitle(f"The first {len(titles)} of {len(by_title)}")
    return figure, [(panel, by_title[title]) for panel, title in zip(panels, titles, strict=False)]


def _legend(figure: Figure, entries: Mapping[str, Any]) -> None:
    if named := {shortened(name, 34): line for name, line in entries.items() if name}:
        figure.legend(list(named.values()), list(named), loc="outside lower center", ncols=min(4, len(named)))


def _look(number: int) -> dict[str, Any]:
    return {"color": f"C{number % 8}", "linestyle": ("-", "--", ":", "-.")[number // 8 % 4], "marker": "o"}


def _shown(results: Sequence[Result], field: str) -> np.ndarray:
    return np.array([getattr(result, field) for result in results], dtype=float) * MEASURES[results[0].measure].factor


def measure(grid: Grid, name: str) -> Figure | None:
    """Lines where the rows or the columns are sweeps, and otherwise a dot for each run."""
    results = grid.results(name)
    if not results:
        return None
    for swept, other in (("row", "column"), ("column", "row")):
        labels, lines = {getattr(r, swept) for r in results}, {getattr(r, other) for r in results}
        if len(labels) > 1 and len(lines) <= 8 and all("=" in label for label in labels):
            return _sweeps(results, swept, other)
    rows = list(_grouped(results, lambda result: result.row))
    figure, panels = _panels(_grouped(results, lambda result: result.column), 0.7 + 0.2 * len(rows), 4)
    entries: dict[str, Any] = {}
    for panel, own in panels:
        places = range(len(rows))
        entries["ours"] = panel.errorbar(_shown(own, "mean"), places, xerr=_shown(own, "spread"), fmt="o")
        if any(result.published is not None for result in own):
            (entries["published"],) = panel.plot(_shown(own, "published"), places, "D", mfc="none")
        panel.set_yticks(places, [shortened(row, 34) for row in rows])
        panel.set_ylim(len(rows) - 0.5, -0.5)
        panel.tick_params(labelleft=panel.get_subplotspec().is_first_col())  # type: ignore[union-attr]
        panel.grid(axis="y", alpha=0.3)
        panel.set(xlabel=MEASURES[name].heading)
    _legend(figure, entries if len(entries) > 1 else {})
    return figure


def _sweeps(results: Sequence[Result], swept: str, other: str) -> Figure:
    figure, panels = _panels(_grouped(results, lambda result: getattr(result, swept).partition("=")[0]), 3)
    entries: dict[str, Any] = {}
    for panel, sweep in panels:
        panel.sharey(panels[0][0])
        for number, (name, own) in enumerate(_grouped(sweep, lambda result: getattr(result, other)).items()):
            places, colour = range(len(own)), f"C{number}"
            entries[name or "ours"] = panel.errorbar(
                places, _shown(own, "mean"), _shown(own, "spread"), fmt="o-", color=colour
            )
            if any(result.published is not None for result in own):
                (line,) = panel.plot(places, _shown(own, "published"), "D:", mfc="none", color=colour)
                entries.setdefault("published", line)
            panel.set_xticks(places, [shortened(getattr(result, swept).partition("=")[2], 12) for result in own])
        panel.set(xlabel=panel.get_title(), title="", ylabel=MEASURES[results[0].measure].heading)
    _legend(
        figure, {} if list(entries) == ["ours"] else dict(sorted(entries.items(), key=lambda e: e[0] == "published"))
    )
    return figure


def _curves(grid: Grid, readers: Mapping[str, Callable[[Metrics], Curve]], across: str, up: str) -> Figure | None:
    """A panel for each column and reader, with a line for each row: the mean over seeds."""
    cells = [cell for cell in grid.cells if grid.metrics(cell)]
    if not cells:
        return None
    rows = {row: number for number, row in enumerate(_grouped(cells, lambda cell: cell.row))}
    by_title = {
        ", ".join(filter(None, [column, name])): (own, read)
        for column, own in _grouped(cells, lambda cell: cell.column).items()
        for name, read in readers.items()
    }
    figure, panels = _panels(by_title, 3.2, 2)
    entries = {}
    for panel, (own, read) in panels:
        for cell in own:
            x, y = np.array([read(metrics) for metrics in grid.metrics(cell)], dtype=float).mean(0)
            if not np.isnan(y).all():
                (entries[cell.row],) = panel.plot(x, y, ms=3 if len(x) < 30 else 1.5, lw=1, **_look(rows[cell.row]))
        panel.set(xlabel=across, ylabel=up)
        if panel is not panels[0][0]:
            panel.sharey(panels[0][0])
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend(figure, entries)
    return figure if entries else None


def _by_size(key: str) -> Callable[[Metrics], Curve]:
    def read(metrics: Metrics) -> Curve:
        classes = sorted(metrics["class_counts"], key=lambda name: -metrics["class_counts"][name])
        return range(1, len(classes) + 1), [metrics.get(key, {}).get(name) for name in classes]

    return read


def weight_norms(grid: Grid) -> Figure | None:
    return _curves(grid, {"": _by_size("weight_norms")}, _BY_SIZE, "L1 norm")


def alignment(grid: Grid) -> Figure | None:
    return _curves(grid, {"": _by_size("feature_alignment")}, _BY_SIZE, "mean cosine")


def phases(grid: Grid) -> Figure | None:
    def read(metrics: Metrics) -> Curve:
        seen = np.cumsum([len(phase["classes"]) for phase in metrics["phases"]]).tolist()
        return seen, [100 * phase["accuracy"] for phase in metrics["phases"]]

    return _curves(grid, {"": read}, "classes so far", "accuracy (%)")


def head_and_tail(grid: Grid) -> Figure | None:
    def of_class(pick: Callable[..., str]) -> Callable[[Metrics], Curve]:
        def read(metrics: Metrics) -> Curve:
            name = pick(metrics["phases"][0]["classes"], key=metrics["class_counts"].get)
            recalls = np.array([phase["class_accuracy"][name] for phase in metrics["phases"]], dtype=float)
            return range(1, len(recalls) + 1), (100 * (recalls[0] - recalls)).tolist()

        return read

    readers = {"the first task's largest class": of_class(max), "its smallest class": of_class(min)}
    return _curves(grid, readers, "phase", "forgotten (points)")


def levels(grid: Grid) -> Figure | None:
    found = {cell.label: (history, grid.metrics(cell)[0]) for cell in grid.cells if (history := grid.levels(cell))}
    if not found:
        return None
    figure, panels = _panels(found, 2.6)
    highest = max(np.max(history) for history, _ in found.values())
    for panel, (history, metrics) in panels:
        image = draw_levels(panel, history, metrics["class_counts"], highest)
    figure.colorbar(image, ax=figure.axes, label="level", ticks=MaxNLocator(integer=True))
    return figure


def operations(grid: Grid) -> Figure:
    pixels = torch.from_numpy(np.array(Image.open(io.BytesIO(base64.b64decode(grid.record.sample)))))
    images = pixels.movedim(-1, 0).expand(len(_STRENGTHS), -1, -1, -1)
    strips = {"the image": images[:1]} | {name: apply_operation(name, images, _STRENGTHS) for name in OPERATIONS}
    figure, panels = _panels(strips, 1.05, 4)
    for panel, strip in panels:
        panel.imshow(torch.cat(list(strip.movedim(1, -1)), 1).numpy(), interpolation="none")
        panel.set_axis_off()
    return figure


OF_RUNS = {
    "levels": ("Each class's level, epoch by epoch (first seed)", levels),
    "weight_norms": ("The weight norm of each class", weight_norms),
    "alignment": ("The feature alignment of each class", alignment),
    "operations": (f"The operations at strengths {', '.join(map(str, _STRENGTHS))}", operations),
}
OF_STREAMS = {
    "phases": ("Accuracy after each phase", phases),
    "head_and_tail": ("How a large and a small class are forgotten", head_and_tail),
}
