"""PODNet (Douillard et al.), as in xialeiliu/Long-Tailed-CIL, whose classification loss comes to cross-entropy.

The maps of a timm ResNet are taken after their ReLU, and those of resnet32 before it, as in the paper. The paper's own
code also starts new proxies by k-means, has a cosine schedule and ends by tuning the head on balanced batches. The
long-tailed tables that we compare with have none of those, and `--rebalance lws` in place of the last.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from tailwise.engine.stage import Batch, Objective, Stage
from tailwise.methods.base import Incremental, Phase
from tailwise.networks.backbones.resnet32 import pooled
from tailwise.networks.classifier import Classifier, in_float32


def _profile(maps: Tensor) -> Tensor:
    squares = maps.float().square()
    return F.normalize(torch.cat([squares.sum(3).flatten(1), squares.sum(2).flatten(1)], 1))


class PooledOutputs(Objective):
    def __init__(self, spatial: float, flat: float) -> None:
        super().__init__()
        self.spatial, self.flat = spatial, flat

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        assert teacher is not None
        maps, taught = network.encoder.maps(batch.images), teacher.encoder.maps(batch.images)
        with in_float32():
            features = pooled(maps[-1]).float()
            flat = 1 - F.cosine_similarity(features, pooled(taught[-1]).float())
            # PyTorch's norm has the gradient 0 at 0, where a student that still equals its teacher stands.
            spatial = torch.stack([(_profile(a) - _profile(b)).norm(dim=1) for a, b in zip(maps, taught, strict=True)])
            return batch.cross_entropy(network.head(features)) + self.spatial * spatial.mean() + self.flat * flat.mean()


class PODNet(Incremental):
    """Ten proxies per class, and distillation of every stage's pooled feature maps."""

    name = "podnet"
    defaults: ClassVar[Mapping[str, Any]] = {"head": "proxies", "variant": "unrectified"}
    other_variants = ("signed",)
    revision = 1
    reproduced = True
    heads = ("proxies",)
    needs = "resnet"

    spatial_weight: float = Field(3.0, ge=0)
    flat_weight: float = Field(1.0, ge=0)

    def objective(self, phase: Phase) -> Objective:
        factor = math.sqrt(len(phase.new.classes) / max(1, phase.added))
        return PooledOutputs(factor * self.spatial_weight, factor * self.flat_weight)

    def stage(self, phase: Phase) -> Stage:
        return replace(super().stage(phase), fixed_rows=phase.known)
