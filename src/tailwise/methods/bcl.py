"""Balanced Contrastive Learning (Zhu et al.), with the CIFAR settings of sumyeongahn/CUDA_LTR."""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from tailwise.augment.jitter import contrastive_view
from tailwise.engine.stage import Batch, Objective, Stage
from tailwise.losses import BalancedSoftmaxLoss
from tailwise.methods.base import Method, Phase
from tailwise.networks.classifier import Classifier, in_float32
from tailwise.settings import Fraction, Positive


def balanced_contrast(anchors: Tensor, labels: Tensor, prototypes: Tensor, temperature: float) -> Tensor:
    """The keys are the anchors and one prototype per class. Each class counts once in an anchor's denominator."""
    keys = F.normalize(torch.cat([anchors, prototypes]))
    key_labels = torch.cat([labels, torch.arange(len(prototypes), device=labels.device)])
    similarities = keys[: len(anchors)] @ keys.T / temperature
    itself = torch.eye(*similarities.shape, dtype=torch.bool, device=labels.device)
    same = labels[:, None] == key_labels
    sizes = torch.cat([same.sum(1), same[:, len(anchors) :].sum(0) + 1])  # of each key's class
    denominator = (similarities - (sizes - same.float()).log()).masked_fill(itself, -torch.inf).logsumexp(1)
    positive = same & ~itself
    return (denominator - (similarities * positive).sum(1) / positive.sum(1)).mean()


class Contrasting(Objective):
    def __init__(self, counts: np.ndarray, width: int, method: "BCL") -> None:
        super().__init__()
        self.method, self.loss = method, BalancedSoftmaxLoss(counts)
        self.embed, self.embed_rows = (
            nn.Sequential(nn.Linear(width, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 128)) for _ in range(2)
        )

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        assert batch.views is not None
        method, count = self.method, len(batch.labels)
        features, logits = network(torch.cat([batch.images, *batch.views.unbind(1)]))
        with in_float32():
            anchors, prototypes = self.embed(features[count:]), self.embed_rows(network.head.weight)
            contrast = balanced_contrast(anchors, batch.labels.repeat(2), prototypes, method.contrast_temperature)
            return method.softmax_weight * self.loss(logits[:count], batch.labels) + method.contrast_weight * contrast


class BCL(Method):
    """Balanced Softmax, plus a class-balanced contrastive loss on two more views."""

    name = "bcl"
    needs = "pixels"
    mixes = False

    softmax_weight: float = Field(2.0, ge=0)
    contrast_weight: float = Field(0.6, ge=0)
    contrast_temperature: Positive = 0.1
    view_area: float = Field(0.2, gt=0, le=1)
    view_blur: Fraction = 0.5

    def views(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        return torch.stack(
            [contrastive_view(images, rng, area=self.view_area, blur=self.view_blur) for _ in range(2)], 1
        )

    def stage(self, phase: Phase) -> Stage:
        network, data = phase.network(), phase.data
        return Stage(
            network, data, Contrasting(data.counts, network.encoder.width, self), phase.settings, views=self.views
        )
