"""Step 1: resolving what the user asked for into a `Plan`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from tailwise.augment.operations import operations_without
from tailwise.common.errors import TailwiseError, choose, unknown
from tailwise.common.progress import hushed, log
from tailwise.common.toml import with_plain_keys
from tailwise.engine import optimisers
from tailwise.engine.hardware import Hardware
from tailwise.methods import METHODS, rebalance
from tailwise.methods.base import Method
from tailwise.settings import (
    OWN_BACKBONES,
    Architecture,
    Augmenting,
    Cutting,
    Framing,
    Reading,
    Runtime,
    Schedule,
    Settings,
    recipes,
)
from tailwise.store.trained import Trained
from tailwise.training.plan import SHARED, Plan, portable

Recipe = str | os.PathLike[str]
# These belong to one run or one data set.
_NOT_INHERITED = {*Runtime.model_fields, *Reading.model_fields, *Cutting.model_fields, "levels"}
_NOT_INHERITED -= {"ignore_labels", "exact_labels", "group_column"}


def for_training(recipe: Recipe, given: Mapping[str, Any]) -> Plan:
    values = recipes.read(recipe, given.get("backbone"))
    if values.pop("auto", False):
        raise TailwiseError("Only `train` chooses a recipe for itself. Pass --recipe frozen, or adapt.")
    return of_layers(values, given)


def of_layers(*layers: Mapping[str, Any]) -> Plan:
    """For a new model. Later layers beat earlier ones, and the last is the user's."""
    values = {name: value for layer in layers for name, value in layer.items()}
    if not Architecture.parse({"adapter_width": values.get("adapter_width", 0)}).adapter_width:
        return _resolve(*layers)
    head: dict[str, Any] = {}
    for layer in layers:
        head |= with_plain_keys(Settings.parse({"head_settings": layer.get("head_settings", {})}).head_settings)
    if taken := head.keys() & {*SHARED, "head_settings"}:
        raise TailwiseError(f"The head cannot have a {min(taken)} of its own. Give it outside head_settings.")
    # A method that is named is the head's too. What only a head can do is the head's alone.
    kind = _method(values.get("method", Settings().method))
    of_method = {"method", "head", "variant", *kind.model_fields}
    moved = {"rebalance", "tau", *(of_method if kind.needs == "embeddings" else ())}
    adapters = _resolve(*({name: layer[name] for name in layer.keys() - moved} for layer in layers), adapting=True)
    names = SHARED | {"rebalance", "tau"} | (set() if "method" in head else of_method)
    defaults = recipes.read("frozen", adapters.settings.backbone)
    inherited = {*Schedule.model_fields, *(() if of_method & {*values, *head} else ("method",))}
    plan = _resolve(
        {name: defaults[name] for name in defaults.keys() & inherited},
        {name: values[name] for name in values.keys() & names},
        head | {name: value for name, value in layers[-1].items() if name in ("memory", "memory_budget")},
    )
    return replace(plan, adapters=adapters, given=adapters.given)


def with_head(plan: Plan, head: Mapping[str, Any]) -> Plan:
    """With another method, at its defaults, and any of the schedule's settings."""
    return replace(plan, settings=plan.settings.model_copy(update=head), method=_method(head["method"])())


