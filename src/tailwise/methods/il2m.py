"""IL2M (Belouadah and Popescu). A class whose mean logit is not positive, as a rare one's may be, is left alone."""

import torch

from tailwise.data.examples import Examples
from tailwise.engine.stage import Stage
from tailwise.methods.base import Embed, Incremental, Phase
from tailwise.methods.objectives import Supervised
from tailwise.networks.classifier import Classifier
from tailwise.networks.rules import Rectified


class IL2M(Incremental):
    """Replay; where a new class wins, old logits are raised to where they stood when their class arrived."""

    name = "il2m"
    has_own_rule = True

    def stage(self, phase: Phase) -> Stage:
        return Stage(phase.network(), phase.data, Supervised(), phase.settings)

    @torch.no_grad()
    def fit_rule(self, network: Classifier, phase: Phase, remembered: Examples, embed: Embed) -> None:
        data, known = phase.data, phase.known
        labels, batches = torch.from_numpy(data.labels), map(network.head, embed(data).split(1024))
        own, top = torch.cat(
            [
                torch.stack([logits.cpu().gather(1, part[:, None])[:, 0], logits.amax(1).cpu()])
                for logits, part in zip(batches, labels.split(1024), strict=True)
            ],
            1,
        )
        means = labels.bincount(own, len(data.classes)) / torch.from_numpy(data.counts)
        confidence = top[: len(phase.new)].mean()
        relative = torch.where((means > 0) & (confidence > 0), means / confidence, 0)

        network.rule = rule = Rectified(len(data.classes))
        rule.is_new[known:] = 1
        rule.on_arrival.copy_(relative)  # which stands in for classes that another method has learnt
        if phase.previous is not None and isinstance(phase.previous.rule, Rectified):
            rule.on_arrival[:known] = phase.previous.rule.on_arrival
        rule.factor.copy_(torch.where((rule.on_arrival > 0) & (relative > 0), rule.on_arrival / relative, 1))
