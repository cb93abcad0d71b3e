"""model.json: all of a model but its tensors and its catalogue."""

from importlib.metadata import version
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, StringConstraints

from tailwise._version import __version__
from tailwise.networks.backbones.origin import Origin
from tailwise.networks.predictor import Calibration
from tailwise.settings import Architecture
from tailwise.store import parts

FORMAT = 3
_Part = Annotated[str, StringConstraints(pattern=parts.NAME)]


class Class(BaseModel):
    name: str
    count: int = Field(ge=0)
    level: int = Field(ge=0, le=30)
    phase: int = Field(ge=1)  # in which it arrived


class Run(BaseModel):
    settings: dict[str, Any]
    data: str | None
    parent: str | None


class SavedSamples(BaseModel):
    table: _Part
    shards: list[_Part] = Field(min_length=1)


class SavedAnswers(BaseModel):
    table: _Part
    logits: _Part
    unknown_labels: dict[str, int]
    already_learnt: int
    is_learnt: bool


class SavedCatalogue(BaseModel):
    samples: dict[str, SavedSamples]
    answers: dict[str, SavedAnswers]
    decisions: _Part
    barred: _Part
    thumbnails: _Part
    specimens: _Part
    texts: _Part | None = None


class Manifest(BaseModel):
    format: int
    id: str | None = None
    versions: dict[str, str]
    architecture: Architecture
    encoder_precision: Literal["float32", "bf16", "int8"] = "float32"
    layers_in_float: tuple[NonNegativeInt, ...] = ()
    phases: int = Field(ge=1)
    rule: str
    calibration: Calibration
    distance_unit: float = Field(1.0, gt=0)
    weights: _Part
    backbone: _Part | None = None
    adapters: _Part | None = None
    catalogue: SavedCatalogue | None  # None in a shared copy
    backbone_config: dict[str, Any] | None = None
    backbone_origin: Origin = Origin()
    run: Run
    classes: list[Class] = Field(min_length=1)


def versions() -> dict[str, str]:
    return {"tailwise": __version__} | {
        name: version(name) for name in ("torch", "numpy", "pillow", "timm", "transformers")
    }
