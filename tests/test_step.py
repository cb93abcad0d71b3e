"""What a GPU needs of a step, shown without one: meta tensors have no values to read and no CPU to mix with."""

import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tailwise.api import plan
from tailwise.augment.pipeline import augment
from tailwise.data.imageset import ImageSet
from tailwise.engine.batches import batches
from tailwise.engine.feed import Feed
from tailwise.engine.hardware import Hardware
from tailwise.engine.step import Step
from tailwise.methods.base import Phase
from tailwise.networks.classifier import Classifier
from tailwise.settings import Architecture, Runtime, Settings
from tests.helpers import LEARNERS

META = torch.device("meta")


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        tensors = [leaf for leaf in tree_leaves((arguments, named)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.device != META and tensor.ndim for tensor in tensors):
            raise RuntimeError(f"{operation} was given a tensor on the host")
        if "fused_sgd" not in str(operation):  # it has no meta kernel, and returns nothing
            return operation(*arguments, **named or {})


def later_phase(method, mix):
    resolved = plan.for_training("cifar-lt", {"method": method, "mix": mix, "image_size": 8, "device": "cpu"})
    new, memory = (
        ImageSet.of(np.zeros((4, 8, 8, 3), np.uint8), np.array(labels), "abcd")
        for labels in ([2, 2, 2, 3], [0, 0, 1, 1])
    )
    previous = Classifier(resolved.settings.part(Architecture), 2)
    return resolved.method.stages(Phase(resolved.settings, new, memory, np.array([9, 3]), previous))


@pytest.fixture(autouse=True)
def fused_on_meta(monkeypatch):
    monkeypatch.setattr(sys.modules["torch.optim.sgd"], "_device_dtype_check_for_fused", lambda *arguments: None)


@pytest.mark.parametrize("mix", ["none", "remix"])
@pytest.mark.parametrize("method", LEARNERS)
def test_a_step_neither_waits_for_the_device_nor_mixes_devices(method, mix, rng):
    for stage in later_phase(method, mix):
        step = Step(stage, Hardware(META))
        batch = next(batches(Feed(stage.data, META), stage.settings, None, 0, rng))
        with OneDevice():
            step(batch)
        assert all(value.grad is not None for value in step.parameters() if value.requires_grad)


@pytest.mark.parametrize("fault", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x + torch.ones(3)])
def test_that_check_catches_faults(fault):
    with pytest.raises((RuntimeError, NotImplementedError)), OneDevice():
        fault(torch.ones(3, device=META))


@pytest.mark.parametrize("crop", ["pad", "resized"])
def test_augmentation_reads_nothing_from_the_device(crop, rng):
    images = torch.empty(200, 3, 9, 12, dtype=torch.uint8, device=META)
    assert augment(images, 2, Settings(crop=crop, cutout=True), rng).shape == images.shape


@pytest.mark.parametrize(("has_bf16", "precision"), [(True, "bf16"), (False, "float32")])
def test_bf16_is_chosen_only_where_the_processor_has_it(has_bf16, precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    assert Hardware.choose(Runtime(device="cpu")).precision == precision
