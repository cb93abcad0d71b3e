"""What the pages need of saved records. A record that lacks it is damaged, and any other failure is our own fault."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from tailwise.store.records import DOUBTS, HISTORY, METRICS, MISTAKES, Damaged, Records

Shares = dict[str, float | None]


class _Class(BaseModel):
    support: int
    precision: float | None
    recall: float | None


class _Confusion(BaseModel):
    label: str
    predicted: str
    count: int


class _Summary(BaseModel):
    accuracy: float
    balanced_accuracy: float
    groups: Shares


class _Scores(_Summary):
    macro_f1: float
    classes: dict[str, _Class]
    confusions: list[_Confusion] = []


class _Metrics(BaseModel):
    class_counts: dict[str, int] = Field(min_length=1)
    settings: dict[str, Any]
    hardware: dict[str, Any]


class _Name(BaseModel):
    text: str | None
    trust: float
    recall_without: float | None
    recall_with: float | None


class _Run(_Metrics):
    names: dict[str, _Name] = {}
    validation: _Scores | None = None
    test: _Scores | None = None


class _Phase(BaseModel):
    classes: list[str]
    accuracy: float
    class_accuracy: Shares
    task_accuracy: list[float | None]
    groups: Shares


class _Stream(_Metrics):
    phases: list[_Phase] = Field(min_length=1)
    average_accuracy: float
    final_accuracy: float
    forgetting: float | None
    class_forgetting: Shares
    group_forgetting: Shares
    scored_on: str
    protocol: dict[str, Any]


class _Epoch(BaseModel):
    loss: float
    levels: list[int] | None
    validation: _Summary | None = None
    test: _Summary | None = None


class _Mistake(BaseModel):
    image: str
    label: str
    predicted: str
    confidence: float
    thumbnail: str


class _Doubt(BaseModel):
    path: str
    label: str
    suggestion: str
    reason: str
    thumbnail: str


class _Label(_Class):
    training_count: int
    average_precision: float | None
    interval: list[float] | None


class _TagScores(BaseModel):
    mean_average_precision: float | None
    macro_f1: float | None
    images: int
    intervals: dict[str, list[float] | None]
    classes: dict[str, _Label]


class _Tags(_Metrics):
    validation: _TagScores
    test: _TagScores | None = None


def has_several_labels(records: Records) -> bool:
    return "images" in records.metrics


def check(records: Records) -> Records:
    kind = _Stream if "phases" in records.metrics else _Tags if has_several_labels(records) else _Run
    _check(kind, [records.metrics], METRICS)
    _check(_Epoch, records.history, HISTORY)
    _check(_Mistake, records.mistakes, MISTAKES)
    _check(_Doubt, records.doubts, DOUBTS)
    return records


def _check(kind: type[BaseModel], objects: Sequence[dict[str, Any]], file: str) -> None:
    try:
        for values in objects:
            kind.model_validate(values)
    except ValidationError as error:
        raise Damaged(f"{file} has no valid {'.'.join(map(str, error.errors()[0]['loc']))!r}") from error
