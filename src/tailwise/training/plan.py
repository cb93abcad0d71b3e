"""What a phase is to do: checked settings, a method, hardware and a backbone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tailwise.common.errors import TailwiseError
from tailwise.data import ranges
from tailwise.data.examples import Embeddings
from tailwise.data.listing import Listing
from tailwise.engine.hardware import Hardware
from tailwise.methods.base import Method
from tailwise.networks.backbones import hub
from tailwise.networks.backbones.origin import Origin
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.encoder import Encoder
from tailwise.settings import (
    OWN_BACKBONES,
    Architecture,
    Cutting,
    Framing,
    Reading,
    Remembering,
    Runtime,
    Schedule,
    Settings,
    Validating,
)
from tailwise.store.trained import Trained

# What the adapters and the head of one run have in common. Each has its own of all the other settings.
SHARED = {"pretrained"}.union(
    *(group.model_fields for group in (Architecture, Reading, Cutting, Validating, Remembering, Runtime))
) - {"head", "variant"}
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
    origin: Origin = field(default_factory=Origin)  # the backbone's
    adapters: "Plan | None" = None  # how those learn, if they are to. The rest of this plan is then the head's
    choice: dict[str, Any] | None = None  # what the recipe `auto` has chosen so far, and why
    head_is_open: bool = False  # whether it has still to choose the head

    @property
    def main(self) -> "Plan":
        """The plan of the long work."""
        if self.adapters is None:
            return self
        shared = {name: getattr(self.settings, name) for name in SHARED & self.settings.model_fields_set}
        return replace(self.adapters, settings=self.adapters.settings.model_copy(update=shared))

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
        names = _KEPT if self.settings.frozen else (*_KEPT, "crop")
        kept = {name: begun[name] for name in names if name not in self.given} if begun else {}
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
        if begun and begun["backbone"] != portable(settings.backbone):  # so that the refusal names the backbone
            kept = {}
        if settings.backbone in OWN_BACKBONES:
            return replace(self, settings=Settings.parse(kept | given))
        source, preprocessing = hub.fetch(settings.backbone, pretrained=settings.pretrained)
        if settings.pretrained or "crop_fraction" in given:  # a crop may cut off what decides the class
            preprocessing["no_crop"] = "crop_fraction" not in given
        settings = Settings.parse(preprocessing | kept | given | {"backbone": portable(settings.backbone)})
        if settings.frozen:
            encoder = Encoder(settings.part(Architecture), source, self.hardware.precision)
            if self.adapters and not encoder.is_adaptable:
                raise TailwiseError(
                    f"Adapters go beside a transformer's MLPs, and {settings.backbone} has none. Leave out --backbone, "
                    "or use --recipe frozen."
                )
            return replace(self, settings=settings, encoder=encoder, origin=source.origin)
        backbone = Pretrained(source, settings.image_size, settings.seed)
        if self.method.needs == "resnet" and not backbone.has_maps:
            raise TailwiseError(f"The method {self.method.name} needs the feature maps of resnet32 or a timm ResNet.")
        return replace(self, settings=settings, backbone=backbone, origin=source.origin)

    def as_dict(self) -> dict[str, Any]:
        own = self.settings.model_dump(mode="json") | self.method.model_dump(mode="json")
        if self.adapters is None:
            return own
        names = [
            "method",
            "head",
            "variant",
            "rebalance",
            "tau",
            *Schedule.model_fields,
            *type(self.method).model_fields,
        ]
        return self.main.as_dict() | {"head_settings": {} if self.head_is_open else {name: own[name] for name in names}}

    def as_run(self, data: str, parent: str | None) -> dict[str, Any]:
        """With digests of the `data` and of the `parent` model."""
        return {"settings": self.as_dict(), "data": data, "parent": parent} | (
            {"choice": self.choice} if self.choice else {}
        )


def portable(backbone: str) -> str:
    """A model holds its backbone, and need not say where on this machine that came from."""
    return f"./{Path(backbone).name}" if Path(backbone).is_absolute() else backbone
