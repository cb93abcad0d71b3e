"""A study's record joined with those of its finished runs."""

from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from tailwise.metrics.scores import main_split
from tailwise.report.schema import check
from tailwise.store.records import HISTORY, METRICS, Records, parse
from tailwise.studies.records import RUNS, CellRecord, StudyRecord, is_finished
from tailwise.studies.results import measures
from tailwise.studies.results.measures import Metrics


class Result(NamedTuple):
    """One line of tables.csv."""

    measure: str
    row: str
    column: str
    mean: float | None
    spread: float | None  # the sample standard deviation over seeds
    seeds: int
    published: float | None
    scale: float


class Grid:
    def __init__(self, folder: Path) -> None:
        self.record, self._runs = StudyRecord.read(folder), folder.parent / RUNS
        self._names = dict.fromkeys(name for cell in self.record.cells for name in cell.runs)
        self._metrics = {
            name: check(Records(parse(self._runs / name / METRICS)[0])).metrics
            for name in self._names
            if is_finished(self._runs / name)
        }
        self._cells = {(cell.row, cell.column): cell for cell in self.record.cells}

    @cached_property
    def cells(self) -> list[CellRecord]:
        """Those in the rows and columns where anything is finished."""
        started = [cell for cell in self.record.cells if self.metrics(cell)]
        rows, columns = {cell.row for cell in started}, {cell.column for cell in started}
        return [cell for cell in self.record.cells if cell.row in rows and cell.column in columns]

    def metrics(self, cell: CellRecord) -> list[Metrics]:
        return [self._metrics[name] for name in cell.runs if name in self._metrics]

    def levels(self, cell: CellRecord) -> list[list[int]]:
        """Each epoch's levels, in the first finished run."""
        paths = [self._runs / name / HISTORY for name in cell.runs if name in self._metrics]
        history = parse(paths[0]) if paths and paths[0].exists() else []
        return [epoch["levels"] for epoch in history if epoch["levels"] is not None]

    def results(self, measure: str) -> list[Result]:
        """Without rows that have nothing to show."""
        results = []
        for cell in self.cells:
            values = [value for value in self._by_seed(measure, cell) if value is not None]
            summary = fmean(values) if values else None, stdev(values) if len(values) > 1 else None, len(values)
            published = cell.published.get(measure)
            results.append(Result(measure, cell.row, cell.column, *summary, published, self.record.scale))
        rows = {result.row for result in results if result.seeds}
        return [result for result in results if result.row in rows]

    def _by_seed(self, measure: str, cell: CellRecord) -> list[float | None]:
        def read(of: CellRecord) -> list[float | None]:
            return [measures.read(measure, self._metrics[name]) if name in self._metrics else None for name in of.runs]

        if measure != "gain":
            return read(cell)
        pairs = zip(read(cell), read(self._cells[cell.versus]), strict=True) if cell.versus else ()
        return [own - other for own, other in pairs if own is not None and other is not None]

    def method(self) -> str:
        """How our figures came about."""
        record, finished = self.record, self._metrics.values()
        if not record.cells:
            return f"Data: {record.data}."

        def listed(values: set[object]) -> str:
            return ", ".join(sorted(map(str, values), key=lambda text: (len(text), text)))

        text = f"Data: {record.data}. {len(finished)} of {len(self._names)} runs are finished."
        if finished:
            text += f" Scored on: {listed({m.get('scored_on') or main_split(m) for m in finished})}."
            text += f" Epochs: {listed({m['settings']['epochs'] for m in finished})}."
            text += f" Seeds: {listed({m['settings']['seed'] for m in finished})}"
            text += "; mean ± standard deviation." if record.seeds > 1 else "."
            machines = {f"{m['hardware']['name']} in {m['hardware']['precision']}" for m in finished}
            text += f" Hardware: {listed({*machines})}."
        return text

    def warnings(self) -> list[str]:
        """All that sets these runs apart from the study as it was written."""
        record, warnings = self.record, []
        if record.scale != 1:
            kind = "Short" if record.scale < 1 else "Long"
            warnings.append(f"{kind} runs: every schedule is scaled by {record.scale:g}. Methods may rank otherwise.")
        if record.overrides:
            warnings.append(f"Changed for all runs: {', '.join(map('='.join, record.overrides.items()))}.")
        for cell in record.cells:
            causes = {record.failures.get(name) for name in cell.runs if name not in self._metrics} - {None}
            warnings += [f"Failed: {cell.label}. {cause}" for cause in sorted(map(str, causes))]
        return warnings
