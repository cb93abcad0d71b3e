"""A study's tables, as Markdown, CSV and LaTeX."""

import csv
import io
from collections.abc import Sequence
from typing import NamedTuple

from tailwise.common.escaping import for_latex, for_markdown, for_spreadsheet
from tailwise.studies.results.grid import Grid, Result
from tailwise.studies.results.measures import MEASURES


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    published: list[bool]  # for each column


def of_grid(grid: Grid) -> list[Table]:
    """One for each measure; or one for all of them, if the study has a single column."""
    by_measure = {measure: results for measure in grid.record.tables if (results := grid.results(measure))}
    seeds = grid.record.seeds
    if len({cell.column for cell in grid.cells}) == 1:
        columns = {MEASURES[measure].heading: results for measure, results in by_measure.items()}
        return [_table(grid.cells[0].column, columns, seeds)]
    tables = []
    for measure, results in by_measure.items():
        columns = {}
        for result in results:
            columns.setdefault(result.column, []).append(result)
        tables.append(_table(MEASURES[measure].title, columns, seeds))
    return tables


def _table(title: str, columns: dict[str, list[Result]], seeds: int) -> Table:
    rows = {result.row: [result.row] for results in columns.values() for result in results}
    header, published = [""], [False]
    for name, results in columns.items():
        texts = {name: {result.row: _ours(result, seeds) for result in results}}
        figures = {result.row: _number(result, result.published) for result in results}
        for position, (heading, cells) in enumerate([*texts.items(), ("published", figures)]):
            if not position or any(result.published is not None for result in results):
                header.append(heading)
                published.append(bool(position))
                for row, line in rows.items():
                    line.append(cells.get(row, "–"))
    return Table(title, header, list(rows.values()), published)


def _number(result: Result, value: float | None) -> str:
    measure = MEASURES[result.measure]
    return "–" if value is None else f"{value * measure.factor:z.{measure.decimals}f}"


def _ours(result: Result, seeds: int) -> str:
    spread = "" if result.spread is None else f" ± {_number(result, result.spread)}"
    return _number(result, result.mean) + spread + f" ({result.seeds} of {seeds})" * (0 < result.seeds < seeds)


def notes(grid: Grid) -> list[str]:
    source = [f"Published, and not rerun: {grid.record.source}"] if grid.record.source else []
    return [*grid.warnings(), grid.method(), *source]


def as_markdown(grid: Grid, tables: Sequence[Table]) -> str:
    def line(cells: Sequence[str], italic: Sequence[bool]) -> str:
        texts = (f"*{text}*" if mark else text for text, mark in zip(map(for_markdown, cells), italic, strict=True))
        return f"| {' | '.join(texts)} |"

    parts = [f"# {for_markdown(grid.record.title)}", *map(for_markdown, [grid.record.about, *notes(grid)])]
    for table in tables:
        lines = [line(row, table.published) for row in (table.header, *table.rows)]
        lines.insert(1, "|---|" + "---:|" * (len(table.header) - 1))
        parts += [table.title and f"## {for_markdown(table.title)}", "\n".join(lines)]
    return "\n\n".join(filter(None, parts)) + "\n"


def as_latex(grid: Grid, tables: Sequence[Table]) -> str:
    def line(cells: Sequence[str], italic: Sequence[bool]) -> str:
        pairs = zip(map(for_latex, cells), italic, strict=True)
        return " & ".join(rf"\textit{{{text}}}" if mark else text for text, mark in pairs) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        heading = ": ".join(filter(None, [grid.record.title, table.title]))
        caption = " ".join([heading + "." * (not heading.endswith(("?", "."))), *notes(grid)])
        header, *rows = (line(row, table.published) for row in (table.header, *table.rows))
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{for_latex(caption)}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\toprule", header, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def as_csv(results: Sequence[Result]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(Result._fields)
    writer.writerows(r._replace(row=for_spreadsheet(r.row), column=for_spreadsheet(r.column)) for r in results)
    return text.getvalue()
