"""Random over-sampling. kaidic/LDAM-DRW draws by effective number; we draw evenly, which is almost the same."""

from tailwise.engine.samplers import balanced
from tailwise.engine.stage import Stage
from tailwise.methods.base import Method, Phase
from tailwise.methods.objectives import Supervised


class Oversample(Method):
    """Cross-entropy on batches that are drawn evenly over the classes."""

    name = "oversample"

    def stage(self, phase: Phase) -> Stage:
        return Stage(phase.network(), phase.data, Supervised(), phase.settings, sampler=balanced)
