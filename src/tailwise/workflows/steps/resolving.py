"""Resolving what the user asked for into a `Plan`. Later layers of settings beat earlier ones."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from tailwise.augment.operations import operations_without
from tailwise.common.errors import TailwiseError, choose, unknown
from tailwise.common.progress import hushed, log
from tailwise.encoders.fixed import encoder_for
from tailwise.engine import optimisers
from tailwise.engine.hardware import Hardware
from tailwise.heads import fitting
from tailwise.methods import METHODS, rebalance
from tailwise.methods.base import Method
from tailwise.settings import (
    OWN_BACKBONES,
    Architecture,
    Cutting,
    Framing,
    Reading,
    Runtime,
    Schedule,
    Settings,
    Varying,
    recipes,
)
from tailwise.settings.recipe import SHARED, Recipe, nested, table
from tailwise.store.trained import Trained
from tailwise.workflows.steps import idle
from tailwise.workflows.steps.plan import Plan, portable

RecipeName = str | os.PathLike[str]
Layer = Mapping[str, Any]
# These belong to one run or one data set.
_NOT_INHERITED = {*Runtime.model_fields, *Reading.model_fields, *Cutting.model_fields, "levels"}
_NOT_INHERITED -= {"ignore_labels", "exact_labels", "group_column", "group_pattern", "several_labels", "whole_images"}
OF_STEPS = idle.OF_SCHEDULE - {"epochs", "weight_decay"}


def for_training(recipe: RecipeName, given: Layer, *, may_idle: Collection[str] = ()) -> Plan:
    """Of the settings that are `given`, only those that `may_idle` are let pass where they could do nothing."""
    values = recipes.read(recipe, given.get("backbone"))
    if values.pop("auto", False):
        raise TailwiseError("Only `train` chooses a recipe for itself. Pass --recipe frozen, or adapt.")
    return of_layers(values, given, may_idle=may_idle)


def of_layers(*layers: Layer, may_idle: Collection[str] = ()) -> Plan:
    """For a new model. The last layer is the user's."""
    values = {name: value for layer in layers for name, value in layer.items()}
    if not Architecture.parse({"adapter_width": values.get("adapter_width", 0)}).adapter_width:
        return _without_adapters(layers, may_idle)
    # A method that is named is the head's too. One that only a head can have is the head's alone.
    head = {name for layer in layers for name in table(layer, "head")}
    kind = _method(values.get("method") or Settings().method)
    of_method = {"method", "head", "variant", *kind.model_fields}
    owners = ["head"] if kind.needs == "embeddings" else ["adapters", *["head"] * ("method" not in head)]
    parts = [nested(layer, has_adapters=True, to=dict.fromkeys(of_method, owners)) for layer in layers]
    adapters, of_adapters = _resolve([_flat(part, "adapters") for part in parts], may_idle, adapting=True)
    usual = recipes.read("frozen", adapters.backbone)
    inherited = {*Schedule.model_fields, *(() if of_method & {*values, *head} else ("method",))}
    beneath = {name: usual[name] for name in usual.keys() & inherited}
    settings, method = _resolve([beneath, *(_flat(part, "head") for part in parts)], may_idle)
    return _plan(Recipe.of(settings, adapters), {"head": method, "adapters": of_adapters}, layers[-1])


def _without_adapters(layers: Sequence[Layer], may_idle: Collection[str]) -> Plan:
    parts = [nested(layer, has_adapters=False, to={}) for layer in layers]
    settings, method = _resolve([_flat(part, "head") for part in parts], may_idle)
    if any(part["adapters"] for part in parts) or (not settings.frozen and any(table(one, "head") for one in layers)):
        raise TailwiseError("The settings adapter_settings and head_settings are for training with --recipe adapt.")
    return _plan(Recipe.of(settings), {"head": method}, layers[-1])


def _flat(parts: Mapping[str, Layer], training: str) -> dict[str, Any]:
    return {**parts["data"], **parts["encoder"], **parts["runtime"], **parts[training]}


def _plan(recipe: Recipe, methods: Mapping[str, Method], given: Layer) -> Plan:
    encoder = encoder_for(recipe.of_head.part(Architecture))
    return Plan(recipe, methods, Hardware.choose(recipe.runtime), encoder, frozenset(given))


def with_head(plan: Plan, head: Layer) -> Plan:
    """With another method, at its defaults, and any of the schedule's settings."""
    plan, method = plan.with_(**head), _method(head["method"])()
    return replace(plan.with_(**_solver(plan.settings, method)), methods={**plan.methods, "head": method})


def _solver(settings: Settings, method: Method) -> dict[str, str]:
    """What to change so that a convex head is solved by L-BFGS, unless steps are asked for or set up."""
    softmax, usual = fitting.as_softmax(settings, method), Settings.parse(recipes.read("frozen"))
    suits = settings.frozen and softmax and not softmax.reweights
    suits = suits and all(getattr(settings, name) == getattr(usual, name) for name in OF_STEPS)
    solver = "lbfgs" if suits and settings.named().get("solver") != "steps" else "steps"
    return {} if solver == settings.solver else {"solver": solver}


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