def _for_head(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Of the settings of a run that trained adapters, those that hold for the phases after it."""
    if not settings.get("head_settings"):
        return dict(settings)
    return {name: value for name, value in settings.items() if name in SHARED} | settings["head_settings"]


def for_editing(trained: Trained, runtime: Runtime) -> Plan:
    """The model's own settings and method, as far as this process knows that method."""
    method = _for_head(trained.run["settings"])["method"]
    given = {"device": runtime.device} | ({"method": method} if method in METHODS else {})
    with hushed():
        return for_extending(trained, None, given)


def for_extending(trained: Trained, recipe: Recipe | None, given: Mapping[str, Any]) -> Plan:
    """The model's saved settings stand in for the recipe, or lie beneath it if one is named."""
    saved = {name: value for name, value in _for_head(trained.run["settings"]).items() if name not in _NOT_INHERITED}
    if str(saved["group_column"]).isdecimal():  # a position in another table
        del saved["group_column"]
    architecture = trained.network.architecture.model_dump()
    named = {} if recipe is None else recipes.read(recipe, architecture["backbone"])
    if named.get("auto") or named.get("adapter_width"):
        raise TailwiseError("Only `train` chooses a recipe or trains adapters. To extend a model, leave out --recipe.")
    layers = [saved, architecture, {name: value for name, value in named.items() if name not in architecture}]
    trained_by = METHODS.get(saved["method"])
    if trained_by is None:  # a user's own, which this process has not registered
        layers[0] = {name: value for name, value in saved.items() if name in Settings.model_fields.keys() - {"method"}}
    goes_on = trained_by and (trained_by.incremental or (trained.encoder and trained_by.balances))
    if not any(layer.get("method") for layer in (named, given)) and not goes_on:
        layers.insert(1, {"method": _extender(architecture["head"], architecture["variant"]), "rebalance": "none"})
    if "backbone" in given:
        given = {**given, "backbone": portable(str(given["backbone"]))}
    plan = _resolve(*layers, given)
    for name, value in plan.settings.part(Architecture).model_dump().items():
        if value != architecture[name] and not (name == "pixel_range" and architecture[name] == "auto"):
            raise TailwiseError(f"The model has {name}={architecture[name]!r}, which extending cannot change.")
    if trained.encoder and plan.settings.precision not in ("auto", trained.encoder.precision):
        raise TailwiseError(f"The model's embeddings are in {trained.encoder.precision}. Leave out --precision.")
    encoder = trained.encoder and replace(trained.encoder, architecture=plan.settings.part(Architecture))
    return replace(plan, encoder=encoder)


def _extender(head: str, variant: str) -> str:
    """The method that extends a model whose own method is for one phase."""
    if head in METHODS["gradient-reweighting"].heads:
        return "gradient-reweighting"
    method = next((name for name in ("balanced-softmax", *METHODS) if METHODS[name].suits(head, variant)), "ce")
    log.warning(f"Gradient Reweighting needs a linear head, so this model is extended with {method}.")
    return method


def _method(name: object) -> type[Method]:
    return METHODS[choose("method", str(name), METHODS)]


def _resolve(*layers: Mapping[str, Any], adapting: bool = False) -> Plan:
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
    _check_frozen(settings, adapting=adapting)
    if settings.tensorboard and not find_spec("tensorboard"):
        raise TailwiseError(
            "Logging to TensorBoard needs the package tensorboard: install tailwise's extra of that name."
        )
    optimisers.check(settings)
    hardware = Hardware.choose(settings)
    # An encoder's embeddings must not depend on the machine.
    hardware = hardware.exact(settings) if settings.frozen and not adapting else hardware
    return Plan(settings, method, hardware, given=frozenset(layers[-1]))


def _check_curriculum(settings: Settings, given: Mapping[str, Any]) -> None:
    operations_without(settings.skip_operations)
    if settings.augment != "curriculum":
        if settings.levels is not None or given.get("curriculum", "per-class") != "per-class":
            raise TailwiseError("The settings `curriculum` and `levels` need --augment curriculum.")
    elif settings.curriculum == "fixed" and settings.levels is None and "curriculum" in given:
        raise TailwiseError("A fixed curriculum needs `levels`: one for all classes, or one per class name.")


def _check_frozen(settings: Settings, *, adapting: bool) -> None:
    for_adapters = settings.epoch_share < 1 or settings.head_settings
    if (for_adapters and not adapting) or (settings.adapter_blocks and not settings.adapter_width):
        raise TailwiseError("The settings adapter_blocks, epoch_share and head_settings are for --recipe adapt.")
    if not settings.frozen:
        if settings.precision == "int8":
            raise TailwiseError("Only a fixed encoder works in 8 bits. Leave out --precision, and give it to `export`.")
        if settings.adapter_width:
            raise TailwiseError("Adapters are for a frozen backbone. Use --recipe adapt.")
        return
    if settings.backbone in OWN_BACKBONES or not settings.pretrained:
        raise TailwiseError(f"{settings.backbone} has no pretrained weights to freeze. Use --recipe cifar-lt.")
    if augments(settings) and not adapting:
        raise TailwiseError(
            "A fixed encoder sees each image once, so nothing can augment it. Train with --recipe adapt."
        )


def augments(settings: Augmenting) -> bool:
    varies = settings.cutout or settings.colour_jitter or settings.shift or settings.quarter_turns
    return settings.augment != "none" or settings.mix != "none" or bool(varies)
