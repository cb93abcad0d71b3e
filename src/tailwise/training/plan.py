"""Step 1: resolving what the user asked for into checked settings, a method and hardware."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tailwise.augment.operations import operations_without
from tailwise.common.errors import TailwiseError, choose, unknown
from tailwise.common.progress import hushed, log
from tailwise.data import ranges
from tailwise.data.examples import Embeddings
from tailwise.data.listing import Listing
from tailwise.engine import optimisers
from tailwise.engine.hardware import Hardware
from tailwise.methods import METHODS, rebalance
from tailwise.methods.base import Method
from tailwise.networks.backbones import hub
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.encoder import Encoder
from tailwise.settings import OWN_BACKBONES, Architecture, Cutting, Framing, Reading, Runtime, Settings, recipes
from tailwise.store.trained import Trained

Recipe = str | os.PathLike[str]
# These belong to one run or one data set.
_NOT_INHERITED = {*Runtime.model_fields, *Reading.model_fields, *Cutting.model_fields, "levels"}
_NOT_INHERITED -= {"ignore_labels", "exact_labels", "group_column"}
_KEPT = ("keep_copies", "memory")
_PREPROCESSING = {*Framing.model_fields, "bgr", "mean", "std"}


@dataclass(frozen=True)
class Plan:
    settings: Settings
    method: Method
    hardware: Hardware
    encoder: Encoder | None = None  # a frozen backbone
    backbone: Pretrained | None = None  # one that learns, before its first phase
    given: frozenset[str] = frozenset()  # the settings that the user named

    @property
    def exact(self) -> Hardware:
        """For the answers that are recorded, which `evaluate` must be able to repeat."""
        return self.hardware.exact(self.settings)

    def adopt(self, parent: Trained) -> Trained:
        """`parent` under this plan's encoder, which differs from its own at most by having measured a range."""
        store = parent.catalogue.store
        if self.encoder is None or not isinstance(store, Embeddings):
            return parent
        return replace(parent, catalogue=replace(parent.catalogue, store=replace(store, encoder=self.encoder.identity)))

    def resuming(self, begun: Mapping[str, Any] | None) -> "Plan":
        """A run goes on as it began where a default has changed since, unless the user says otherwise."""
        kept = {name: begun[name] for name in _KEPT if name not in self.given} if begun else {}
        return replace(self, settings=self.settings.model_copy(update=kept))

    def with_range(self, training: Listing) -> "Plan":
        """Measure the range of pixel values, unless the model has one."""
        settings = ranges.fitted(self.settings, training)
        if settings is self.settings:
            return self
        encoder = self.encoder and replace(self.encoder, architecture=settings.part(Architecture))
        return replace(self, settings=settings, encoder=encoder)

    def with_backbone(self, begun: Mapping[str, Any] | None = None) -> "Plan":
        """Fetch the backbone of a new model. Its own preprocessing fills in what the user and the recipe left open.

        A run that is resumed keeps the preprocessing in `begun`, the settings that it began with.
        """
        settings = self.resuming(begun).settings
        given = {name: getattr(settings, name) for name in settings.model_fields_set}
        kept = {name: value for name, value in (begun or {}).items() if name in _PREPROCESSING}
        if begun and begun["backbone"] != _portable(settings.backbone):  # so that the refusal names the backbone
            kept = {}
        if settings.backbone in OWN_BACKBONES:
            return replace(self, settings=Settings.parse(kept | given))
        source, preprocessing = hub.fetch(settings.backbone, pretrained=settings.pretrained)
        if settings.pretrained or "crop_fraction" in given:  # a crop may cut off what decides the class
            preprocessing["no_crop"] = "crop_fraction" not in given
        settings = Settings.parse(preprocessing | kept | given | {"backbone": _portable(settings.backbone)})
        if settings.frozen:
            return replace(
                self, settings=settings, encoder=Encoder(settings.part(Architecture), source, self.hardware.precision)
            )
        backbone = Pretrained(source, settings.image_size, settings.seed)
        if self.method.needs == "resnet" and not backbone.has_maps:
            raise TailwiseError(f"The method {self.method.name} needs the feature maps of resnet32 or a timm ResNet.")
        return replace(self, settings=settings, backbone=backbone)

    def as_dict(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json") | self.method.model_dump(mode="json")


def for_training(recipe: Recipe, given: Mapping[str, Any]) -> Plan:
    return _resolve(recipes.read(recipe, given.get("backbone")), given)


def for_editing(trained: Trained, runtime: Runtime) -> Plan:
    """The model's own settings and method, as far as this process knows that method."""
    method = trained.run["settings"]["method"]
    given = {"device": runtime.device} | ({"method": method} if method in METHODS else {})
    with hushed():
        return for_extending(trained, None, given)


def for_extending(trained: Trained, recipe: Recipe | None, given: Mapping[str, Any]) -> Plan:
    """The model's saved settings stand in for the recipe, or lie beneath it if one is named."""
    saved = {name: value for name, value in trained.run["settings"].items() if name not in _NOT_INHERITED}
    if str(saved["group_column"]).isdecimal():  # a position in another table
        del saved["group_column"]
    architecture = trained.network.architecture.model_dump()
    named = {} if recipe is None else recipes.read(recipe, architecture["backbone"])
    layers = [saved, architecture, {name: value for name, value in named.items() if name not in architecture}]
    trained_by = METHODS.get(saved["method"])
    if trained_by is None:  # a user's own, which this process has not registered
        layers[0] = {name: value for name, value in saved.items() if name in Settings.model_fields.keys() - {"method"}}
    if not any(layer.get("method") for layer in (named, given)) and not (trained_by and trained_by.incremental):
        layers.insert(1, {"method": _extender(architecture["head"]), "rebalance": "none"})
    if "backbone" in given:
        given = {**given, "backbone": _portable(str(given["backbone"]))}
    plan = _resolve(*layers, given)
    for name, value in plan.settings.part(Architecture).model_dump().items():
        if value != architecture[name] and not (name == "pixel_range" and architecture[name] == "auto"):
            raise TailwiseError(f"The model has {name}={architecture[name]!r}, which extending cannot change.")
    if trained.encoder and plan.settings.precision not in ("auto", trained.encoder.precision):
        raise TailwiseError(f"The model's embeddings are in {trained.encoder.precision}. Leave out --precision.")
    encoder = trained.encoder and replace(trained.encoder, architecture=plan.settings.part(Architecture))
    return replace(plan, encoder=encoder)


def _extender(head: str) -> str:
    """The method that extends a model whose own method is for one phase."""
    if head in METHODS["gradient-reweighting"].heads:
        return "gradient-reweighting"
    method = next(name for name in ("balanced-softmax", *METHODS) if head in METHODS[name].heads)
    log.warning(f"Gradient Reweighting needs a linear head, so this model is extended with {method}.")
    return method


def _portable(backbone: str) -> str:
    """A model holds its backbone, and need not say where on this machine that came from."""
    return f"./{Path(backbone).name}" if Path(backbone).is_absolute() else backbone


def _method(name: object) -> type[Method]:
    return METHODS[choose("method", str(name), METHODS)]


def _resolve(*layers: Mapping[str, Any]) -> Plan:
    """Later layers beat earlier ones, and all beat the method's defaults."""
    values: dict[str, Any] = {}
    kind = _method(Settings().method)
    for layer in layers:
        if layer.get("method") is not None:
            replaced, kind = kind, _method(layer["method"])
            if replaced is not kind and "method" in values:
                values = {name: value for name, value in values.items() if name not in replaced.model_fields}
        if layer.get("memory") is not None and layer.get("memory_budget") is None:
            values.pop("memory_budget", None)
        values |= layer
    if layers[-1].get("memory") is not None and layers[-1].get("memory_budget") is not None:
        raise TailwiseError("Give either a memory per class or a memory budget, not both.")
    if "pixel_range" in values and "unit_floats" not in values:  # a range that the user gives is meant for all
        values["unit_floats"] = isinstance(Framing.parse({"pixel_range": values["pixel_range"]}).pixel_range, str)
    if values.get("imbalance") is not None:  # a benchmark's cut has exact counts
        values.setdefault("keep_copies", True)
    values = {**kind.defaults, **values, "method": kind.name}

    for name in values.keys() - Settings.model_fields.keys() - kind.model_fields.keys():
        if owners := [other.name for other in METHODS.values() if name in other.model_fields]:
            raise TailwiseError(f"The setting {name} belongs to {', '.join(owners)}, not to {kind.name}.")
        raise unknown("setting", name, [*Settings.model_fields, *kind.model_fields])
    settings = Settings.parse({name: value for name, value in values.items() if name in Settings.model_fields})
    method = kind.parse({name: value for name, value in values.items() if name in kind.model_fields})
    method.check(settings)
    rebalance.check(method, settings)
    _check_curriculum(settings, layers[-1])
    _check_frozen(settings)
    if settings.tensorboard and not find_spec("tensorboard"):
        raise TailwiseError(
            "Logging to TensorBoard needs the package tensorboard: install tailwise's extra of that name."
        )
    optimisers.check(settings)
    hardware = Hardware.choose(settings)
    # An encoder's embeddings must not depend on the machine.
    hardware = hardware.exact(settings) if settings.frozen else hardware
    return Plan(settings, method, hardware, given=frozenset(layers[-1]))


def _check_curriculum(settings: Settings, given: Mapping[str, Any]) -> None:
    operations_without(settings.skip_operations)
    if settings.augment != "curriculum":
        if settings.levels is not None or given.get("curriculum", "per-class") != "per-class":
            raise TailwiseError("The settings `curriculum` and `levels` need --augment curriculum.")
    elif settings.curriculum == "fixed" and settings.levels is None and "curriculum" in given:
        raise TailwiseError("A fixed curriculum needs `levels`: one for all classes, or one per class name.")


def _check_frozen(settings: Settings) -> None:
    if not settings.frozen:
        return
    if settings.backbone in OWN_BACKBONES or not settings.pretrained:
        raise TailwiseError(f"{settings.backbone} has no pretrained weights to freeze. Use --recipe cifar-lt.")
    if settings.augment != "none" or settings.mix != "none" or settings.cutout or settings.colour_jitter:
        raise TailwiseError("A frozen backbone sees each image once, so nothing can augment it. Use --recipe finetune.")
