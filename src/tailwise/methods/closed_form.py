"""Heads for a frozen backbone that take no gradient steps. The order in which classes arrive cannot matter."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field

from tailwise.engine.stage import Stages
from tailwise.methods.base import Method, Phase
from tailwise.networks.classifier import Classifier
from tailwise.networks.head import Head, Standardiser
from tailwise.settings import Architecture


class _ClosedForm(Method):
    incremental = True
    has_own_rule = True
    takes_steps = False
    needs = "embeddings"

    def stages(self, phase: Phase) -> Stages:
        yield from ()
        network: Classifier
        if phase.previous is None:  # on the raw features, since a fitted centre would depend on the first classes
            encoder = Standardiser(phase.new.shape[0])
            network = Head(phase.settings.part(Architecture), len(phase.new.classes), encoder)
        else:
            network = phase.network()
        with torch.no_grad():
            network.head.weight.copy_(self.solve(network, phase))
        return network

    def solve(self, network: Classifier, phase: Phase) -> torch.Tensor:
        raise NotImplementedError


class NearestClassMean(_ClosedForm):
    """The nearest class mean by cosine (SimpleCIL), on a frozen backbone."""

    name = "ncm"
    defaults: ClassVar[Mapping[str, Any]] = {"head": "cosine"}
    heads = ("cosine",)
    uses_memory = False

    def solve(self, network: Classifier, phase: Phase) -> torch.Tensor:
        """The head's rows are the class means themselves, so with the counts they give back the sums."""
        old = np.zeros(len(phase.new.classes))
        data = phase.data
        if phase.previous_method == self.name:
            old[: phase.known], data = phase.old_counts, phase.new
        else:
            phase.need_every_class("On another method's model, ncm")
        sums = network.head.weight.double() * torch.from_numpy(old)[:, None]
        sums.index_add_(0, torch.from_numpy(data.labels), network.encoder(torch.from_numpy(data.values())).double())
        return sums / torch.from_numpy(old + data.counts).clamp(min=1)[:, None]


class Ridge(_ClosedForm):
    """Class-balanced ridge regression on random ReLU features (AIR), on a frozen backbone."""

    # AIR (ZHUANGHP/Analytic-continual-learning) keeps a 0.5 GB matrix for each class that may recur. We keep
    # the features and solve again, and we scale the penalty by their size so that it suits any backbone.
    name = "ridge"
    defaults: ClassVar[Mapping[str, Any]] = {"head": "projected"}
    heads = ("projected",)
    keeps_everything = True

    ridge_penalty: float = Field(0.01, gt=0)

    def solve(self, network: Classifier, phase: Phase) -> torch.Tensor:
        data = phase.data
        labels, classes = torch.from_numpy(data.labels), len(data.classes)
        roots = torch.from_numpy(data.counts * classes).double().rsqrt()[labels, None]  # squared, they sum to 1

        def weighted(rows: slice) -> tuple[torch.Tensor, torch.Tensor]:
            expanded = network.head.expand(torch.from_numpy(data.values(rows)))
            return expanded * roots[rows], F.one_hot(labels[rows], classes) * roots[rows]

        def solved(gram: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
            gram.diagonal().add_(self.ridge_penalty * gram.trace() / 100 + 1e-30)
            return torch.cholesky_solve(right, torch.linalg.cholesky(gram))

        width = network.head.weight.shape[1]
        if len(data) < width:  # the same solution from the smaller system
            inputs, targets = weighted(slice(None))
            return solved(inputs @ inputs.T, targets).T @ inputs
        gram, right = torch.zeros(width, width, dtype=torch.float64), torch.zeros(width, classes, dtype=torch.float64)
        for start in range(0, len(data), 2048):
            inputs, targets = weighted(slice(start, start + 2048))
            gram.addmm_(inputs.T, inputs)
            right.addmm_(inputs.T, targets)
        return solved(gram, right).T
