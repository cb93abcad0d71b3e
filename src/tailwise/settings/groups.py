"""Every setting of a run, with its type, range and default, in groups. A function takes the group that it needs.

A method's own settings live beside it.
"""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from tailwise.settings.options import Options

OWN_BACKBONES = ("resnet32", "resnet32-conv")

Fraction = Annotated[float, Field(ge=0, le=1)]
Level = Annotated[int, Field(ge=0, le=30)]
Positive = Annotated[float, Field(gt=0)]
Augmentation = Literal[
    "none",
    "curriculum",
    "randaugment",
    "randaugment-torchvision",
    "autoaugment-cifar10",
    "autoaugment-imagenet",
    "autoaugment-svhn",
    "fast-autoaugment-cifar10",
    "fast-autoaugment-imagenet",
    "fast-autoaugment-svhn",
    "dada-cifar10",
    "dada-cifar100",
    "dada-imagenet",
    "dada-svhn",
]


class Framing(Options):
    """How a picture of any shape and depth becomes an 8-bit square."""

    image_size: int = Field(32, ge=8, le=2048)
    no_crop: bool = False
    crop_fraction: float = Field(1, gt=0, le=1)
    interpolation: Literal["bicubic", "bilinear", "nearest", "lanczos"] = "bicubic"
    # The values that are black and white in an image of over 8 bits. "auto" lasts until training meets such images.
    pixel_range: tuple[float, float] | Literal["auto", "full"] = "auto"
    unit_floats: bool = True  # whether floats from 0 to 1 are ordinary pictures, whatever the range
    channels: tuple[PositiveInt, ...] = Field((), max_length=3)  # the bands that are red, green and blue, from 1

    def of_pixels(self) -> Self:
        """For pixels that it has framed already."""
        return self.model_copy(update={"no_crop": True, "channels": ()})

    @field_validator("pixel_range", mode="before")
    @classmethod
    def _range_as_typed(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return value.strip("[]() ").split(",") if "," in value else value.strip().lower()

    @field_validator("pixel_range")
    @classmethod
    def _range_ascends(cls, value: Any) -> Any:
        if isinstance(value, tuple) and value[0] >= value[1]:
            raise ValueError("the first value must be below the second")
        return value


class Backbone(Framing):
    """The backbone and its preprocessing."""

    backbone: str = Field("resnet32", min_length=1)
    frozen: bool = False
    adapter_width: int = Field(0, ge=0, le=1024)  # 0 for no adapters
    adapter_blocks: int | None = Field(None, ge=1)  # how many of the last blocks have one, if not all
    bgr: bool = False  # whether the backbone takes blue first; `mean` and `std` are in its order
    mean: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (0.4914, 0.4822, 0.4465)
    std: tuple[Positive, Positive, Positive] = (0.2023, 0.1994, 0.2010)

    @field_validator("backbone", mode="before")
    @classmethod
    def _backbone_as_text(cls, name: Any) -> Any:
        if not isinstance(name, str | os.PathLike):
            return name
        if isinstance(name, os.PathLike) and not Path(name).expanduser().exists():
            return str(Path(name).expanduser().absolute())  # so that it is not looked for on the hub
        own = str(name).lower().replace("_", "-")
        return own if own in OWN_BACKBONES else str(name)


class Layers(Options):
    """What a method makes of the network."""

    # How it changes the backbone: no last ReLU, none between blocks, experts, or two last BatchNorms.
    variant: Literal["plain", "signed", "unrectified", "experts", "wide-experts", "branches"] = "plain"
    head: Literal["linear", "cosine", "projected", "scaled-cosine", "proxies", "experts", "branches"] = "linear"


class Architecture(Layers, Backbone):
    """The network and its preprocessing. These stay as they are when a model is extended."""


class Reading(Options):
    """How to read the data, and which labels to leave out. A column is a name, or a position counted from 1."""

    path_column: str | tuple[str, ...] | None = None  # several are joined, as folders and then the file
    label_column: str | None = None  # or several of yes and no, with commas between them
    label_separator: str | None = Field(None, min_length=1)  # between an image's labels, or "none"
    several_labels: bool = False  # whether an image may have any number of labels, even if the data does not show it
    whole_images: bool = False  # in place of their boxes
    exclude: tuple[str, ...] = ()  # patterns of files or folders
    group_pattern: str | None = None  # a regular expression that finds the group in an image's name
    split_column: str | None = None  # or "none", to ignore every mark of a split
    group_column: str | None = None
    label_depth: int | None = Field(None, ge=1)
    images: Path | None = Field(None, exclude=True)  # a model names no folder of the machine that trained it
    ignore_labels: tuple[str, ...] = ()
    exact_labels: bool = False
    strict: bool = False
    skip_unreadable: bool = False  # however many they are

    @field_validator("path_column")
    @classmethod
    def _one_as_text(cls, columns: Any) -> Any:
        return (columns[0] if columns else None) if isinstance(columns, tuple) and len(columns) < 2 else columns

    @field_validator("group_pattern")
    @classmethod
    def _is_pattern(cls, pattern: str | None) -> str | None:
        try:
            return pattern and re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"it is no regular expression ({error})") from None

    @field_validator("label_separator")
    @classmethod
    def _separator_as_typed(cls, text: str | None) -> str | None:
        return text and {"none": "none", "space": " "}.get(text.lower(), text)

    @field_validator("group_column", "group_pattern")
    @classmethod
    def _none_as_typed(cls, column: str | None) -> str | None:
        return None if str(column).lower() == "none" else column

    @property
    def path_columns(self) -> tuple[str, ...]:
        return (self.path_column,) if isinstance(self.path_column, str) else self.path_column or ()

    def ungrouped(self) -> Self:
        return self.model_copy(update={"group_column": None, "group_pattern": None})

    @property
    def ignores_splits(self) -> bool:
        return (self.split_column or "").lower() == "none"

    @property
    def names_split_column(self) -> bool:
        return bool(self.split_column) and not self.ignores_splits


