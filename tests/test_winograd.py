"""The kernels behind some of our published runs, against PyTorch's own ResNet-32 in float64."""

import copy
import shutil
import sys

import pytest
import torch

from benchmarks import winograd
from tailwise.networks.backbones.resnet32 import ResNet32

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs g++ on Linux")


def pair(conv_shortcuts, count):
    torch.manual_seed(count)
    network = ResNet32(conv_shortcuts).to(memory_format=torch.channels_last)
    for parameter in network.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return network, copy.deepcopy(network).double(), torch.randn(count, 3, 32, 32)


def worst(ours, theirs):
    return max(
        float((one - other).double().norm() / other.double().norm()) for one, other in zip(ours, theirs, strict=True)
    )


@pytest.mark.parametrize("conv_shortcuts", [False, True])
@pytest.mark.parametrize("count", [1, 19])
def test_features_statistics_and_gradients_are_pytorchs(monkeypatch, conv_shortcuts, count):
    """Rounding switches a ReLU here and there, which moves a gradient by per cents. So the reference borrows ours."""
    network, reference, images = pair(conv_shortcuts, count)
    passed, call = [], winograd.chain._call

    def noting(name, like, *tensors):
        if name == "forward":
            call(name, like, *tensors[:3], z := torch.empty_like(like), None, None, None)
            passed.append(z > 0)
        call(name, like, *tensors)

    def borrowed(maps):
        mask = passed.pop(0)
        assert (mask != (maps > 0)).double().mean() < 1e-3
        return maps * mask

    monkeypatch.setattr(winograd.chain, "_call", noting)
    monkeypatch.setattr(torch.Tensor, "relu_", borrowed)
    monkeypatch.setattr(reference.end, "forward", borrowed)
    ours, theirs, upstream = winograd.forward(network, images), reference(images.double()), torch.randn(count, 64)
    ours.backward(upstream)
    theirs.backward(upstream.double())
    assert worst([ours.detach(), *network.buffers()], [theirs.detach(), *reference.buffers()]) < 1e-4
    assert worst((p.grad for p in network.parameters()), (p.grad for p in reference.parameters())) < 1e-4


@pytest.mark.parametrize("conv_shortcuts", [False, True])
@torch.no_grad()
def test_evaluation_is_pytorchs(monkeypatch, conv_shortcuts):
    network, reference, images = pair(conv_shortcuts, 5)
    monkeypatch.delattr(winograd, "_usual")
    winograd.forward(network, images), reference(images.double())  # these move the running statistics
    assert worst(winograd.forward(network.eval(), images), reference.eval()(images.double())) < 1e-4


def test_a_frozen_teacher_uses_the_kernels_while_gradients_are_on(monkeypatch):
    network, reference, images = pair(True, 5)
    monkeypatch.delattr(winograd, "_usual")
    network, reference = (one.eval().requires_grad_(False) for one in (network, reference))
    assert worst(winograd.forward(network, images), reference(images.double())) < 1e-4


@pytest.mark.parametrize(
    ("size", "change"),
    [
        (16, lambda network: None),
        (32, lambda network: network.eval()),
        (32, lambda network: network.stem.eval()),
        (32, lambda network: setattr(network, "end", torch.nn.Identity())),
    ],
)
def test_pytorch_does_what_the_kernels_cannot(size, change):
    network, images = ResNet32(False), torch.randn(2, 3, size, size)
    change(network)
    assert torch.equal(winograd.forward(network, images), network(images))
