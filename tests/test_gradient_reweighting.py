import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tailwise import TailwiseError
from tailwise.losses import GradientReweighter

FEATURES = torch.tensor([[1.0, 0], [0, 1], [1, 1], [1, -1]])
LABELS = torch.tensor([0, 2, 2, 3])
TEACHER = FEATURES @ torch.tensor([[1.5, 0], [0.5, 1]]).T
COUNTS, OLD_COUNTS = [20, 20, 50, 10], [100, 30]
# The gradients of the cross-entropy and of the distillation in the worked example; the bias comes last.
G = torch.tensor(
    [
        [0.004599, -0.035547, 0.033453],
        [0.100013, 0.115867, 0.178445],
        [0.118291, -0.355954, -0.012781],
        [-0.222903, 0.275634, -0.199117],
    ]
)
K = torch.tensor([[-0.038340, -0.002363, -0.038340], [0.004793, 0.000295, 0.004793], [0, 0, 0], [0, 0, 0]])


def example_head():
    head = nn.Linear(2, 4)
    head.load_state_dict({"weight": torch.tensor([[1, 0], [0, 1], [0.5, 0.5], [-0.5, 0.5]]), "bias": torch.zeros(4)})
    return head


def step(reweighter, before=None, features=FEATURES, labels=LABELS, teacher=TEACHER):
    """The loss, and the head's gradient with the bias as its last column."""
    head = example_head()
    if before is not None:
        reweighter.accumulated.copy_(torch.tensor(before))
    loss = reweighter(features, head, labels, teacher)
    loss.backward()
    return loss.item(), torch.cat([head.weight.grad, head.bias.grad[:, None]], 1)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, torch.as_tensor(expected, dtype=actual.dtype), atol=1e-5, rtol=0)


def test_the_worked_example():
    reweighter = GradientReweighter(COUNTS, OLD_COUNTS)
    loss, gradient = step(reweighter, [6, 3, 4, 2])
    assert reweighter.attenuation == pytest.approx(0.504488, abs=1e-5)
    assert reweighter.distillation.weight == pytest.approx(1.030372, abs=1e-5)
    assert reweighter.distillation.evenness == pytest.approx(0.503284, abs=1e-5)
    assert_close(reweighter.distillation.calibration, [0.992278, 0.124035])
    assert loss == pytest.approx(1.478456 + 2.688379, abs=1e-5)
    assert_close(reweighter.accumulated, [6.035843, 3.153061, 4.375094, 2.354485])
    expected = [
        [-0.184764, -0.025098, -0.173725],
        [0.096561, 0.086293, 0.154001],
        [0.023520, -0.070775, -0.002541],
        [-0.082355, 0.101838, -0.073567],
    ]
    assert_close(gradient, expected)


@pytest.mark.parametrize(
    ("task_ratio", "before", "r_old", "r_new", "beta"),
    [
        ("paper", [6, 3, 4, 2], 0.732359, 0.688854, 7.823070),
        ("code", [2, 1, 6, 3], 1, 1, 11.213874),
        ("paper", [2, 1, 6, 3], 1, 0.165348, 4.348662),
    ],
)
def test_the_worked_examples_variants(task_ratio, before, r_old, r_new, beta):
    totals = torch.tensor(before) + G[:, :2].norm(dim=1)
    ratios = torch.cat([r_old * totals[:2].min() / totals[:2], r_new * totals[2:].min() / totals[2:]])
    _, gradient = step(GradientReweighter(COUNTS, OLD_COUNTS, task_ratio=task_ratio), before)
    assert_close(gradient, ratios[:, None] * G + beta * K)


def test_the_worked_example_as_a_first_phase():
    loss, gradient = step(GradientReweighter(COUNTS), [6, 3, 4, 2], teacher=None)
    assert loss == pytest.approx(1.478456, abs=1e-5)
    assert_close(gradient, torch.tensor([0.390084, 0.746730, 0.538156, 1])[:, None] * G)


