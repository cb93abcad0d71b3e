"""The bf16 kernels must be as near to float64 as PyTorch's own bf16 is."""

import copy
import shutil
import sys

import pytest
import torch

from tailwise.networks.kernels import amx
from tests.test_winograd import on_kernels, pair, worst

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("g++") or not torch.cpu.get_capabilities().get("amx_bf16"),
    reason="needs AMX, and g++ on Linux",
)
in_bf16 = torch.autocast("cpu", torch.bfloat16)


def gradients(network):
    return [parameter.grad for parameter in network.parameters()]


def joined(tensors):
    return [torch.cat([tensor.flatten() for tensor in tensors])]


@pytest.fixture
def masks(monkeypatch):
    """Rounding switches a ReLU here and there, so PyTorch's networks borrow ours, which this list collects in order."""
    passed, call = [], amx._call

    def noting(name, like, number, *tensors):
        if name == "forward":
            call(name, like, number, *tensors[:3], z := torch.empty_like(like), None, None, None)
            passed.append(z > 0)
        call(name, like, number, *tensors)

    def borrowed(maps):
        passed.append(mask := passed.pop(0))
        assert (mask != (maps > 0)).double().mean() < 0.03
        return maps * mask

    monkeypatch.setattr(amx, "_call", noting)
    monkeypatch.setattr(torch.Tensor, "relu_", borrowed)
    monkeypatch.setattr(torch.nn.ReLU, "forward", staticmethod(borrowed))
    return passed


def assert_gradients_as_near(*networks):
    ours, pytorchs, exact = map(gradients, networks)
    assert worst(ours, exact) < 1.5 * worst(pytorchs, exact)
    assert worst(joined(ours), joined(exact)) < min(0.1, 1.2 * worst(joined(pytorchs), joined(exact)))


@pytest.mark.parametrize("conv_shortcuts", [False, True])
@pytest.mark.parametrize("count", [1, 19])
def test_features_statistics_and_gradients_are_pytorchs(masks, conv_shortcuts, count):
    network, reference, images = pair(conv_shortcuts, count)
    usual, upstream = copy.deepcopy(network), torch.randn(count, 64)
    with in_bf16:
        outputs = on_kernels(network, images, "amx"), usual(images), reference(images.double())
    for output in outputs:
        output.backward(upstream)
    assert worst([outputs[0].detach(), *network.buffers()], [outputs[2].detach(), *reference.buffers()]) < 0.02
    assert_gradients_as_near(network, usual, reference)


@pytest.mark.parametrize("stage", [0, 1, 2])
def test_gradients_from_each_stages_maps_are_pytorchs(masks, stage):
    """As PODNet needs them: from before each ReLU, the last included, and on top of those from the features."""
    network, reference, images = pair(True, 7)
    network.end = reference.end = torch.nn.Identity()
    usual = copy.deepcopy(network)
    with in_bf16:
        ours = on_kernels(network.maps, images, "amx")
        masks.pop()
        outputs = ours, usual.maps(images), reference.maps(images.double())
    upstream, onward = torch.randn(ours[stage].shape), torch.randn(ours[-1].shape)
    for maps in outputs:
        torch.autograd.backward([maps[stage], maps[-1]], [upstream, onward])
    assert_gradients_as_near(network, usual, reference)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("last_relu", [False, True])
@torch.no_grad()
def test_each_stages_maps_are_pytorchs(monkeypatch, training, last_relu):
    network, reference, images = pair(True, 5)
    monkeypatch.setattr(network.stem, "forward", None)  # so that PyTorch's cannot stand in
    if not last_relu:
        network.end = reference.end = torch.nn.Identity()
    with in_bf16:
        on_kernels(network.maps, images, "amx"), reference(images.double())  # these move the running statistics
        assert (
            worst(
                on_kernels(network.train(training).maps, images, "amx"), reference.train(training).maps(images.double())
            )
            < 0.06
        )


def test_gradients_pass_a_chain_without_its_last_relu():
    """They reach the last norm's bias whole, whatever the sign of the maps."""
    network, _, images = pair(True, 3)
    network.end = torch.nn.Identity()
    with in_bf16:
        on_kernels(network, images, "amx").sum().backward()
    assert network.stages[-1][-1].norm2.bias.grad.tolist() == [3] * 64


def test_pytorch_does_float32():
    network, _, images = pair(False, 2)
    assert torch.equal(on_kernels(network, images, "amx"), network(images))
