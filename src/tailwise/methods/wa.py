"""Weight Aligning (Zhao et al.), as in G-U-N/PyCIL."""

from tailwise.engine.stage import Objective, Stages
from tailwise.methods.base import Incremental, Phase
from tailwise.methods.objectives import Distilling


class WeightAligning(Incremental):
    """Replay with distillation; then the new rows of the head are scaled to the old rows' length."""

    name = "wa"
    heads = ("linear",)

    def objective(self, phase: Phase) -> Objective:
        return Distilling(phase.old_share, 1 - phase.old_share)

    def stages(self, phase: Phase) -> Stages:
        network = yield from super().stages(phase)
        if phase.known and phase.added:
            old, new = network.head.weight.detach().split([phase.known, phase.added])
            new *= old.norm(dim=1).mean() / new.norm(dim=1).mean().clamp(min=1e-12)
        return network
