"""Weight Aligning (Zhao et al.), as in G-U-N/PyCIL."""

from dataclasses import replace

from pydantic import Field
from torch import Tensor, nn

from tailwise.engine.stage import Batch, Objective, Stage, Stages
from tailwise.methods.base import Incremental, Phase
from tailwise.methods.objectives import Distilling
from tailwise.networks.classifier import Classifier


class Clipping(Objective):
    """Sets the head's negative weights to zero between any two steps."""

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self.objective = objective

    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        network.head.weight.data.clamp_(min=0)
        return self.objective(network, batch, teacher)


class WeightAligning(Incremental):
    """Replay with distillation; then the new rows of the head are scaled to the old rows' length."""

    name = "wa"
    heads = ("linear",)
    revision = 1

    later_decay: float = Field(0.4, ge=0)  # as a share of the first phase's weight decay: 2e-4 after 5e-4
    long_rows: bool = True  # new rows start at a length of about 1, not as any other method's: 0.58 on resnet32-conv
    distillation: float | None = Field(None, ge=0)  # beside a whole cross-entropy, in place of the classes' shares
    clip_head: bool = False  # to positive weights, as in the paper and unlike in PyCIL

    def objective(self, phase: Phase) -> Objective:
        if self.distillation is not None:
            return Distilling(self.distillation)
        return Distilling(phase.old_share, 1 - phase.old_share)

    def stage(self, phase: Phase) -> Stage:
        stage = super().stage(phase)
        if self.clip_head:
            stage = replace(stage, objective=Clipping(stage.objective))
        if stage.network.has_own_start:
            return stage
        # Aligning compares lengths, so it matters that new rows start at about 1 and then shrink slowly.
        if phase.added and self.long_rows:
            nn.init.kaiming_uniform_(stage.network.head.weight.data[phase.known :], nonlinearity="linear")
        stage.network.head.bias.data[phase.known :] = 0
        decay = phase.settings.weight_decay * (self.later_decay if phase.known else 1)
        return replace(stage, settings=phase.lasting(1, weight_decay=decay))

    def stages(self, phase: Phase) -> Stages:
        network = yield from super().stages(phase)
        if self.clip_head:
            network.head.weight.data.clamp_(min=0)
        if phase.known and phase.added:
            old, new = network.head.weight.detach().split([phase.known, phase.added])
            new *= old.norm(dim=1).mean() / new.norm(dim=1).mean().clamp(min=1e-12)
        return network
