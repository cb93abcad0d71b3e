"""The float32 kernels, against PyTorch's own ResNet-32 in float64."""

import copy
import shutil
import sys

import pytest
import torch

from tailwise.networks import kernels
from tailwise.networks.backbones.resnet32 import ExpertResNet32, ResNet32
from tailwise.networks.kernels import winograd

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("g++") or not torch.cpu.get_capabilities().get("avx2"),
    reason="needs AVX2, and g++ on Linux",
)


def on_kernels(function, images, name="winograd"):
    with kernels.using(name):
        return function(images)


def pair(conv_shortcuts, count, **relus):
    torch.manual_seed(count)
    network = (ExpertResNet32() if conv_shortcuts == "experts" else ResNet32(conv_shortcuts, **relus)).to(
        memory_format=torch.channels_last
    )
    for parameter in network.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return network, copy.deepcopy(network).double(), torch.randn(count, 3, 32, 32)


def worst(ours, theirs):
    return max(
        float((one - other).double().norm() / other.double().norm()) for one, other in zip(ours, theirs, strict=True)
    )


@pytest.fixture
def borrowed(monkeypatch):
    """Rounding switches a ReLU here and there, which moves a gradient by per cents. So the reference borrows ours."""
    passed, latest, call = [], {}, winograd._call

    def noting(name, like, *tensors):
        if name == "forward":
            call(name, like, *tensors[:3], z := torch.empty_like(like), None, None, None)
            passed.append(z > 0)
        call(name, like, *tensors)

    def between_stages(maps):
        passed.append(maps > 0)
        return torch.relu(maps)

    def relu(maps):
        # PyTorch's experts each repeat the ReLU of the stage that they share.
        mask = latest[maps.shape] = passed.pop(0) if passed[0].shape == maps.shape else latest[maps.shape]
        assert (mask != (maps > 0)).double().mean() < 1e-3
        return maps * mask

    monkeypatch.setattr(winograd, "_call", noting)
    monkeypatch.setattr(torch.Tensor, "relu", between_stages)
    monkeypatch.setattr(torch.Tensor, "relu_", relu)
    return relu


@pytest.mark.parametrize("relus_between_blocks", [False, True])
def test_maps_before_each_relu_and_their_gradients_are_pytorchs(borrowed, relus_between_blocks):
    """As PODNet and LUCIR need them."""
    network, reference, images = pair(True, 7, last_relu=False, relus_between_blocks=relus_between_blocks)
    ours, theirs = on_kernels(network.maps, images), reference.maps(images.double())
    upstream = [torch.randn_like(maps) for maps in ours]
    torch.autograd.backward(ours, upstream)
    torch.autograd.backward(theirs, [maps.double() for maps in upstream])
    assert worst((maps.detach() for maps in ours), (maps.detach() for maps in theirs)) < 1e-4
    assert worst((p.grad for p in network.parameters()), (p.grad for p in reference.parameters())) < 1e-4


@pytest.mark.parametrize("conv_shortcuts", [False, True, "experts"])
@pytest.mark.parametrize("count", [1, 19])
def test_features_statistics_and_gradients_are_pytorchs(borrowed, monkeypatch, conv_shortcuts, count):
    network, reference, images = pair(conv_shortcuts, count)
    monkeypatch.setattr(torch.nn.ReLU, "forward", staticmethod(borrowed))
    ours, theirs, upstream = on_kernels(network, images), reference(images.double()), torch.randn(count, network.width)
    ours.backward(upstream)
    theirs.backward(upstream.double())
    assert worst([ours.detach(), *network.buffers()], [theirs.detach(), *reference.buffers()]) < 1e-4
    assert worst((p.grad for p in network.parameters()), (p.grad for p in reference.parameters())) < 1e-4


@pytest.mark.parametrize("conv_shortcuts", [False, True, "experts"])
@pytest.mark.parametrize("last_relu", [False, True])
@torch.no_grad()
def test_evaluation_is_pytorchs(monkeypatch, conv_shortcuts, last_relu):
    network, reference, images = pair(conv_shortcuts, 11)
    if not last_relu:
        network.end = reference.end = torch.nn.Identity()
    monkeypatch.setattr(
        network.experts[0] if conv_shortcuts == "experts" else network.stages, "forward", None
    )  # so that PyTorch's cannot stand in
    on_kernels(network, images), reference(images.double())  # these move the running statistics
    assert worst(on_kernels(network.eval(), images), reference.eval()(images.double())) < 1e-4


@pytest.mark.parametrize("training", [False, True])
@torch.no_grad()
def test_with_no_relu_after_a_block_features_and_maps_are_pytorchs(monkeypatch, training):
    network, reference, images = pair(True, 11, last_relu=False, relus_between_blocks=False)
    monkeypatch.setattr(network.stem, "forward", None)  # so that PyTorch's cannot stand in
    on_kernels(network, images), reference(images.double())  # these move the running statistics
    network.train(training), reference.train(training)
    assert worst(on_kernels(network, images), reference(images.double())) < 1e-4
    assert worst(on_kernels(network.maps, images), reference.maps(images.double())) < 1e-4


def test_a_frozen_teacher_uses_the_kernels_while_gradients_are_on(monkeypatch):
    network, reference, images = pair(True, 5)
    monkeypatch.setattr(network.stages, "forward", None)  # so that PyTorch's cannot stand in
    network, reference = (one.eval().requires_grad_(False) for one in (network, reference))
    assert worst(on_kernels(network, images), reference(images.double())) < 1e-4


@pytest.mark.parametrize(
    ("size", "change"),
    [
        (16, lambda network: None),
        (32, lambda network: network.eval()),
        (32, lambda network: network.stem.eval()),
    ],
)
def test_pytorch_does_what_the_kernels_cannot(size, change):
    network, images = ResNet32(False), torch.randn(2, 3, size, size)
    change(network)
    assert torch.equal(on_kernels(network, images), network(images))
