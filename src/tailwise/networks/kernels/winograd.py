"""A stage of ResNet-32 as one autograd function, on the kernels in winograd.cpp."""

import ctypes
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from tailwise.networks.kernels.build import channels_last, compiled, pointers

COVERS_EXPERTS = COVERS_UNRECTIFIED = True


def run(
    maps: Tensor, skip: Tensor | None, norms: list[Any], convolutions: list[nn.Conv2d], relus: list[bool]
) -> Tensor:
    """Each norm and a ReLU, with a convolution between one and the next.

    Every other norm, counted from the last, ends a block: it adds `skip`, and its ReLU gives the next `skip`.
    Only those may go without their ReLU, as `relus` says for each norm.
    """
    if not norms[0].training:
        return _infer(channels_last(maps), None if skip is None else channels_last(skip), norms, convolutions, relus)
    weights = [module.weight for module in (*norms, *convolutions)]
    return _Chain.apply(maps, skip, norms, relus, *(norm.bias for norm in norms), *weights)


def _infer(
    maps: Tensor, skip: Tensor | None, norms: list[Any], convolutions: list[nn.Conv2d], relus: list[bool]
) -> Tensor:
    names = ("weight", "bias", "running_mean", "running_var")
    gain, bias, mean, variance = (torch.stack([getattr(norm, name) for norm in norms]) for name in names)
    scale = gain * (variance + norms[0].eps).rsqrt()
    filters = torch.stack([_filters(maps, convolution.weight.permute(2, 3, 1, 0)) for convolution in convolutions])
    affines, layers = torch.stack([scale, bias - mean * scale], 1), torch.tensor(len(filters), dtype=torch.int32)
    _call("infer", maps, layers, torch.tensor(relus), maps, affines, skip, filters, out := torch.empty_like(maps))
    return out


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, skip: Tensor | None, norms: list[Any], relus: list[bool], *parameters: Tensor) -> Any:
        ctx.has_skip, ctx.weights, ctx.layers = skip is not None, parameters[2 * len(norms) :], []
        ctx.relus = relus
        x, skip, sums = channels_last(x), None if skip is None else channels_last(skip), _sums(x)
        _call("moments", x, x, sums)
        for place, norm in enumerate(norms):
            mean, variance = _statistics(norm, sums, x[:, 0].numel())
            inverse = (variance + norm.eps).rsqrt()
            scale = norm.weight * inverse
            affine = torch.stack([scale, norm.bias - mean * scale]).float()
            left = len(ctx.weights) - place
            z = None if left % 2 else torch.empty_like(x)
            u, y = (_filters(x, ctx.weights[place].permute(2, 3, 1, 0)), torch.empty_like(x)) if left else (None, None)
            name = "forward" if relus[place] else "forward_linear"
            _call(name, x, x, affine, None if z is None else skip, z, u, y, sums.zero_())
            # Detached, since the last z will point back at ctx.
            ctx.layers.append((x, affine, None if z is None else z.detach(), mean, inverse, scale))
            x, skip = y, skip if z is None else z
        return z

    @staticmethod
    def backward(ctx: Any, more: Tensor) -> tuple[Tensor | None, ...]:
        """`g` is the gradient at a norm's output, and `more` the one that goes round the block."""
        more, sums, width, count = channels_last(more), _sums(more), more.shape[1], more[:, 0].numel()
        g: Any = None
        y: Any = None
        mix, biases, gains, weights = None, list[Tensor](), list[Tensor](), list[Tensor]()
        for weight, relu in zip((None, *reversed(ctx.weights)), reversed(ctx.relus), strict=True):
            x, affine, z, mean, inverse, scale = ctx.layers.pop()
            u: Any = None if weight is None else _filters(x, weight.permute(2, 3, 0, 1))
            du = None if weight is None else torch.zeros(len(sums), *u.shape)
            out = torch.empty_like(x)
            name = "backward" if relu else "backward_linear"
            _call(name, x, x, affine, z, None if z is None else more, g, y, mix, u, du, out, sums.zero_())
            if weight is not None:
                _call("gather", x, du, dw := torch.empty(3, 3, width, width))
                weights.insert(0, channels_last(dw.permute(3, 2, 0, 1)))
            bias, dot = sums.sum(0)
            gain = (dot - mean * bias) * inverse
            slope = scale * gain * inverse / -count
            mix = torch.stack([scale, slope, scale * bias / -count - slope * mean]).float()
            biases.insert(0, bias.float())
            gains.insert(0, gain.float())
            g, y, more = out, x, more if z is None else out
        _call("mixed", y, g, y, mix, dx := torch.empty_like(y))
        return dx, more if ctx.has_skip else None, None, None, *biases, *gains, *weights


def _statistics(norm: Any, sums: Tensor, count: int) -> tuple[Tensor, Tensor]:
    mean, square = sums.sum(0) / count
    variance = (square - mean * mean).clamp_(min=0)
    norm.running_mean.lerp_(mean.float(), norm.momentum)
    norm.running_var.lerp_((variance * (count / (count - 1))).float(), norm.momentum)
    norm.num_batches_tracked += 1
    return mean, variance


def _sums(maps: Tensor) -> Tensor:
    """Two sums for each thread and channel."""
    return torch.zeros(library().omp_get_max_threads(), 2, maps.shape[1], dtype=torch.float64)


def _filters(maps: Tensor, weight: Tensor) -> Tensor:
    _call("filters", maps, weight.contiguous(), u := torch.empty(36, maps.shape[1] ** 2 + 16))  # the kernels' PLANE
    return u


def _call(name: str, like: Tensor, *tensors: Tensor | None) -> None:
    width = like.shape[1]
    getattr(library(narrow=True) if width == 24 else library(), name)(width, len(like), pointers(*tensors))


@cache
def library(*, narrow: bool = False) -> ctypes.CDLL:
    return compiled("winograd", "-march=native", *["-DNARROW"] * narrow)