class Runtime(Options):
    """Where and how the work is done. These may change when a run is resumed."""

    device: str = "auto"
    precision: Literal["auto", "float32", "bf16", "int8"] = "auto"
    kernels: bool = True  # whether ResNet-32 may train on our own CPU kernels
    compile: bool = False
    cuda_graphs: bool = False
    tensorboard: bool = False


class Cutting(Options):
    """Which of the data's images a run takes."""

    imbalance: float | None = Field(None, ge=1)
    classes: int | None = Field(None, ge=1)
    reserve: int = Field(0, ge=0)
    keep_copies: bool = False  # learn and score every image as it comes, as a benchmark's protocol demands


class Validating(Options):
    """How the score for new images is forecast."""

    validation: float = Field(0, ge=0, lt=1)
    refit: bool = False
    always_answer: bool = False  # whether the model goes without a rule for unknown images, as in a benchmark
    seed: int = Field(0, ge=0, lt=2**63)


class Schedule(Options):
    """The optimiser, and its learning rate in each epoch."""

    epochs: int = Field(200, ge=1, le=100_000)
    batch_size: int = Field(128, ge=2, le=1_000_000)
    optimiser: str = "sgd"  # any class of torch.optim
    optimiser_options: dict[str, Any] = Field(default_factory=dict)  # further arguments for it
    learning_rate: Positive = 0.1
    momentum: float = Field(0.9, ge=0, lt=1)
    nesterov: bool = False
    weight_decay: float = Field(2e-4, ge=0)
    warmup_epochs: int = Field(5, ge=0)
    schedule: Literal["steps", "cosine", "one-cycle"] = "steps"
    milestones: tuple[Fraction, ...] = (0.8, 0.9)
    rate_drop: Fraction = 0.01
    evaluate_every: int = Field(1, ge=0)


class Varying(Options):
    """How a training image is varied."""

    crop: Literal["pad", "resized", "original", "none"] = "pad"
    crop_padding: Fraction = 0.125
    crop_area: float = Field(0.08, gt=0, le=1)
    shift: float = Field(0, ge=0, le=0.5)
    quarter_turns: bool = False
    cutout: bool = False
    cutout_size: Fraction = 0.5
    mix: Literal["none", "cmo", "remix", "mixup"] = "none"
    colour_jitter: Fraction = 0
    augment: Augmentation = "none"
    skip_operations: tuple[str, ...] = ()


class Augmenting(Varying, Framing):
    """The same, with the frame that the image must fill."""


class Levelling(Options):
    """The curriculum."""

    curriculum: Literal["per-class", "shared", "fixed"] = "per-class"
    levels: Level | dict[str, Level] | None = None
    augment_probability: Fraction = 0.5
    probe_threshold: Fraction = 0.6
    probe_size: int = Field(10, ge=1, le=10_000)
    max_level: Level = 10


class Remembering(Options):
    """What a model keeps of its training images."""

    memory: int = Field(20, ge=0)
    memory_budget: int | None = Field(None, ge=1)
    exemplars: Literal["herding", "random"] = "herding"


class Staging(Schedule, Augmenting, Levelling):
    """All that the loop reads of a stage."""


class Data(Reading, Cutting, Validating, Remembering):
    """Which images a run learns, scores and keeps."""

    names: bool = True  # whether it also learns from the classes' names, where the encoder has a text tower


class Encoding(Backbone):
    """The backbone, and where its weights come from."""

    pretrained: bool = True


class Training(Layers, Schedule, Varying, Levelling):
    """How one part learns: the adapters, a head, or a whole network."""

    method: str = "balanced-softmax"
    rebalance: Literal["none", "lws", "crt", "tau-norm", "logit-adjust"] = "none"
    tau: float = Field(1, ge=0)
    solver: Literal["steps", "lbfgs"] = "steps"
    epoch_share: float = Field(1, gt=0, le=1)


class Settings(Training, Architecture, Staging, Encoding, Data, Runtime):
    """All the groups under their flat names, as flags, records and methods have them. See docs/settings.md.

    A saved model that lacks a setting gets its default.
    """

    head_settings: dict[str, Any] = Field(default_factory=dict)
    adapter_settings: dict[str, Any] = Field(default_factory=dict, exclude=True)
