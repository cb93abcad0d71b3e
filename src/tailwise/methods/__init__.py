"""The training methods by name, and what a method of your own is made of. See docs/own-loop.md."""

import re
from importlib import import_module
from importlib.metadata import entry_points

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.engine.stage import Objective
from tailwise.methods import (
    balanced_softmax,
    balpoe,
    bcl,
    bic,
    ce,
    class_balanced,
    closed_form,
    eeil,
    eqlv2,
    focal,
    foster,
    gradient_reweighting,
    ib,
    icarl,
    il2m,
    ldam,
    lucir,
    lwf,
    m2m,
    mafdrc,
    oversample,
    podnet,
    proco,
    replay,
    ride,
    ssil,
    wa,
)
from tailwise.methods.base import Method
from tailwise.settings import Settings

__all__ = ["Method", "Objective", "register"]

METHODS: dict[str, type[Method]] = {}


def register(method: type[Method]) -> type[Method]:
    """Offer a method under its `name`. Registering the same class again, as a notebook does, replaces it."""
    name = getattr(method, "name", "")
    if not re.fullmatch(r"[a-z0-9-]+", name):
        raise TailwiseError(f"{method.__name__} needs a `name` of lower-case letters, digits and hyphens.")
    if METHODS.get(name, method).__module__ != method.__module__:
        raise TailwiseError(f"There is a method named {name} already.")
    if taken := method.model_fields.keys() & Settings.model_fields.keys():
        raise TailwiseError(f"{min(taken)} is a general setting, so {name} cannot have its own.")
    METHODS[name] = method
    return method


_OURS: list[type[Method]] = [
    gradient_reweighting.GradientReweighting,
    ce.CrossEntropy,
    ce.CrossEntropyDRW,
    ldam.LDAM,
    ldam.LDAMDRW,
    balanced_softmax.BalancedSoftmax,
    focal.Focal,
    class_balanced.ClassBalanced,
    oversample.Oversample,
    ib.InfluenceBalanced,
    eqlv2.EQLv2,
    ride.RIDE,
    bcl.BCL,
    m2m.M2m,
    proco.ProCo,
    balpoe.BalPoE,
    replay.Naive,
    replay.Replay,
    replay.Joint,
    lwf.LwF,
    icarl.ICaRL,
    il2m.IL2M,
    bic.BiC,
    wa.WeightAligning,
    ssil.SSIL,
    eeil.EEIL,
    lucir.LUCIR,
    podnet.PODNet,
    foster.FOSTER,
    mafdrc.MAFDRC,
    closed_form.NearestClassMean,
    closed_form.Ridge,
]
for _method in _OURS:
    register(_method)
for _plugin in entry_points(group="tailwise.methods"):
    try:
        import_module(
            _plugin.module
        )  # which registers its own; asking for the class would fail if it imported us first
    except (Exception, SystemExit) as error:  # other people's code, which must not stop commands that do not need it
        log.warning(f"Leaving out the plugin {_plugin.name}, which cannot be imported: {error!r}.")
