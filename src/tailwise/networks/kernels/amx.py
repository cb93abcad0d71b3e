"""A stage of ResNet-32 as one autograd function, on the kernels in amx.cpp."""

import ctypes
import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from tailwise.networks.kernels.build import Unavailable, channels_last, compiled, pointers

COVERS_EXPERTS = COVERS_UNRECTIFIED = False


def run(
    maps: Tensor, skip: Tensor | None, norms: list[Any], convolutions: list[nn.Conv2d], relus: list[bool]
) -> Tensor:
    """Each norm and a ReLU, with a convolution between one and the next.

    Every other norm, counted from the last, ends a block: it adds `skip`, and its ReLU gives the next `skip`.
    Only the last norm may go without its ReLU.
    """
    maps, skip = channels_last(maps), None if skip is None else channels_last(skip)
    floor = 0 if relus[-1] else -math.inf
    weights = [channels_last(convolution.weight) for convolution in convolutions]
    if norms[0].training:
        return _Chain.apply(maps, skip, norms, floor, *(n.bias for n in norms), *(n.weight for n in norms), *weights)
    states = _states(norms)
    for norm, state in zip(norms, states, strict=True):
        _call("normalise", maps, norm.eps, state, norm.weight, norm.bias, norm.running_mean, norm.running_var)
    _call("infer", maps, floor, maps, states, skip, out := torch.empty_like(maps), *weights)
    return out


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, skip: Tensor | None, norms: list[Any], floor: float, *parameters: Tensor) -> Any:
        ctx.has_skip, ctx.floor, ctx.weights, ctx.layers = skip is not None, floor, parameters[2 * len(norms) :], []
        moments, count = torch.empty(len(norms), 2, x.shape[1]), x.numel() // x.shape[1]
        means, variances = moments[:, 0].unbind(), moments[:, 1].unbind()
        _call("moments", x, 0, x, moments)
        for place, (norm, state) in enumerate(zip(norms, _states(norms), strict=True)):
            _call("normalise", x, norm.eps, state, norm.weight, norm.bias, means[place], variances[place])
            left = len(ctx.weights) - place
            z = None if left % 2 else torch.empty_like(x)
            onward = (ctx.weights[place], torch.empty_like(x), means[place + 1]) if left else (None, None, None)
            _call("forward", x, 0 if left else floor, x, state, None if z is None else skip, z, *onward)
            ctx.layers.append((x, state, None if z is None else z.detach()))  # the last z will point back at ctx
            x, skip = onward[1], skip if z is None else z
        moments[:, 1] *= count / (count - 1)
        running = [norm.running_mean for norm in norms] + [norm.running_var for norm in norms]
        torch._foreach_lerp_(running, means + variances, norms[0].momentum)
        torch._foreach_add_([norm.num_batches_tracked for norm in norms], 1)
        return z

    @staticmethod
    def backward(ctx: Any, more: Tensor) -> tuple[Tensor | None, ...]:
        """`g` is the gradient at a norm's output, and `more` the one that goes round the block."""
        g: Any = None
        y: Any = None
        more, later = channels_last(more), None
        biases, gains = (part.unbind() for part in torch.empty(2, len(ctx.layers), more.shape[1]))
        weights = [torch.zeros_like(weight) for weight in ctx.weights]
        for place in reversed(range(len(ctx.layers))):
            x, state, z = ctx.layers.pop()
            floor, w, dw = (0, ctx.weights[place], weights[place]) if g is not None else (ctx.floor, None, None)
            out = torch.empty_like(x) if y is None else y  # y is in the cache, and not needed again
            results = dw, out, biases[place], gains[place]
            _call("backward", x, floor, x, state, z, None if z is None else more, g, y, later, w, *results)
            g, y, later, more = out, x, state, more if z is None else out
        _call("leave", y, 0, later, g, y, dx := torch.empty_like(y))
        return dx, more if ctx.has_skip else None, None, None, *biases, *gains, *weights


def _states(norms: list[Any]) -> Tensor:
    """Room for the kernels' `Norm` of each."""
    return torch.empty(len(norms), 7, 64)


def _call(name: str, like: Tensor, number: float, *tensors: Tensor | None) -> None:
    getattr(library(), name)(like.shape[1], like.shape[0], ctypes.c_float(number), pointers(*tensors))


@cache
def library() -> ctypes.CDLL:
    kernels = compiled("amx", "-march=sapphirerapids", "-mprefer-vector-width=512")
    if kernels.permit():
        raise Unavailable("this system gives no access to AMX")
    return kernels
