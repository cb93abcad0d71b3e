"""Gradient Reweighting as a method. The formulas are in `tailwise.losses.GradientReweighter`."""

from typing import Literal

from pydantic import Field
from torch import Tensor

from tailwise.engine.stage import Batch, Objective, Stage
from tailwise.losses import GradientReweighter
from tailwise.memory import quota
from tailwise.methods.base import Method, Phase, Softmax
from tailwise.networks.classifier import Classifier


class Reweighting(Objective):
    def __init__(self, reweighter: GradientReweighter) -> None:
        super().__init__()
        self.reweighter = reweighter

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        features, logits = network(batch.images)
        teacher_logits = None if teacher is None else teacher(batch.images).logits
        return self.reweighter(features, network.head, batch.targets(logits.shape[1]), teacher_logits)


class GradientReweighting(Method):
    """Rebalances the head's gradients between classes, between old and new, and against distillation."""

    name = "gradient-reweighting"
    heads = ("linear",)
    incremental = True
    reproduced = True

    gamma: float = Field(1.0, ge=0)
    lambda_b: float = Field(0.7, ge=0)
    class_balance: bool = True
    task_balance: bool = True
    loss_balance: bool = True
    regularised_softmax: bool = True
    distribution_aware: bool = True
    task_ratio: Literal["code", "paper"] = "code"
    softmax_prior: Literal["code", "paper"] = "code"
    # A frozen backbone forgets nothing, and its memory is generous. So its head is better learnt anew, from the
    # exemplars and the new images as one long-tailed set, than distilled.
    relearn_frozen_head: bool = True

    def relearns_head(self) -> bool:
        return self.relearn_frozen_head

    def as_softmax(self) -> Softmax:
        return Softmax(self.regularised_softmax, self.class_balance)

    def objective(self, phase: Phase) -> Reweighting:
        known = phase.known
        capped = known and self.softmax_prior == "paper"
        reweighter = GradientReweighter(
            phase.data.counts,
            phase.old_counts,
            exemplars=phase.memory.counts[:known],
            prior_cap=max(1, quota(phase.settings, known)) if capped else None,
            **self.model_dump(exclude={"softmax_prior", "relearn_frozen_head"}),
        )
        return Reweighting(reweighter)

    def stage(self, phase: Phase) -> Stage:
        objective = self.objective(phase)
        teacher = None if objective.reweighter.distillation is None else phase.previous
        return Stage(phase.network(), phase.data, objective, phase.settings, teacher)
