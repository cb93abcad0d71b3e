"""A network that the loop trains: from examples to features, and on to logits."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from tailwise.common.chance import own_draws
from tailwise.networks.body import Body
from tailwise.networks.outputs import HEADS
from tailwise.networks.rules import Rule
from tailwise.settings import Architecture


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


@contextmanager
def in_float32() -> Iterator[None]:
    with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
        yield


class Classifier(nn.Module):
    """The head and the rule run in float32 whatever the encoder's precision.

    `encoder` is a `Body`, or any module with a `width`.
    """

    encoder: Any
    has_own_start: ClassVar[bool] = False  # whether a method must leave its first weights and its decay alone

    def __init__(self, architecture: Architecture, classes: int, encoder: Any = None) -> None:
        super().__init__()
        self.architecture, self.encoder = architecture, encoder or Body(architecture)
        self.head = HEADS[architecture.head](self.encoder.width, classes)
        self.rule = Rule(classes, self.encoder.width)
        self._initialise()

    def _initialise(self) -> None:
        if self.architecture.head == "linear" and self.architecture.backbone == "resnet32":
            nn.init.kaiming_normal_(self.head.weight)  # as in the long-tailed papers' code

    def forward(self, images: Tensor) -> Output:
        """The head's own logits, before the rule."""
        features = self.encoder(images)
        with in_float32():
            return Output(features, self.head(features))

    def answer(self, examples: Tensor) -> Output:
        """With the logits that predictions are made from."""
        output = self(examples)
        with in_float32():
            return Output(output.features, self.rule(*output))

    def scores(self, examples: Tensor) -> Tensor:
        return self.answer(examples).logits

    def distances(self, examples: Tensor, from_images: Tensor) -> Tensor:
        """How far the examples are from all that it knows, given how far they are from the training images."""
        return from_images

    def recognised(self, images: Tensor) -> Tensor:
        """Each image's class, for the curriculum's probe. It is −1 where RIDE's experts disagree."""
        features, logits = self(images)
        if self.architecture.variant != "experts":
            return logits.argmax(1)
        with in_float32():
            votes = self.head.each(features).argmax(2)
        return torch.where((votes == votes[0]).all(0), votes[0], -1)

    def grown(self, classes: int) -> Self:
        """A copy on the CPU with `classes` outputs and no rule. The added rows of the head are freshly drawn."""
        grown = type(self)(self.architecture, classes, copy.deepcopy(self.encoder).cpu().requires_grad_())
        for name, rows in self.head.state_dict().items():
            grown.head.state_dict()[name][: len(rows)] = rows
        return grown

    def regrouped(self, shares: Tensor) -> Self:
        """A copy on the CPU for other classes. Each row of the sparse `shares` mixes old classes into a new one."""
        with own_draws():
            new = type(self)(self.architecture, len(shares), copy.deepcopy(self.encoder).cpu())
        new.rule = type(self.rule)(len(shares), self.encoder.width)
        for part in ("head", "rule"):
            state = {name: value.cpu() for name, value in getattr(self, part).state_dict().items()}
            by_class = state.keys() & {"weight", "bias"} if part == "head" else state.keys()
            mixed = {name: torch.sparse.mm(shares, state[name].reshape(shares.shape[1], -1)) for name in by_class}
            mixed = {name: value.view(len(shares), *state[name].shape[1:]) for name, value in mixed.items()}
            getattr(new, part).load_state_dict(state | mixed)
        return new.eval()
