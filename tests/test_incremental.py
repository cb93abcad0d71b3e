"""Each incremental baseline against its formula, in a phase with two old tasks and three new classes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.special import expit, softmax

from tailwise.engine.epochs import Epochs
from tailwise.engine.hardware import Hardware
from tailwise.engine.stage import Batch
from tailwise.methods import bic
from tailwise.methods.rebalance import rebalanced
from tailwise.methods.ssil import Separated
from tailwise.networks.rules import Affine, Rectified
from tests.formulas import (
    COUNTS,
    IMAGES,
    LABELS,
    ROWS,
    array,
    bce,
    ce,
    disturb,
    effective,
    finish,
    kd,
    loss,
    outputs,
    unit,
)
from tests.helpers import later_phase

OLD, NEW, TASKS = ROWS[:3], ROWS[3:], [slice(0, 2), slice(2, 4)]


class Started:
    """A method's first stage, with h and z from its network and teacher_h and u from the previous one."""

    def __init__(self, name, **settings):
        self.method, self.phase = later_phase(name, epochs=160, **settings)
        self.teacher_h, self.u = outputs(disturb(self.phase.previous))
        self.stages = self.method.stages(self.phase)
        self.stage = next(self.stages)
        self.network = disturb(self.stage.network)
        self.h, self.z = outputs(self.network)

    def embed(self, images):
        return self.network(torch.from_numpy(images.values()).movedim(-1, 1)).features.detach()


def test_lwf():
    s = Started("lwf")
    expected = ce(s.z[NEW, 4:], LABELS[NEW] - 4).mean() + kd(s.z[NEW, :4], s.u[NEW])
    assert loss(s.stage, rows=NEW) == approx(expected, rel=1e-5)
    assert not s.stage.data.counts[:4].any()


def test_icarl():
    s = Started("icarl")
    assert loss(s.stage) == approx(ce(s.z).mean() + bce(expit(s.z[:, :4]), expit(s.u)).mean(0).sum(), rel=1e-5)
    memory = s.phase.data
    s.method.fit_rule(s.network, s.phase, memory, s.embed)
    means = unit(np.array([unit(array(s.embed(memory)))[memory.labels == label].mean(0) for label in range(7)]))
    distances = np.square(unit(s.h)[:, None] - means).sum(2)
    np.testing.assert_allclose(array(s.network.scores(IMAGES)), 30 - 15 * distances, atol=1e-4)


def test_il2m():
    s = Started("il2m")
    s.network.head.bias.data += 20
    s.phase.previous.rule = Rectified(4)
    s.phase.previous.rule.on_arrival += torch.tensor([12 / 10, 9 / 10, 8 / 5, 0])  # mean logit / task's confidence
    data = s.phase.data
    s.method.fit_rule(s.network, s.phase, data, s.embed)
    z = array(s.network.head(s.embed(data)))
    now = np.array([z[data.labels == label, label].mean() for label in range(3)])
    factors = [*(np.array([12, 9, 8]) / now * z[data.labels >= 4].max(1).mean() / [10, 10, 5]), 1, 1, 1, 1]
    old_wins, new_wins = np.array([9.0, 1, 1, 1, 2, 2, 2]), np.array([1.0, 1, 1, 1, 2, 2, 3])
    scores = s.network.rule(None, torch.tensor(np.array([old_wins, new_wins])))
    np.testing.assert_allclose(scores, [old_wins, new_wins * factors], rtol=1e-5)


def test_weight_aligning():
    fresh = next(rebalanced(*later_phase("wa", weight_decay=5e-4)))
    assert fresh.network.head.weight[4:].norm(dim=1).tolist() == approx([1] * 3, abs=0.2)
    assert not fresh.network.head.bias[4:].any() and fresh.settings.weight_decay == approx(2e-4)
    short = next(rebalanced(*later_phase("wa", backbone="resnet32-conv", long_rows=False)))
    assert short.network.head.weight[4:].norm(dim=1).tolist() == approx([3**-0.5] * 3, abs=0.1)
    s = Started("wa")
    assert loss(s.stage) == approx(3 / 7 * ce(s.z).mean() + 4 / 7 * kd(s.z[:, :4], s.u), rel=1e-5)
    rows = array(s.network.head.weight)
    norms = np.linalg.norm(rows, axis=1)
    rows[4:] *= norms[:4].mean() / norms[4:].mean()
    np.testing.assert_allclose(array(finish(s.stages).head.weight), rows, rtol=1e-5)


def test_weight_aligning_with_a_whole_cross_entropy():
    s = Started("wa", distillation=2)
    assert loss(s.stage) == approx(ce(s.z).mean() + 2 * kd(s.z[:, :4], s.u), rel=1e-5)


