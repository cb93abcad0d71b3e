"""What a method hands to the loop: a network, the images it learns from, and what it minimises."""

from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from tailwise.common import ranks
from tailwise.data.examples import Examples
from tailwise.engine.samplers import Sampler, shuffled
from tailwise.networks.classifier import Classifier
from tailwise.settings import Staging


class Batch(NamedTuple):
    """Augmented 8-bit images. If they are mixed, `share` of each target is `labels` and the rest `partners`."""

    images: Tensor
    labels: Tensor
    partners: Tensor | None = None
    share: Tensor | None = None
    plain_mean: bool = False  # divide weighted losses by the batch size, not by the sum of the weights
    views: Tensor | None = None  # (N, V, 3, H, W): further views of each image, if the stage asks for them

    def mean(self, loss: Callable[[Tensor], Tensor], class_weights: Tensor | None = None) -> Tensor:
        """The mean of `loss(labels)`, which has one value per image, over both labels of mixed images."""

        def term(labels: Tensor, share: Tensor | None) -> Tensor:
            losses = loss(labels) if share is None else loss(labels) * share
            if class_weights is None:
                return losses.mean()
            weights = class_weights[labels]
            return (losses * weights).sum() / (len(labels) if self.plain_mean else ranks.mean(weights.sum()))

        if self.partners is None or self.share is None:
            return term(self.labels, None)
        return term(self.labels, self.share) + term(self.partners, 1 - self.share)

    def cross_entropy(self, logits: Tensor, class_weights: Tensor | None = None) -> Tensor:
        return self.mean(lambda labels: F.cross_entropy(logits, labels, reduction="none"), class_weights)

    def targets(self, classes: int) -> Tensor:
        """The labels, or class probabilities if the images are mixed."""
        if self.partners is None or self.share is None:
            return self.labels
        own, other = F.one_hot(self.labels, classes).float(), F.one_hot(self.partners, classes).float()
        return other.lerp(own, self.share[:, None])


class Objective(nn.Module):
    """A method's loss. Its persistent buffers are checkpointed.

    On CUDA, `forward` is recorded once and replayed. So it must not read a tensor's value on the host,
    and whatever changes during a stage must live in a buffer and change in place. The exception is `mode`,
    which `start_epoch` may change and `forward` may branch on.

    Under torchrun, a batch is one rank's equal part of the whole, and the ranks' gradients are averaged. Take
    any other sum over the batch through `ranks.mean`.
    """

    mode: Hashable = None

    def start_epoch(self, epoch: int) -> None:
        """Called before every epoch, the first after a resume included."""

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class Stage:
    """`settings` give the schedule and the augmentation. Parameters that require no gradient stay fixed."""

    network: Classifier
    data: Examples
    objective: Objective
    settings: Staging
    teacher: Classifier | None = None
    sampler: Sampler = shuffled
    views: Callable[[Tensor, np.random.Generator], Tensor] | None = None  # from unaugmented images to `Batch.views`
    in_eval_mode: tuple[nn.Module, ...] = ()  # whose BatchNorm statistics stay fixed
    constant: tuple[nn.Module, ...] = ()  # which are in eval mode and never change, so that no checkpoint holds them
    fixed_rows: int = 0  # the first so many classes' rows of the head stay as they are, weight decay or not
    undecayed: tuple[Tensor, ...] = ()
    after_epoch: Callable[[np.ndarray], None] = lambda order: None  # hears the epoch's rows of `data`, before any score


Stages = Generator[Stage, None, Classifier]  # returns the finished network
