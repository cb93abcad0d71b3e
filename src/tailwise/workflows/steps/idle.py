"""Settings that could do nothing. Whoever names one expects an effect, so it is refused."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tailwise.common.errors import TailwiseError
from tailwise.engine import optimisers
from tailwise.methods.base import Method
from tailwise.settings import Schedule, Settings
from tailwise.settings.recipe import OF_PIXELS

OF_SCHEDULE = Schedule.model_fields.keys() - {"evaluate_every"}


def check(
    settings: Settings, method: Method, named: Collection[str], beneath: Mapping[str, Any], *, sees_pixels: bool
) -> None:
    """One that only repeats the value `beneath` it, or the default, is let pass."""
    for names, reason in _idle(settings, method, sees_pixels):
        for name in sorted(set(names) & set(named)):
            if getattr(settings, name) != getattr(
                Settings.parse({name: beneath[name]} if name in beneath else {}), name
            ):
                raise TailwiseError(f"The setting {name} would do nothing, since {reason}. Leave it out.")


def _idle(settings: Settings, method: Method, sees_pixels: bool) -> Iterator[tuple[Collection[str], str]]:
    if not sees_pixels:
        yield OF_PIXELS, "a fixed encoder sees each image once, as it is; --recipe adapt varies them"
    if not method.takes_steps:
        yield OF_SCHEDULE, f"the method {method.name} is solved at once, with no schedule"
    if settings.rebalance not in ("tau-norm", "logit-adjust"):
        yield ["tau"], "it is for --rebalance tau-norm and logit-adjust"
    if not settings.cutout:
        yield ["cutout_size"], "it is for --cutout"
    if settings.augment != "curriculum":
        yield ["augment_probability", "probe_threshold", "probe_size", "max_level"], "it is for --augment curriculum"
    if settings.crop not in ("resized", "original"):
        yield ["crop_area"], "it is for the crops 'resized' and 'original'"
    if settings.crop == "none":
        yield ["crop_padding"], "there is no random crop"
    if settings.schedule != "steps" and not method.always_drops_rate:
        yield ["milestones", "rate_drop"], "it is for the schedule 'steps'"
    if not optimisers.takes_momentum(settings):
        yield ["momentum"], f"the optimiser {settings.optimiser} has none"