def test_weight_aligning_clips_the_head_before_each_step_and_before_aligning():
    s = Started("wa", clip_head=True)
    head = s.network.head
    rows = array(head.weight)
    assert (rows < 0).any()
    z = s.h @ rows.clip(0).T + array(head.bias)
    assert loss(s.stage) == approx(3 / 7 * ce(z).mean() + 4 / 7 * kd(z[:, :4], s.u), rel=1e-5)
    head.weight.data.copy_(torch.from_numpy(rows))  # as the last step might leave them
    rows = rows.clip(0)
    norms = np.linalg.norm(rows, axis=1)
    rows[4:] *= norms[:4].mean() / norms[4:].mean()
    np.testing.assert_allclose(array(finish(s.stages).head.weight), rows, rtol=1e-5)


def test_bic():
    method, phase = later_phase("bic", epochs=160)
    _, u = outputs(disturb(phase.previous))
    phase.previous.rule = Affine(4)
    phase.previous.rule.scale[2:], phase.previous.rule.shift[2:] = 0.5, -1
    stages = method.stages(phase)
    stage = next(stages)
    stage.teacher.eval()
    _, z = outputs(disturb(stage.network))
    z[:, 2:4], u[:, 2:4] = 0.5 * z[:, 2:4] - 1, 0.5 * u[:, 2:4] - 1
    assert loss(stage) == approx(3 / 7 * ce(z).mean() + 4 / 7 * kd(z[:, :4], u), rel=1e-5)

    second = next(stages)
    assert second.data.counts.tolist() == (COUNTS - stage.data.counts).tolist() == [2, 2, 2, 1, 2, 2, 0]
    assert second.settings.epochs == 200
    second.objective.scale.data.fill_(0.8), second.objective.shift.data.fill_(2)
    z[:, 4:] = 0.8 * z[:, 4:] + 2
    assert loss(second) == approx(np.average(ce(z), weights=[0.5, 0.5, 1, 0.5, 0.5, 0.5, 0.5, 1]) + 0.05 * 4, rel=1e-5)
    np.testing.assert_allclose(array(finish(stages).scores(IMAGES)), z, atol=1e-4)


def test_bics_validation_images_stay_the_same_in_later_phases(rng):
    method, phase = later_phase("bic", exemplars="random")
    memory = method.remember(phase, None, rng)
    assert memory.counts.tolist() == np.minimum(COUNTS, 20).tolist()
    later = replace(phase, new=phase.new.select(np.arange(0)), memory=memory)
    before, after = ({image.tobytes() for image in bic.split(one)[1].values()} for one in (phase, later))
    assert before == after


def test_ssil(rng):
    s = Started("ssil")
    own = ce(s.z[OLD, :4], LABELS[OLD]).sum() + ce(s.z[NEW, 4:], LABELS[NEW] - 4).sum()
    pairs = [(softmax(s.u[:, task] / 2, 1), softmax(s.z[:, task] / 2, 1)) for task in TASKS]
    assert loss(s.stage) == approx((own + 4 * sum((q * np.log(q / p)).sum() for q, p in pairs)) / 8, rel=1e-5)
    is_old = s.stage.data.labels[s.stage.sampler(s.stage.data, 0, rng)] < 4
    batches = np.split(is_old, [s.stage.settings.batch_size])
    assert [(sum(~batch), sum(batch)) for batch in batches] == [(16, 4), (15, 4)]


def test_eeil():
    s = Started("eeil")
    distilled = sum(bce(softmax(s.z[:, task] / 2, 1), softmax(s.u[:, task] / 2, 1)).mean() for task in TASKS)
    assert loss(s.stage) == approx(ce(s.z).mean() + distilled, rel=1e-5)
    second = next(s.stages)
    assert second.data.counts.tolist() == [4, 4, 3, 2, 4, 4, 1]
    assert (second.settings.epochs, second.settings.learning_rate) == (40, 0.001)


def test_lucir():
    s = Started("lucir")
    cosines = unit(s.h) @ unit(array(s.network.head.weight)[:, 0]).T
    ranking = [max(0, 0.5 - cosines[i, LABELS[i]] + rival) for i in OLD for rival in sorted(cosines[i, 4:])[-2:]]
    turned = 1 - (unit(s.h) * unit(s.teacher_h)).sum(1).mean()
    expected = ce(s.network.head.scale.item() * cosines).mean() + 5 * np.sqrt(4 / 3) * turned + np.mean(ranking)
    assert loss(s.stage) == approx(expected, rel=1e-5)
    assert s.h.min() < 0


