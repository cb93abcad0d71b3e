"""FOSTER (Wang et al.; G-U-N/ECCV22-FOSTER), with the recipe's augmentation.

The model that is scored, herded with and saved is the compressed one; the reference reports the boosted one,
which is twice the size of every other method's and is not what the next phase starts from.
`epochs` is the first phase's 200, of which boosting takes 170 and compression 130.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from tailwise.engine.stage import Batch, Objective, Stage, Stages
from tailwise.losses import effective_number_weights
from tailwise.losses.distillation import TEMPERATURE, soft_targets
from tailwise.methods.base import Incremental, Phase
from tailwise.methods.objectives import Supervised
from tailwise.networks.classifier import Classifier, in_float32


class SideBySide(nn.Module):
    def __init__(self, old: Classifier, new: Classifier) -> None:
        super().__init__()
        self.old, self.new, self.width = old.encoder.requires_grad_(False), new.encoder, 2 * old.encoder.width

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self.old(images), self.new(images)], 1)


class Boosting(Objective):
    weights: Tensor

    def __init__(self, weights: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.where(weights > 0, weights, 1), persistent=False)
        self.auxiliary = nn.Linear(width, len(weights))

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        assert teacher is not None
        features, logits = network(batch.images)
        with in_float32():
            old, new = features.chunk(2, 1)
            taught = teacher.head(old)  # the old half of the features is the teacher's own
            supervised = batch.cross_entropy(logits / self.weights) + batch.cross_entropy(self.auxiliary(new))
            return supervised + soft_targets(logits[:, : taught.shape[1]], taught)


class Compression(Objective):
    weights: Tensor

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("weights", torch.where(weights > 0, weights, 1), persistent=False)

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        assert teacher is not None
        targets = F.normalize((teacher(batch.images).logits / TEMPERATURE).softmax(1) * self.weights, p=1)
        return F.cross_entropy(network(batch.images).logits / TEMPERATURE, targets)


class FOSTER(Incremental):
    """Adds a second backbone for what the first misses, then distils the two into one."""

    name = "foster"
    heads = ("linear",)
    needs = "pixels"
    revision = 1

    boosting_beta: float = Field(0.98, ge=0, lt=1)
    boosting_beta_step: float = Field(0.005, ge=0)  # by which it falls in each later phase
    compression_beta: float = Field(0.97, ge=0, lt=1)
    real_counts: bool = False  # the reference takes every new class to be as large as the largest of all

    def is_balanced(self, later: bool) -> bool:
        return later

    def stages(self, phase: Phase) -> Stages:
        network, data, previous = phase.network(), phase.data, phase.previous
        if previous is None:
            yield Stage(network, data, Supervised(), phase.lasting(1, schedule="cosine"))
            return network
        both = SideBySide(phase.network(), phase.network())
        boosted, width = Classifier(network.architecture, len(data.classes), both), network.encoder.width
        boosted.head.weight.data[: phase.known, :width] = previous.head.weight.data
        boosted.head.bias.data[: phase.known] = previous.head.bias.data
        beta = max(0, self.boosting_beta - self.boosting_beta_step * (len(phase.tasks) - 1))
        counts = data.counts
        if not self.real_counts:
            counts[phase.known :] = max(counts.max(), phase.old_counts.max())
        objective = Boosting(effective_number_weights(counts, beta), width)
        yield Stage(
            boosted, data, objective, phase.lasting(0.85, schedule="cosine"), previous, in_eval_mode=(both.old,)
        )
        compression = Compression(effective_number_weights(counts, self.compression_beta))
        yield Stage(network, data, compression, phase.lasting(0.65, schedule="cosine", weight_decay=0), boosted)
        return network
