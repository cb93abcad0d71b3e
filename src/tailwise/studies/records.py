"""A study's record: which run fills which cell of its tables. The scores stay in the runs' own records."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from tailwise.common.errors import TailwiseError
from tailwise.store.folder import CHECKPOINT
from tailwise.store.records import METRICS, Damaged, parse

STUDY, RUNS = "study.json", "runs"
FORMAT = 1


def label(row: str, column: str) -> str:
    return ", ".join(filter(None, [row, column])) or "the run"


class CellRecord(BaseModel):
    row: str
    column: str
    runs: list[str]  # folders in RUNS, one for each seed
    versus: tuple[str, str] | None = None  # the row and column that its gain is measured from
    published: dict[str, float] = {}  # by measure, as fractions

    @property
    def label(self) -> str:
        return label(self.row, self.column)


class StudyRecord(BaseModel):
    format: int = FORMAT
    title: str
    about: str = ""
    data: str
    seeds: int
    scale: float
    overrides: dict[str, str] = {}
    tables: list[str]
    plots: list[str]
    source: str = ""  # of the published figures
    cells: list[CellRecord]
    failures: dict[str, str] = {}  # by run
    sample: str = ""  # a PNG in base64, for the gallery of operations

    @classmethod
    def read(cls, folder: Path) -> Self:
        (values,) = parse(folder / STUDY)
        if isinstance(values.get("format"), int) and values["format"] > FORMAT:
            raise TailwiseError(f"The study in {folder} has the newer format {values['format']}. Upgrade tailwise.")
        try:
            return cls(**values)
        except ValidationError as error:
            raise Damaged(f"{STUDY} has no valid {error.errors()[0]['loc'][0]}") from None


def folders(root: Path) -> list[Path]:
    return sorted(path.parent for path in root.glob(f"*/{STUDY}"))


def is_finished(run: Path) -> bool:
    return (run / METRICS).exists() and not (run / CHECKPOINT).exists()