def test_podnet():
    s = Started("podnet")
    cosines = np.einsum("nd,ckd->nck", unit(s.h), unit(array(s.network.head.weight)))
    z = s.network.head.scale.item() * (softmax(cosines, 2) * cosines).sum(2)

    def profiles(network):
        maps = [array(stage) for stage in network.encoder.maps(IMAGES)]
        assert [(stage.shape[1], stage.min() < 0) for stage in maps] == [(16, True), (32, True), (64, True)]
        return [unit(np.hstack([(stage**2).sum(axis).reshape(8, -1) for axis in (2, 3)])) for stage in maps]

    pairs = zip(profiles(s.network), profiles(s.phase.previous), strict=True)
    spatial = np.mean([np.linalg.norm(ours - theirs, axis=1) for ours, theirs in pairs])
    flat = 1 - (unit(s.h) * unit(s.teacher_h)).sum(1).mean()
    assert loss(s.stage) == approx(ce(z).mean() + np.sqrt(7 / 3) * (3 * spatial + flat), rel=1e-5)


@pytest.mark.parametrize("name", ["lucir", "podnet", "lwf"])
def test_old_rows_escape_both_gradient_and_decay(name, rng):
    s = Started(name, weight_decay=0.1)
    before = s.network.head.weight.clone()
    Epochs(s.stage, Hardware(torch.device("cpu")), None).train(0, rng, lambda share: None)
    assert (s.network.head.weight != before).flatten(1).any(1).tolist() == [False] * 4 + [True] * 3


NOMINAL = np.array([4, 4, 3, 2, 50, 50, 50])  # each new class counts as the largest that there has been


def test_foster():
    method, phase = later_phase("foster")
    old_h, u = outputs(disturb(phase.previous))
    stages = method.stages(phase)
    stage = next(stages)
    boosted = stage.network.eval()
    assert torch.equal(boosted.head.weight[:4, :64], phase.previous.head.weight)
    disturb(boosted.encoder.new)
    h, z = outputs(boosted)
    np.testing.assert_allclose(h[:, :64], old_h)
    auxiliary = array(stage.objective.auxiliary(torch.from_numpy(h[:, 64:]).float()))
    assert loss(stage) == approx(
        ce(z / effective(0.975, NOMINAL)).mean() + ce(auxiliary).mean() + kd(z[:, :4], u), rel=1e-5
    )

    second = next(stages)
    _, student = outputs(disturb(second.network))
    assert loss(second) == approx(kd(student, z + 2 * np.log(effective(0.97, NOMINAL))), rel=1e-5)
    assert (stage.settings.epochs, second.settings.epochs, second.settings.weight_decay) == (170, 130, 0)
    assert finish(stages) is second.network


def test_mafdrc():
    s = Started("mafdrc")
    np.testing.assert_allclose(s.u, array(s.phase.previous.head.each(torch.from_numpy(s.teacher_h).float())[1]))
    assert torch.equal(s.network.encoder.branches[0].weight, s.phase.previous.encoder.branches[1].weight)
    assert loss(s.stage, rows=NEW) == approx(ce(s.z[NEW, 4:], LABELS[NEW] - 4).mean(), rel=1e-5)

    fusion = next(s.stages)
    h, _ = outputs(disturb(fusion.network))
    old, new = (half @ array(s.network.head.weight).T + array(s.network.head.bias) for half in np.hsplit(h, 2))
    z = old + new + 1.2 * np.log(COUNTS / COUNTS.sum())
    branches = np.concatenate([ce(old)[OLD], ce(new)]).mean()
    expected = 0.8 * ce(z).mean() + 0.2 * branches + 4 * kd(z[:, :4], s.u) + kd(z[:, 4:], s.z[:, 4:])
    assert loss(fusion) == approx(expected, rel=1e-5)


def test_bic_leaves_small_classes_most_of_their_images_however_large_the_memory():
    assert bic.split(later_phase("bic", memory=1000)[1])[1].counts.tolist() == [2, 2, 2, 1, 3, 2, 0]


def test_ssil_with_one_new_class_is_one_softmax():
    logits, labels = torch.randn(8, 5), LABELS.clip(max=4)
    own = Separated(TASKS, 4, separate=False).supervised(logits, Batch(IMAGES, torch.from_numpy(labels)))
    assert own.item() == approx(ce(array(logits), labels).mean())


def test_podnet_has_no_relu_after_a_block():
    backbone, seen = later_phase("podnet")[1].previous.encoder.backbone, []
    for block in (block for stage in backbone.stages for block in stage):
        block.conv1.register_forward_pre_hook(lambda layer, inputs: seen.append(bool(inputs[0].min() < 0)))
    backbone(torch.randn(2, 3, 8, 8))
    assert seen == [False] + [True] * 14
