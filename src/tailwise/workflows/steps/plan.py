"""What a command is to do: a checked recipe, its methods, the hardware and the encoder."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tailwise.common.errors import TailwiseError
from tailwise.data.images import ranges
from tailwise.data.listing import Listing
from tailwise.encoders import words
from tailwise.encoders.encoder import Encoder
from tailwise.encoders.fixed import Fixed
from tailwise.engine.hardware import Hardware
from tailwise.heads.names import Words
from tailwise.methods.base import Method
from tailwise.methods.learner import Learner
from tailwise.networks.backbones import hub
from tailwise.networks.backbones.origin import Origin
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.research.lesson import Lesson
from tailwise.research.road import Road
from tailwise.settings import OWN_BACKBONES, Architecture, Encoding, Framing, Schedule, Settings
from tailwise.settings.recipe import Recipe
from tailwise.workflows.steps.naming import Named
from tailwise.workflows.steps.refit import Refit

_KEPT = ("keep_copies", "memory")
_PREPROCESSING = {*Framing.model_fields, "bgr", "mean", "std"}


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    methods: Mapping[str, Method]  # of the "head" and of any "adapters"
    machine: Hardware
    encoder: Encoder
    given: frozenset[str] = frozenset()  # the settings that the user named
    origin: Origin = field(default_factory=Origin)  # the backbone's
    choice: dict[str, Any] | None = None  # what the recipe `auto` has chosen so far, and why
    head_is_open: bool = False  # whether it has still to choose the head
    vocabulary: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)  # each class's embedded texts

    @property
    def fixed(self) -> Fixed | None:
        """The encoder, if the model is a head on one. This is the one way to ask which kind of model it is."""
        return self.encoder if isinstance(self.encoder, Fixed) else None

    def road(self, lesson: Lesson, earlier: Learner | None = None) -> Road:
        if self.vocabulary:
            classes, own = lesson.samples.classes, replace(lesson, samples=lesson.samples.without_empty_classes())
            named: dict[str, Any] = {"classes": classes, "words": Words.of(self.vocabulary, classes)}
            return Named(self.learner, self.encoder.fresh, own, earlier, **named)
        if self.fixed:
            return Refit(self.learner, self.encoder.fresh, lesson, earlier)
        return Road(self.learner, self.encoder.fresh, lesson)

    @property
    def settings(self) -> Settings:
        """Those of the head, or of the whole network, under their flat names."""
        return self.recipe.of_head

    @property
    def exact(self) -> Hardware:
        """For embeddings, and for the answers that are recorded, which must not depend on the machine."""
        return self.machine.exact(self.recipe.runtime)

    @property
    def learner(self) -> Learner:
        return Learner(self.settings, self.methods["head"], self.exact if self.fixed else self.machine)

    @property
    def adapters(self) -> Learner | None:
        """How those learn, if they are still to."""
        training = self.recipe.adapters
        return Learner(self.recipe.flat(training), self.methods["adapters"], self.machine) if training else None

    @property
    def main(self) -> Learner:
        """Of the long work."""
        return self.adapters or self.learner

    def with_(self, **settings: Any) -> "Plan":
        """With other values, which are not checked, for settings that are not the adapters' own."""
        recipe = self.recipe.with_(**settings)
        if not settings.keys() & Architecture.model_fields.keys():
            return replace(self, recipe=recipe)
        return replace(
            self, recipe=recipe, encoder=replace(self.encoder, architecture=recipe.of_head.part(Architecture))
        )

    def with_adapters(self, **training: Any) -> "Plan":
        """The same for the adapters' own. With none, they are trained already."""
        adapters = self.recipe.adapters.model_copy(update=training) if self.recipe.adapters and training else None
        return replace(self, recipe=replace(self.recipe, adapters=adapters))

    def resuming(self, begun: Mapping[str, Any] | None) -> "Plan":
        """A run goes on as it began where a default has changed since, unless the user says otherwise."""
        if not begun:
            return self
        kept = {name: begun[name] for name in (_KEPT if self.fixed else (*_KEPT, "crop"))}
        if head := begun["head_settings"] if self.adapters else begun:
            kept["solver"] = head.get("solver", "steps")
        return self.with_(**{name: value for name, value in kept.items() if name not in self.given})

    def with_range(self, training: Listing) -> "Plan":
        """Measure the range of pixel values, unless the model has one."""
        fitted = ranges.fitted(self.settings, training)
        return (
            self
            if fitted is self.settings
            else self.with_(pixel_range=fitted.pixel_range, unit_floats=fitted.unit_floats)
        )

    def with_backbone(self, begun: Mapping[str, Any] | None = None) -> "Plan":
        """Fetch the backbone of a new model. Its own preprocessing fills in what the user and the recipe left open.

        A run that is resumed keeps the preprocessing in `begun`, the settings that it began with.
        """
        plan, settings, given = self.resuming(begun), self.settings, self.recipe.encoder.named()
        kept = {name: value for name, value in (begun or {}).items() if name in _PREPROCESSING}
        if begun and begun["backbone"] != portable(settings.backbone):  # so that the refusal names the backbone
            kept = {}
        if settings.backbone in OWN_BACKBONES:
            return plan.with_(**Encoding.parse(kept | given).named())
        source, preprocessing = hub.fetch(settings.backbone, pretrained=settings.pretrained)
        if settings.pretrained or "crop_fraction" in given:  # a crop may cut off what decides the class
            preprocessing["no_crop"] = "crop_fraction" not in given
        encoding = Encoding.parse(preprocessing | kept | given | {"backbone": portable(settings.backbone)})
        plan = replace(plan.with_(**encoding.named()), origin=source.origin)
        if plan.fixed:
            encoder = replace(plan.fixed, source=source, precision=plan.exact.precision)
            if self.adapters and not encoder.is_adaptable:
                raise TailwiseError(
                    f"Adapters go beside a transformer's MLPs, and {encoding.backbone} has none. Leave out --backbone, "
                    "or use --recipe frozen."
                )
            words.remember(Path(settings.backbone).expanduser(), encoder)
            return replace(plan, encoder=encoder)
        backbone, method = Pretrained(source, encoding.image_size, settings.seed), self.methods["head"]
        if method.needs == "resnet" and not backbone.has_maps:
            raise TailwiseError(f"The method {method.name} needs the feature maps of resnet32 or a timm ResNet.")
        return replace(plan, encoder=replace(plan.encoder, start=backbone))

    def as_dict(self) -> dict[str, Any]:
        """Every setting under its flat name, as it is recorded. With adapters, the head's stand in `head_settings`."""
        own, main = (
            one.settings.model_dump(mode="json") | one.method.model_dump(mode="json")
            for one in (self.learner, self.main)
        )
        if self.adapters is None:
            return own
        names = ["method", "head", "variant", "rebalance", "tau", *Schedule.model_fields]
        names += [*["solver"] * (own["solver"] != "steps"), *type(self.methods["head"]).model_fields]
        return main | {"head_settings": {} if self.head_is_open else {name: own[name] for name in names}}

    def as_run(self, data: str | None, parent: str | None) -> dict[str, Any]:
        """With digests of the `data` and of the `parent` model."""
        return {"settings": self.as_dict(), "data": data, "parent": parent} | (
            {"choice": self.choice} if self.choice else {}
        )


def portable(backbone: str) -> str:
    """A model holds its backbone, and need not say where on this machine that came from."""
    return f"./{Path(backbone).name}" if Path(backbone).is_absolute() else backbone
