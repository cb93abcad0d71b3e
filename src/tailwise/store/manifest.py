"""model.json: all of a model but its tensors."""

from importlib.metadata import version
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, StringConstraints

from tailwise._version import __version__
from tailwise.networks.backbones.origin import Origin
from tailwise.networks.predictor import Calibration
from tailwise.settings import Architecture

FORMAT = 3
DIGITS = 16
TENSOR_FILE = rf"^(weights|memory|catalogue|backbone|adapters|samples)-[0-9a-f]{{{DIGITS}}}\.safetensors$"
_TensorFile = Annotated[str, StringConstraints(pattern=TENSOR_FILE)]


class Class(BaseModel):
    name: str
    count: int = Field(ge=0)
    level: int = Field(ge=0, le=30)
    phase: int = Field(ge=1)  # in which it arrived


class Run(BaseModel):
    settings: dict[str, Any]
    data: str | None
    parent: str | None


class Manifest(BaseModel):
    format: int
    versions: dict[str, str]
    architecture: Architecture
    encoder_precision: Literal["float32", "bf16", "int8"] = "float32"
    layers_in_float: tuple[NonNegativeInt, ...] = ()
    phases: int = Field(ge=1)
    rule: str
    calibration: Calibration
    weights: _TensorFile
    memory: _TensorFile | None  # None in a shared copy
    catalogue: _TensorFile | None  # None there, and as format 1 is read
    backbone: _TensorFile | None = None
    adapters: _TensorFile | None = None
    samples: _TensorFile | None = None
    backbone_config: dict[str, Any] | None = None
    backbone_origin: Origin = Origin()
    run: Run
    classes: list[Class] = Field(min_length=2)


def versions() -> dict[str, str]:
    return {"tailwise": __version__} | {
        name: version(name) for name in ("torch", "numpy", "pillow", "timm", "transformers")
    }
