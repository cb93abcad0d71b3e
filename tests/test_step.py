"""What a GPU needs of a step, shown without one: meta tensors have no values to read and no CPU to mix with."""

import copy
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tailwise.augment.pipeline import augment
from tailwise.engine.batches import batches
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.engine.step import Step
from tailwise.methods import METHODS
from tailwise.methods.rebalance import rebalanced
from tailwise.settings import Runtime, Settings
from tests.helpers import LEARNERS, later_phase

pytestmark = pytest.mark.usefixtures("shallow")

META = torch.device("meta")


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        tensors = [leaf for leaf in tree_leaves((arguments, named)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.device != META and tensor.ndim for tensor in tensors):
            raise RuntimeError(f"{operation} was given a tensor on the host")
        if "fused_sgd" not in str(operation):  # it has no meta kernel, and returns nothing
            return operation(*arguments, **named or {})


@pytest.mark.parametrize("method", LEARNERS)
def test_a_step_neither_waits_for_the_device_nor_mixes_devices(method, rng, monkeypatch):
    monkeypatch.setattr(sys.modules["torch.optim.sgd"], "_device_dtype_check_for_fused", lambda parameter: None)
    kind = METHODS[method]
    options = {"mix": "remix" if kind.mixes else "none", "rebalance": "none" if kind.has_own_rule else "lws"}
    for stage in rebalanced(*later_phase(method, **options)):
        step = Step(stage, Hardware(META))
        step.objective.start_epoch(stage.settings.epochs - 1)
        batch = next(batches(stage, Feed(stage.data, META), np.arange(4), None, 0, rng))
        with OneDevice():
            step(batch)
        assert all(value.grad is not None for value in step.parameters() if value.requires_grad)


@pytest.mark.parametrize(
    ("settings", "kind", "options"),
    [
        ({"momentum": 0}, torch.optim.SGD, {}),
        ({}, torch.optim.SGD, {"momentum": 0.9}),
        ({"nesterov": True}, torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        ({"optimiser": "AdamW", "optimiser_options": {"eps": 0.1}}, torch.optim.AdamW, {"eps": 0.1}),
    ],
)
def test_steps_are_those_of_pytorchs_optimiser(settings, kind, options, rng):
    method, phase = later_phase("ce", weight_decay=0.1, **settings)
    stage, cpu = method.stage(phase), torch.device("cpu")
    step = Step(stage, Hardware(cpu))
    step.optimiser.set_rate(0.01)
    twin = copy.deepcopy(stage.network)
    optimiser = kind(twin.parameters(), lr=0.01, weight_decay=0.1, **options)
    for batch in batches(stage, Feed(stage.data, cpu), np.arange(44), None, 0, rng):
        step(batch)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(twin(batch.images).logits, batch.labels).backward()
        optimiser.step()
    torch.testing.assert_close(stage.network.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("fault", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x + torch.ones(3)])
def test_that_check_catches_faults(fault):
    with pytest.raises((RuntimeError, NotImplementedError)), OneDevice():
        fault(torch.ones(3, device=META))


@pytest.mark.parametrize("options", [{"crop": "resized", "colour_jitter": 0.4}, {"augment": "randaugment"}])
def test_augmentation_reads_nothing_from_the_device(options, rng):
    images = torch.empty(200, 3, 9, 12, dtype=torch.uint8, device=META)
    assert augment(images, 2, Settings(**options, cutout=True), rng).shape == images.shape


@pytest.mark.parametrize(("has_bf16", "precision"), [(True, "bf16"), (False, "float32")])
def test_bf16_is_chosen_only_where_the_processor_has_it(has_bf16, precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    assert Hardware.choose(Runtime(device="cpu")).precision == precision
