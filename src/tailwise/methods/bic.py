"""Bias Correction (Wu et al.), as in xialeiliu/Long-Tailed-CIL.

The reference stops at a class with too few images. Here a class gives up two images or a tenth at most, always
keeps one to learn from, and counts as much in the second stage as the others. That stage has the recipe's rate.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from tailwise.data.examples import Examples
from tailwise.engine.stage import Batch, Objective, Stage, Stages
from tailwise.memory import quota, select
from tailwise.methods.base import Embed, Incremental, Phase
from tailwise.methods.objectives import Distilling
from tailwise.networks.classifier import Classifier
from tailwise.networks.rules import Affine


class Corrected(Distilling):
    """Earlier phases' corrections apply to the network and to its teacher alike."""

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        assert teacher is not None
        return self.total(network.scores(batch.images), batch, teacher.scores(batch.images))


class Correction(Objective):
    weights: Tensor

    def __init__(self, counts: np.ndarray, known: int) -> None:
        super().__init__()
        self.known, self.scale, self.shift = known, nn.Parameter(torch.ones(())), nn.Parameter(torch.zeros(()))
        self.register_buffer("weights", torch.from_numpy(1 / counts.clip(1)).float(), persistent=False)

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        old, new = network.scores(batch.images).tensor_split([self.known], 1)
        return (
            batch.cross_entropy(torch.cat([old, self.scale * new + self.shift], 1), self.weights) + 0.05 * self.shift**2
        )


def split(phase: Phase) -> tuple[Examples, Examples, int]:
    """The images to learn from, the lasting validation set, and its quota. In the memory, that set comes first."""
    data, per_class = phase.data, quota(phase.settings, len(phase.new.classes))
    most, rng = min(math.ceil(per_class / 10), max(0, per_class - 1)), np.random.default_rng(phase.settings.seed)
    held = np.zeros(len(data), dtype=bool)
    for rows in data.rows_by_class():
        remembered_first = np.concatenate([rows[rows >= len(phase.new)], rng.permutation(rows[rows < len(phase.new)])])
        held[remembered_first[: min(most, len(rows) - 1, max(2, math.ceil(len(rows) / 10)))]] = True
    return data.select(~held), data.select(held), most


class BiC(Incremental):
    """Replay with distillation; then a scale and a shift for the new logits are fitted to held-out exemplars."""

    name = "bic"
    has_own_rule = True

    def objective(self, phase: Phase) -> Objective:
        return Corrected(phase.old_share, 1 - phase.old_share)

    def stages(self, phase: Phase) -> Stages:
        (learnt, held, _), stage = split(phase), self.stage(phase)
        network, rule = stage.network, Affine(len(phase.new.classes))
        if phase.previous is not None:
            teacher = phase.previous.grown(phase.known)
            if phase.previous_method == self.name:
                teacher.rule = phase.previous.rule
            stage = replace(stage, teacher=teacher)
            rule.continuing(teacher.rule)
        network.rule = rule
        yield replace(stage, data=learnt)
        if held.counts[: phase.known].any() and held.counts[phase.known :].any():
            correction = Correction(held.counts, phase.known)
            settings = phase.finishing(200 / 160, weight_decay=0, evaluate_every=0)
            yield Stage(network.requires_grad_(False), held, correction, settings, in_eval_mode=(network,))
            rule.scale[phase.known :], rule.shift[phase.known :] = correction.scale.detach(), correction.shift.detach()
        return network

    def remember(self, phase: Phase, embed: Embed, rng: np.random.Generator) -> Examples:
        learnt, held, most = split(phase)
        per_class = quota(phase.settings, len(phase.new.classes)) - most
        return held.joined(select(learnt, per_class, embed if phase.settings.exemplars == "herding" else None, rng))