def for_extending(trained: Trained, recipe: RecipeName | None, given: Layer) -> Plan:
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
    goes_on = trained_by and (trained_by.incremental or (architecture["frozen"] and trained_by.balances))
    if not any(layer.get("method") for layer in (named, given)) and not goes_on:
        layers.insert(1, {"method": _extender(architecture["head"], architecture["variant"]), "rebalance": "none"})
    if "backbone" in given:
        given = {**given, "backbone": portable(str(given["backbone"]))}
    # One script may keep many models current, so its schedule may idle unless it names the method too.
    plan = _without_adapters([*layers, given], () if "method" in given else idle.OF_SCHEDULE)
    for name, value in plan.settings.part(Architecture).model_dump().items():
        if value != architecture[name] and not (name == "pixel_range" and architecture[name] == "auto"):
            raise TailwiseError(f"The model has {name}={architecture[name]!r}, which extending cannot change.")
    if plan.fixed and plan.settings.precision not in ("auto", trained.encoder.precision):
        raise TailwiseError(f"The model's embeddings are in {trained.encoder.precision}. Leave out --precision.")
    architecture_now = plan.settings.part(Architecture)
    is_same = architecture_now == trained.encoder.architecture  # and then its backbone need not be built again
    encoder = trained.encoder if is_same else replace(trained.encoder, architecture=architecture_now)
    return replace(plan, encoder=encoder, origin=trained.origin)


def _extender(head: str, variant: str) -> str:
    """The method that extends a model whose own method is for one phase."""
    if head in METHODS["gradient-reweighting"].heads:
        return "gradient-reweighting"
    method = next((name for name in ("balanced-softmax", *METHODS) if METHODS[name].suits(head, variant)), "ce")
    log.warning(f"Gradient Reweighting needs a linear head, so this model is extended with {method}.")
    return method


def _method(name: object) -> type[Method]:
    return METHODS[choose("method", str(name), METHODS)]


def _resolve(layers: Sequence[Layer], may_idle: Collection[str], *, adapting: bool = False) -> tuple[Settings, Method]:
    """For one part's training. All layers beat the method's defaults."""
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
    _check_needs(method, settings)
    method.check(settings)
    rebalance.check(method, settings)
    _check_curriculum(settings, layers[-1])
    _check_frozen(settings, adapting=adapting)
    if settings.tensorboard and not find_spec("tensorboard"):
        raise TailwiseError(
            "Logging to TensorBoard needs the package tensorboard: install tailwise's extra of that name."
        )
    optimisers.check(settings)
    beneath = {name: value for layer in (kind.defaults, *layers[:-1]) for name, value in layer.items()}
    named = layers[-1].keys() - may_idle
    idle.check(settings, method, named, beneath, sees_pixels=adapting or not settings.frozen)
    solver = (
        {"solver": "steps"}
        if adapting and settings.solver != "steps"
        else {}
        if adapting
        else _solver(settings, method)
    )
    if solver and "solver" in named:
        raise TailwiseError(
            "L-BFGS solves a linear head of ce or balanced-softmax on a fixed encoder, and takes no learning rate, "
            "batch size or other setting of steps. Leave out `solver`."
        )
    return settings.model_copy(update=solver), method


def _check_needs(method: Method, settings: Settings) -> None:
    if method.needs == "embeddings" and not settings.frozen:
        raise TailwiseError(f"The method {method.name} needs a frozen backbone: use --recipe frozen.")
    if method.needs not in ("features", "embeddings") and settings.frozen:
        raise TailwiseError(f"The method {method.name} trains the backbone. Use --recipe finetune or cifar-lt.")


def _check_curriculum(settings: Settings, given: Mapping[str, Any]) -> None:
    operations_without(settings.skip_operations)
    if settings.augment != "curriculum":
        if settings.levels is not None or given.get("curriculum", "per-class") != "per-class":
            raise TailwiseError("The settings `curriculum` and `levels` need --augment curriculum.")
    elif settings.curriculum == "fixed" and settings.levels is None and "curriculum" in given:
        raise TailwiseError("A fixed curriculum needs `levels`: one for all classes, or one per class name.")


def _check_frozen(settings: Settings, *, adapting: bool) -> None:
    if (settings.epoch_share < 1 and not adapting) or (settings.adapter_blocks and not settings.adapter_width):
        raise TailwiseError("The settings adapter_blocks and epoch_share are for --recipe adapt.")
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


def augments(settings: Varying) -> bool:
    varies = settings.cutout or settings.colour_jitter or settings.shift or settings.quarter_turns
    return settings.augment != "none" or settings.mix != "none" or bool(varies)
