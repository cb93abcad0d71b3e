"""Gradient Reweighting (He, "Gradient Reweighting: Towards Imbalanced Class-Incremental Learning").

Defaults follow the author's code (JiangpengHe/imbalanced_cil). docs/gradient-reweighting.md has the
formulas, the points on which the paper differs, and the edge cases.
"""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from tailwise.common import ranks
from tailwise.common.errors import TailwiseError, choose
from tailwise.losses.counts import LEFT_OUT, as_counts, log_prior
from tailwise.losses.distillation import Distillation


def class_ratios(totals: Tensor, members: Tensor) -> Tensor:
    """α for each row's `members`: the smallest of their accumulated norms over each one's own. Others get 1."""
    return torch.where(members, torch.where(members, totals, math.inf).amin(1, keepdim=True) / totals, 1)


class GradientReweighter(nn.Module):
    """A loss whose backward pass gives a linear head rebalanced gradients, and the backbone ordinary ones.

    Make one for each phase of training. Old classes come first in the head. Under `torch.distributed`, it
    takes its norms over the batches of all ranks, so all must call it in step, with batches of one size.

    Args:
        counts: Images of each class in this phase's data, exemplars included.
        old_counts: Images that each old class has had in earlier phases. Leave out in the first phase.
        exemplars: How many of those are in this phase's data. By default, all of an old class's `counts`.
        gamma: Attenuates the new classes' gradients by exp(−γ · old share of all images); 0 is off.
        lambda_b: The base weight of distillation; 0 is off.
        class_balance: Scale each class's gradient by its accumulated norm (α).
        task_balance: Balance the old classes against the new (r).
        loss_balance: Match the size of the distillation gradient to that of the cross-entropy's (β).
        regularised_softmax: Add the log of the class prior to the logits.
        distribution_aware: Distil most the classes that lost most images.
        task_ratio: Damp the new classes by a/R, as the "code" does, or by a·R, as the "paper" does.
        prior_cap: Count at most this many images of any class in the prior.
    """

    accumulated: Tensor
    offset: Tensor
    groups: Tensor

    def __init__(
        self,
        counts: ArrayLike | Tensor,
        old_counts: ArrayLike | Tensor = (),
        *,
        exemplars: ArrayLike | Tensor | None = None,
        gamma: float = 1.0,
        lambda_b: float = 0.7,
        class_balance: bool = True,
        task_balance: bool = True,
        loss_balance: bool = True,
        regularised_softmax: bool = True,
        distribution_aware: bool = True,
        task_ratio: Literal["code", "paper"] = "code",
        prior_cap: int | None = None,
    ) -> None:
        super().__init__()
        counts, old_counts = as_counts(counts), as_counts(old_counts)
        self.known = len(old_counts)
        exemplars = counts[: self.known] if exemplars is None else as_counts(exemplars)
        if self.known > len(counts) or len(exemplars) != self.known or (exemplars > old_counts).any():
            raise TailwiseError("Each old class needs a count, and no more exemplars than it has had images.")
        old_images, new_images = float(old_counts.sum()), float(counts.sum() - exemplars.sum())
        if new_images <= 0:
            raise TailwiseError("A phase of Gradient Reweighting needs at least one new image.")

        self.class_balance, self.task_balance, self.loss_balance = class_balance, task_balance, loss_balance
        self.task_ratio = choose("task_ratio", task_ratio, ["code", "paper"])
        self.attenuation = math.exp(-gamma * old_images / (old_images + new_images))
        self.distillation = None
        if self.known > 1 and lambda_b > 0:  # a softmax over one old class has nothing to teach
            lost = (old_counts - exemplars) * distribution_aware
            self.distillation = Distillation(lost, lambda_b * math.sqrt(old_images / new_images))

        prior = counts if prior_cap is None else counts.clamp(max=prior_cap)
        offset = log_prior(prior) if regularised_softmax else LEFT_OUT * (counts == 0).float()
        is_old = torch.arange(len(counts)) < self.known
        self.register_buffer("offset", offset, persistent=False)
        self.register_buffer("groups", torch.stack([is_old, ~is_old]), persistent=False)
        self.register_buffer("accumulated", torch.zeros(len(counts)))

    def forward(
        self, features: Tensor, head: nn.Linear, targets: Tensor, teacher_logits: Tensor | None = None
    ) -> Tensor:
        """Cross-entropy plus distillation. Call `backward` on it and step the optimiser as usual.

        `targets` are labels, or class probabilities for mixed images. `teacher_logits` come from the
        previous phase's model on the same batch. The head's gradients are computed here in float32 and
        in closed form, and attached to the loss, so loss scaling and accumulation work unchanged.
        """
        with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
            features = features.float()
            bias = None if head.bias is None else head.bias.detach().float()
            logits = F.linear(features, head.weight.detach().float(), bias)
            if targets.ndim == 1:
                targets = (targets[:, None] == torch.arange(len(self.offset), device=targets.device)).float()
            log_p = (logits + self.offset).log_softmax(1)
            loss = -(targets * log_p).sum() / len(logits)

            # The last column stands for the bias: it is reweighted with its row but left out of every norm.
            inputs = F.pad(features.detach(), (0, 1), value=1)
            gradient = ranks.mean(((log_p.detach().exp() - targets) / len(logits)).T @ inputs)
            gradient = gradient * self._ratios(gradient[:, :-1].norm(dim=1))[:, None]

            if self.distillation is not None:
                if teacher_logits is None or teacher_logits.shape[1] != self.known:
                    raise TailwiseError(f"Pass the teacher's logits for the {self.known} old classes.")
                extra, error, differs = self.distillation(logits[:, : self.known], teacher_logits.detach().float())
                loss, distilled = loss + extra, ranks.mean(error.T @ inputs)
                if self.loss_balance:
                    size, differs = distilled[:, :-1].norm(), ranks.mean(differs.float()) > 0
                    distilled *= torch.where(differs & (size >= 1e-12), gradient[:, :-1].norm() / size, 0)
                gradient[: self.known] += distilled

            carrier = (head.weight * gradient[:, :-1]).sum()
            if head.bias is not None:
                carrier = carrier + (head.bias * gradient[:, -1]).sum()
            return loss + (carrier - carrier.detach())

    def _ratios(self, norms: Tensor) -> Tensor:
        """Add this step's gradient norms to the totals, and return α·r for every class."""
        if self.training:
            self.accumulated += torch.where(norms.sum() < math.inf, norms, 0)  # an overflowed step adds nothing
        totals = self.accumulated
        members = self.groups & (totals > 0)
        ratios = torch.ones_like(totals)
        if self.class_balance:
            ratios = class_ratios(totals, members).amin(0)
        if self.task_balance and self.known:
            old, new = (members * totals).sum(1) / members.sum(1)
            for_new = self.attenuation * (new / old if self.task_ratio == "code" else old / new)
            # The mean of an empty group is NaN, and then neither group is damped.
            ratios = ratios * torch.where(self.groups[0], new / old, for_new).clamp(max=1).nan_to_num(nan=1)
        return ratios
