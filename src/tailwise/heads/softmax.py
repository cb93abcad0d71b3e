"""Linear softmax heads, fitted side by side on arrays: a step or a pass is two matrix products for all of them.

A head's weights are (classes, width + 1), where the last column is the bias. Nothing here draws from PyTorch's
generator or needs its autograd.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import OptimizeResult, minimize
from torch import Tensor

from tailwise.data.examples import Examples
from tailwise.engine.loop import diverged
from tailwise.engine.samplers import InTurns
from tailwise.engine.schedule import learning_rate
from tailwise.losses.counts import LEFT_OUT
from tailwise.losses.gradient_reweighting import class_ratios
from tailwise.methods.base import Softmax
from tailwise.networks.head import Standardiser
from tailwise.settings import Settings

IN_MEMORY = 2**15  # embeddings. No more are in an epoch, unless the classes or the images are very many
_OF_EACH_CLASS, _LOGITS, _AT_A_TIME = 100, 2**22, 1024
Report = Callable[
    [Tensor, float, float | None], None
]  # hears each epoch's weights, the first head's loss, and the rate


@dataclass(frozen=True, eq=False)
class Problem:
    """Each head learns from all of `data` but the rows that it leaves out."""

    data: Examples
    standardiser: Standardiser
    softmax: Softmax
    left_out: Sequence[np.ndarray]  # a mask for each head
    decays: Sequence[float]  # and its weight decay

    @cached_property
    def _inputs(self) -> Tensor:
        return inputs(self.data.values(), self.standardiser)

    def zeros(self) -> Tensor:
        return torch.zeros(len(self.left_out), len(self.data.classes), self.data.shape[0] + 1)

    def offsets(self, rows: np.ndarray) -> Tensor:
        """What each head adds to its logits while it learns from `rows`, shaped (heads, classes, 1)."""
        labels, classes = self.data.labels[rows], len(self.data.classes)
        counts = np.stack([np.bincount(labels[~mask[rows]], minlength=classes) for mask in self.left_out])
        logs = np.log(counts.clip(1) / counts.sum(1, keepdims=True).clip(1)) * self.softmax.adds_prior
        return torch.from_numpy(np.where(counts > 0, logs, LEFT_OUT)).float()[..., None]

    def batches(self, rows: np.ndarray, size: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Inputs, labels, and for each head a row that is 1 for the images that it learns from."""
        run = max(1, _AT_A_TIME // size) * size
        for part in np.split(rows, range(run, len(rows), run)):
            if len(self.data) <= IN_MEMORY:
                values = self._inputs.index_select(0, torch.from_numpy(part))
            else:
                values = inputs(self.data.values(part), self.standardiser)
            taught = torch.from_numpy(~np.stack([mask[part] for mask in self.left_out])).float()
            labels = torch.from_numpy(self.data.labels[part])
            yield from zip(values.split(size), labels.split(size), taught.split(size, 1), strict=True)


def inputs(embeddings: np.ndarray, standardiser: Standardiser) -> Tensor:
    """As a head's weights read them."""
    return F.pad(standardiser(torch.from_numpy(embeddings)), (0, 1), value=1)


def _gradient(
    weights: Tensor, offsets: Tensor, values: Tensor, labels: Tensor, shares: Tensor
) -> tuple[Tensor, Tensor]:
    """Each head's cross-entropy, summed over the images by its row of `shares`, and the gradient of that."""
    logits = torch.addmm(offsets.view(-1, 1), weights.flatten(0, 1), values.T).view(*weights.shape[:2], -1)
    log_p, own = logits.log_softmax(1), labels.expand(len(weights), 1, -1)
    losses = -(log_p.gather(1, own)[:, 0] * shares).sum(1)
    errors = log_p.clamp_(min=-60).exp_().scatter_add_(1, own, torch.full(own.shape, -1.0)).mul_(shares[:, None])
    return losses, (errors.flatten(0, 1) @ values).view_as(weights)


@torch.inference_mode()
def by_steps(problem: Problem, settings: Settings, report: Report) -> Tensor:
    """Stochastic gradient descent with momentum, as the loop would do it. All heads take the same batches."""
    data, weights = problem.data, problem.zeros()
    velocity, totals = torch.zeros_like(weights), torch.zeros(weights.shape[:2])
    decays = torch.tensor(problem.decays).float()[:, None, None]
    size = max(IN_MEMORY, _OF_EACH_CLASS * len(data.classes), len(data) // settings.epochs)
    turns = InTurns(data, size, np.random.default_rng(settings.seed)) if len(data) > size else None
    for epoch in range(settings.epochs):
        rng = np.random.default_rng([settings.seed, 0, 0, epoch + 1])
        rng.integers(2**63)  # as the loop does, so that both take the same batches
        rows = rng.permutation(np.arange(len(data)) if turns is None else turns.at(epoch))
        offsets, loss, done = problem.offsets(rows), torch.zeros(()), 0
        for values, labels, taught in problem.batches(rows, settings.batch_size):
            shares = taught / taught.sum(1, keepdim=True).clamp(min=1)
            losses, gradient = _gradient(weights, offsets, values, labels, shares)
            velocity.mul_(settings.momentum).addcmul_(decays, weights)
            if problem.softmax.reweights:
                totals += gradient[..., :-1].norm(dim=2)
                velocity.addcmul_(gradient, class_ratios(totals, totals > 0)[..., None])
            else:
                velocity += gradient
            weights.add_(velocity, alpha=-learning_rate(settings, epoch, (done + len(labels) / 2) / len(rows)))
            loss, done = loss.add_(losses[0], alpha=len(labels)), done + len(labels)
        if not (weights.sum() + loss).isfinite():
            raise diverged(epoch)
        report(weights, float(loss) / len(rows), learning_rate(settings, epoch))
    return weights


@torch.inference_mode()
def by_lbfgs(problem: Problem, iterations: int, report: Report) -> Tensor:
    """The minimum of the mean cross-entropy plus half the decay times the squared weights, or the way there."""
    shape, rows = problem.zeros().shape, np.arange(len(problem.data))
    decays, offsets = torch.tensor(problem.decays).float()[:, None, None], problem.offsets(rows)
    batches = list(problem.batches(rows, max(1, _LOGITS // shape[:2].numel())))
    counts = torch.stack([taught.sum(1, keepdim=True) for *_, taught in batches]).sum(0)
    losses = torch.zeros(len(decays))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.from_numpy(flat).float().view(shape)
        losses.zero_()
        gradient = decays * weights
        penalty = float((gradient * weights).double().sum()) / 2
        for values, labels, taught in batches:
            part = _gradient(weights, offsets, values, labels, taught / counts)
            losses.add_(part[0])
            gradient += part[1]
        return float(losses.double().sum()) + penalty, gradient.flatten().double().numpy()

    def heard(intermediate_result: OptimizeResult) -> None:
        report(torch.from_numpy(intermediate_result.x).float().view(shape), float(losses[0]), None)

    options = {"maxiter": iterations, "ftol": 1e-7, "gtol": 1e-6}
    found = minimize(objective, np.zeros(shape.numel()), jac=True, method="L-BFGS-B", callback=heard, options=options)
    return torch.from_numpy(found.x).float().view(shape)
