"""A study's tables and plots, made from its record and those of its runs."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tailwise.common import files, toml
from tailwise.common.errors import unknown
from tailwise.report import figures
from tailwise.studies.results import measures, plots, tables
from tailwise.studies.results.grid import Grid, Result


def check_outputs(
    tabulated: Sequence[str] | None,
    plotted: Sequence[str] | None,
    published: Iterable[str],
    *,
    singles: bool,
    streams: bool,
) -> tuple[list[str], list[str]]:
    """The names of a study's tables and plots, which have defaults."""
    known = [*(measures.OF_RUNS if singles else ()), *(measures.OF_STREAMS if streams else ())]
    drawn = plots.OF_RUNS if singles else plots.OF_STREAMS

    def checked(kind: str, names: Iterable[str], choices: Sequence[str]) -> list[str]:
        names = list(dict.fromkeys(map(toml.as_key, names)))
        for name in set(names) - set(choices):
            raise unknown(f"{kind} for {'single runs' if singles else 'streams'}:", name, choices)
        return names

    usual = ["accuracy", "balanced_accuracy"] * singles + ["average_accuracy", "final_accuracy", "forgetting"] * streams
    checked("published measure", published, list(known))
    return (
        checked("table", usual if tabulated is None else tabulated, list(known)),
        checked(
            "plot", ["balanced_accuracy" if singles else "phases"] if plotted is None else plotted, [*known, *drawn]
        ),
    )


def _results(grid: Grid) -> list[Result]:
    return [result for measure in grid.record.tables for result in grid.results(measure)]


def results(folder: Path) -> list[dict[str, Any]]:
    return [result._asdict() for result in _results(Grid(folder))]


def _labelled(draw: Callable[[Grid], Figure | None], grid: Grid) -> Figure | None:
    """A plot of short runs says so, since its file may travel alone."""
    figure = draw(grid)
    if figure and grid.record.scale != 1 and grid.record.cells:
        figure.suptitle(f"Schedules scaled by {grid.record.scale:g}. {figure.get_suptitle()}", size=9)
    return figure


def write(folder: Path) -> dict[str, Any]:
    """Write the tables and plots of the study in `folder`, and return its part of the page."""
    grid = Grid(folder)
    made, pictures = tables.of_grid(grid), {}
    texts = {
        "md": tables.as_markdown(grid, made),
        "tex": tables.as_latex(grid, made),
        "csv": tables.as_csv(_results(grid)),
    }
    for suffix, text in texts.items():
        files.write(folder / f"tables.{suffix}", text.encode(errors="backslashreplace"))
    drawers: dict[str, Any] = {
        name: (measure.title, partial(plots.measure, name=name)) for name, measure in measures.MEASURES.items()
    }
    for name, (title, draw) in (drawers | plots.OF_RUNS | plots.OF_STREAMS).items():
        if name in grid.record.plots and (svg := figures.as_svg(partial(_labelled, draw, grid))):
            files.write(folder / f"{name}.svg", svg)
            pictures[title] = figures.url_of(svg)
        else:  # so that none is left from other runs
            (folder / f"{name}.svg").unlink(missing_ok=True)
    return {"name": folder.name, "grid": grid, "tables": made, "pictures": pictures}
