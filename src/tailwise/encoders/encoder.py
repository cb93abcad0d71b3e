"""The encoder: what stands between an image and the network that learns.

A whole network has this one, which passes the pixels on. A head has a `Fixed` one. All that differs between the two
kinds of model is a method here, so that no one else has to ask.
"""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor, nn

from tailwise.catalogue.samples import Samples
from tailwise.common import ranks
from tailwise.data.examples import Examples, ImageSet
from tailwise.data.images.decode import decode
from tailwise.data.listing import Listing
from tailwise.engine.hardware import Hardware
from tailwise.networks.backbones.hub import Source
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.body import Body
from tailwise.networks.classifier import Classifier
from tailwise.networks.predictor import Novelty, Predictor
from tailwise.settings import Architecture, Framing

_BACKBONE = "encoder.backbone."


@dataclass(frozen=True)
class Encoder:
    architecture: Architecture
    source: Source | None = None  # a fixed backbone
    start: Pretrained | None = None  # or one that is to learn, before its first phase
    precision: str = "float32"
    adapters: bytes | None = field(default=None, repr=False)  # their weights, once they are trained
    layers_in_float: tuple[int, ...] = ()  # which 8 bits would harm

    role: ClassVar[str] = "trained throughout"  # the backbone's, in words
    shows_lone_images: ClassVar[bool] = False  # whether a class of one image has that image's embedding for weights

    def in_float(self, precision: str = "float32") -> Self:
        is_so = (self.precision, self.layers_in_float) == (precision, ())  # and its backbone may be built already
        return self if is_so else replace(self, precision=precision, layers_in_float=())

    def describe(self) -> dict[str, Any]:
        """For the record of the hardware."""
        return {}

    def load(self, listing: Listing, hardware: Hardware, *, strict: bool, framing: Framing | None = None) -> Samples:
        """The readable images, as the network takes them. `framing` may have another range. All ranks call this."""
        with ranks.in_turn():
            return Samples.of(listing, *decode(listing, framing or self.architecture, strict=strict))

    def store(self, shards: tuple[np.ndarray, ...]) -> Examples:
        """For what `load` gave, as it was saved."""
        return ImageSet((), np.arange(0), np.arange(0), shards)

    def fresh(self, architecture: Architecture, data: Examples) -> Classifier:
        """A network that has not learnt `data` yet."""
        return Classifier(architecture, len(data.classes), Body(architecture, copy.deepcopy(self.start)))

    def predictor(self, network: Classifier, novelty: Novelty | None) -> Predictor:
        return Predictor(None, network, novelty)

    def halves(self, network: Classifier, novelty: Novelty | None) -> tuple[Body, Predictor]:
        """The road in two parts: from pixels to embeddings, and on from those."""
        rest = copy.copy(network)
        rest._modules = network._modules | {"encoder": nn.Identity()}
        return network.encoder.eval(), Predictor(None, rest, None)

    def saved(self, network: Classifier) -> tuple[dict[str, Tensor], Source | None]:
        """The network's own weights, and any pretrained backbone as it now stands."""
        state = network.state_dict()
        if not isinstance(backbone := network.encoder.backbone, Pretrained):
            return state, None
        return {name: value for name, value in state.items() if not name.startswith(_BACKBONE)}, backbone.source()

    def opened(self, state: dict[str, Tensor], source: Source | None, classes: int) -> tuple[Self, Classifier]:
        """The other way: this encoder and the network, whose `state` is completed and still to be loaded."""
        backbone = Pretrained(source, self.architecture.image_size) if source else None
        state |= backbone.state_dict(prefix=_BACKBONE) if backbone else {}
        return self, Classifier(self.architecture, classes, Body(self.architecture, backbone))