def slowly(features, weight, bias, targets, teacher, counts, old_counts, totals, options):
    """The method in float64, class by class, with one autograd pass for each loss. Updates `totals`."""
    features, weight, bias = (value.detach().double().requires_grad_() for value in (features, weight, bias))
    known, logits, teacher = len(old_counts), features @ weight.T + bias, teacher.double()
    prior = torch.tensor(np.minimum(counts, options["prior_cap"] or math.inf))
    ce = F.cross_entropy(logits + options["regularised_softmax"] * (prior / prior.sum()).log(), targets)
    g_features, g, e = torch.autograd.grad(ce, (features, weight, bias), retain_graph=True)
    totals += g.norm(dim=1)
    ratios = torch.ones(len(counts), dtype=torch.float64)
    for j in range(len(counts)):
        if options["class_balance"]:
            ratios[j] = (totals[:known] if j < known else totals[known:]).min() / totals[j]
        if known and options["task_balance"]:
            r = totals[:known].mean() / totals[known:].mean()
            a = math.exp(-options["gamma"] * sum(old_counts) / (sum(old_counts) + sum(counts[known:])))
            ratios[j] *= min(1, 1 / r if j < known else a / r if options["task_ratio"] == "code" else a * r)
    g, e = ratios[:, None] * g, ratios * e
    if known < 2 or not options["lambda_b"]:
        return ce, g_features, g, e

    def distil(student):
        return F.cross_entropy(student / 2, (teacher / 2).softmax(1))

    kd, lost = distil(logits[:, :known]), torch.tensor(np.subtract(old_counts, counts[:known])).double()
    if options["distribution_aware"] and lost.any():
        w, v = lost / lost.norm(), (lost + 0.001) / (lost + 0.001).sum()
        sigma = -(v * v.log()).sum() / math.log(known)
        kd = sigma * kd + (1 - sigma) * distil(w * logits[:, :known] + (1 - w) * teacher)
    kd = 4 * options["lambda_b"] * math.sqrt(sum(old_counts) / sum(counts[known:])) * kd
    k_features, k, k_bias = torch.autograd.grad(kd, (features, weight, bias))
    beta = g.norm() / k.norm() if options["loss_balance"] else 1
    return ce + kd, g_features + k_features, g + beta * k, e + beta * k_bias


SWITCHES = ["class_balance", "task_balance", "loss_balance", "regularised_softmax", "distribution_aware"]
OPTIONS = st.fixed_dictionaries(
    dict.fromkeys(SWITCHES, st.booleans())
    | {
        "gamma": st.sampled_from([1, 0, 2.5]),
        "lambda_b": st.sampled_from([0.7, 2, 0]),
        "task_ratio": st.sampled_from(["code", "paper"]),
        "prior_cap": st.sampled_from([None, 20]),
    }
)


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.integers(0, 6), st.integers(2, 5), st.booleans(), OPTIONS)
def test_matches_autograd_over_several_steps(seed, known, new, mixed, options):
    torch.manual_seed(seed)
    sizes = np.random.default_rng(seed).integers(1, 90, known + new)
    counts, old_counts = [*np.minimum(sizes[:known], 20), *sizes[known:]], list(sizes[:known])
    reweighter, totals = GradientReweighter(counts, old_counts, **options), torch.zeros(known + new).double()
    for _ in range(3):
        head, features, teacher = nn.Linear(5, known + new), torch.randn(9, 5).requires_grad_(), torch.randn(9, known)
        targets = torch.randn(9, known + new).softmax(1) if mixed else torch.randint(known + new, (9,))
        loss = reweighter(features, head, targets, teacher)
        loss.backward()
        expected = slowly(features, head.weight, head.bias, targets, teacher, counts, old_counts, totals, options)
        for ours, theirs in zip((loss, features.grad, head.weight.grad, head.bias.grad), expected, strict=True):
            torch.testing.assert_close(ours.double(), theirs, atol=1e-5, rtol=1e-4)


def test_when_nothing_was_lost_distillation_is_plain():
    _, gradient = step(GradientReweighter(COUNTS, COUNTS[:2]))
    assert gradient.isfinite().all()
    assert_close(gradient, step(GradientReweighter(COUNTS, COUNTS[:2], distribution_aware=False))[1])


