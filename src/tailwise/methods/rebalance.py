"""Correcting a finished network's bias towards large classes.

cRT, τ-norm and LWS follow facebookresearch/classifier-balancing, at the run's own rate and batch size. After an
incremental method, LWS is the second stage of "Long-Tailed Class Incremental Learning" (Liu et al.), at the
constant rate of the Gradient Reweighting paper. Logit adjustment is the post-hoc form of Menon et al.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tailwise.common.errors import TailwiseError
from tailwise.data.examples import Examples
from tailwise.data.listing import Labelled
from tailwise.engine.samplers import balanced, cycled
from tailwise.engine.stage import Batch, Objective, Stage, Stages
from tailwise.methods.base import Method, Phase
from tailwise.networks.classifier import Classifier
from tailwise.networks.rules import Affine, NearestMean
from tailwise.settings import Settings

_HEADS = {"crt": ("linear", "cosine"), "tau-norm": ("linear",)}


def check(method: Method, settings: Settings) -> None:
    kind = settings.rebalance
    if kind != "none" and method.has_own_rule:
        raise TailwiseError(f"The method {method.name} fits its own predictions, so {kind} cannot rebalance them.")
    if kind == "logit-adjust" and method.is_balanced(later=True):
        raise TailwiseError(f"The method {method.name} corrects for the prior already; logit-adjust would do it twice.")
    if kind in _HEADS and settings.head not in _HEADS[kind]:
        raise TailwiseError(f"{kind} needs a linear head, not {settings.head!r}. Use --rebalance lws.")


class OnScores(Objective):
    def forward(self, network: Classifier, batch: Batch, teacher: Classifier | None) -> Tensor:
        return batch.cross_entropy(network.scores(batch.images))


def in_fours(data: Labelled, epoch: int, rng: np.random.Generator) -> np.ndarray:
    """Cycle through the classes, and through each one's images, four at a time."""
    labels = cycled(np.flatnonzero(data.counts), -(-len(data) // 4), rng).repeat(4)[: len(data)]
    by_class = zip(data.rows_by_class(), np.bincount(labels, minlength=len(data.classes)), strict=True)
    order = np.empty_like(labels)
    order[np.argsort(labels, kind="stable")] = np.concatenate([cycled(rows, n, rng) for rows, n in by_class if n])
    return order


def rebalanced(method: Method, phase: Phase) -> Stages:
    """The method's own stages, and then those of `settings.rebalance`."""
    kind, data, classes = phase.settings.rebalance, phase.data, len(phase.new.classes)
    if kind == "none":
        return (yield from method.stages(phase))
    phase.need_every_class("Rebalancing")
    network = yield from method.stages(phase)
    if kind == "crt":
        network = type(network)(network.architecture, classes, network.encoder.requires_grad_(False))
        yield Stage(network, data, OnScores(), phase.finishing(10 / 200, schedule="cosine"), sampler=balanced)
        return network

    network.rule = rule = Affine(classes)
    network.requires_grad_(False)
    if kind == "logit-adjust":
        rule.shift.copy_(-phase.settings.tau * torch.from_numpy(data.counts / len(data)).log())
    elif kind == "tau-norm":
        rule.scale.copy_(network.head.weight.norm(dim=1).clamp(min=1e-12) ** -phase.settings.tau)
        rule.shift.copy_(-rule.scale * network.head.bias.cpu())
    elif not method.incremental:
        rule.scale.requires_grad_()
        yield Stage(network, data, OnScores(), phase.finishing(5 / 200, schedule="cosine"), sampler=balanced)
    else:
        if phase.previous is not None:
            rule.continuing(phase.previous.rule).shift.zero_()
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(name in ("rule.scale", "head.weight", "head.bias"))
        stage = Stage(network, data, OnScores(), phase.finishing(30 / 160), sampler=in_fours)
        yield replace(stage, in_eval_mode=(network.encoder,), fixed_rows=phase.known)
    return network


def retuned(network: Classifier, exemplars: Examples, settings: Settings) -> Stages:
    """After classes are merged: the head alone learns on from where it stands, on balanced batches of exemplars."""
    if not exemplars.counts.all():
        raise TailwiseError("Merging classes needs exemplars of every class, and this model kept none of some.")
    if not isinstance(network.rule, NearestMean):  # which does not read the head
        network.requires_grad_(False).head.requires_grad_()
        epochs = max(10, 200 // -(-len(exemplars) // settings.batch_size))  # about 200 steps
        changes = {"epochs": epochs, "schedule": "cosine", "augment": "none"}
        stage = Stage(network, exemplars, OnScores(), Phase.first(settings, exemplars).finishing(1, **changes))
        yield replace(stage, sampler=balanced, in_eval_mode=(network.encoder,))
    return network