def test_one_old_class_is_not_distilled():
    loss, gradient = step(GradientReweighter(COUNTS, [100]), teacher=TEACHER[:, :1])
    assert loss == pytest.approx(1.478456, abs=1e-5)
    assert gradient.isfinite().all()


@pytest.mark.parametrize("noise", [0, 3e-7])
def test_a_student_that_equals_its_teacher_gets_no_amplified_noise(noise):
    teacher = example_head()(FEATURES)[:, :2].detach() + noise * torch.tensor([1, -1])
    _, gradient = step(GradientReweighter(COUNTS, OLD_COUNTS), teacher=teacher)
    assert_close(gradient, step(GradientReweighter(COUNTS, OLD_COUNTS, lambda_b=0))[1])


@pytest.mark.parametrize("regularised_softmax", [True, False])
def test_a_class_without_images_is_as_if_absent(regularised_softmax):
    _, gradient = step(GradientReweighter([20, 0, 50, 10], regularised_softmax=regularised_softmax))
    three = nn.Linear(2, 3)
    three.load_state_dict({name: value[[0, 2, 3]] for name, value in example_head().state_dict().items()})
    reweighter = GradientReweighter([20, 50, 10], regularised_softmax=regularised_softmax)
    reweighter(FEATURES, three, torch.tensor([0, 1, 1, 2])).backward()
    assert_close(gradient[[0, 2, 3], :2], three.weight.grad)
    assert not gradient[1].any()


def test_without_exemplars_the_new_classes_are_not_damped():
    labels = torch.tensor([2, 2, 3, 3])
    _, gradient = step(GradientReweighter([0, 0, 50, 10], OLD_COUNTS), labels=labels)
    assert gradient.isfinite().all()
    assert gradient[:2].any()  # distillation still holds the old rows
    assert_close(gradient[2:], step(GradientReweighter([0, 0, 50, 10]), labels=labels)[1][2:])


def test_features_that_are_all_zero_leave_the_ratios_at_one():
    reweighter = GradientReweighter(COUNTS, OLD_COUNTS)
    _, gradient = step(reweighter, features=torch.zeros(4, 2))
    assert not reweighter.accumulated.any()
    assert_close(gradient, [[0, 0, 0.2 - 0.25], [0, 0, 0.2], [0, 0, 0.5 - 0.5], [0, 0, 0.1 - 0.25]])


def test_more_images_of_old_classes_alone_are_a_phase():
    reweighter = GradientReweighter([30, 20, 20, 15], [100, 30, 20, 5], exemplars=[20, 20, 20, 5])
    assert reweighter.distillation.weight == pytest.approx(0.7 * math.sqrt(155 / 20))
    assert step(reweighter, teacher=torch.eye(4))[1].isfinite().all()


def test_a_phase_without_new_images_is_refused():
    with pytest.raises(TailwiseError, match="at least one new image"):
        GradientReweighter([20, 20, 0], OLD_COUNTS)


def test_a_missing_teacher_is_refused():
    with pytest.raises(TailwiseError, match="teacher's logits for the 2 old classes"):
        step(GradientReweighter(COUNTS, OLD_COUNTS), teacher=None)


def test_overflowed_steps_and_eval_mode_add_nothing_to_the_totals():
    reweighter = GradientReweighter(COUNTS, OLD_COUNTS)
    step(reweighter, [6, 3, 4, 2], features=FEATURES * math.inf)
    step(reweighter.eval())
    assert reweighter.state_dict()["accumulated"].tolist() == [6, 3, 4, 2]


def test_autocast_and_loss_scaling_change_only_the_scale():
    head = example_head()
    with torch.autocast("cpu", torch.bfloat16):
        loss = GradientReweighter(COUNTS, OLD_COUNTS)(FEATURES.bfloat16(), head, LABELS, TEACHER.bfloat16())
    (1024 * loss).backward()
    assert_close(head.weight.grad / 1024, step(GradientReweighter(COUNTS, OLD_COUNTS))[1][:, :2])
