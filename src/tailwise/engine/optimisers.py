"""Any optimiser of `torch.optim`, with a state that goes into a checkpoint under the parameters' names."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tailwise.common.errors import TailwiseError, choose
from tailwise.settings import Schedule

_KINDS = {name.lower(): getattr(torch.optim, name) for name in torch.optim.__all__ if name[0].isupper()}
_KINDS = {name: kind for name, kind in _KINDS.items() if name != "optimizer"}


def check(schedule: Schedule) -> None:
    """Refuse an optimiser that cannot take one step with these settings."""
    if (schedule.optimiser, schedule.optimiser_options, schedule.nesterov) == ("sgd", {}, False):
        return
    layer = nn.Module()
    layer.weight, layer.bias = nn.Parameter(torch.ones(2, 2)), nn.Parameter(torch.ones(2))
    try:
        with torch.enable_grad():
            optimiser = Optimiser(dict(layer.named_parameters()), (), schedule)
            (layer.weight + layer.bias).sum().backward()
            optimiser.step()
    except (TypeError, ValueError, RuntimeError) as error:
        raise TailwiseError(f"The optimiser {schedule.optimiser} cannot be used so: {error}.") from error


def takes_momentum(schedule: Schedule) -> bool:
    return "momentum" in inspect.signature(_KINDS[choose("optimiser", schedule.optimiser, _KINDS)]).parameters


class Optimiser:
    def __init__(self, parameters: Mapping[str, Any], undecayed: Sequence[Tensor], schedule: Schedule) -> None:
        kind = _KINDS[choose("optimiser", schedule.optimiser, _KINDS)]
        accepted, device = inspect.signature(kind).parameters, next(iter(parameters.values())).device
        options: dict[str, Any] = {"lr": schedule.learning_rate, "momentum": schedule.momentum}
        options = {name: value for name, value in options.items() if name in accepted}
        options |= {"nesterov": True} if schedule.nesterov else {}
        if kind is torch.optim.SGD or (kind in (torch.optim.Adam, torch.optim.AdamW) and device.type == "cpu"):
            options["fused"] = True
        groups: dict[float, list[Tensor]] = {}
        for parameter in parameters.values():
            decay = 0.0 if any(parameter is other for other in undecayed) else schedule.weight_decay
            groups.setdefault(decay, []).append(parameter)
        self._parameters = parameters
        self._inner = kind(
            [{"params": group, "weight_decay": decay} for decay, group in groups.items()],
            **options | schedule.optimiser_options,
        )
        for group in self._inner.param_groups if kind is torch.optim.SGD else ():
            group["lr"] = torch.tensor(group["lr"], device=device)  # so that a CUDA graph sees it change
            for parameter in group["params"] if group["momentum"] else ():  # the fused step wants all or none
                self._inner.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    def step(self) -> None:
        self._inner.step()

    def set_rate(self, rate: float) -> None:
        for group in self._inner.param_groups:
            group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate

    def state(self) -> dict[str, Tensor]:
        return {
            f"{key}:{name}": torch.as_tensor(value)
            for name, parameter in self._parameters.items()
            for key, value in self._inner.state.get(parameter, {}).items()
            if value is not None
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for path, value in state.items():
            key, name = path.split(":")
            parameter = self._parameters[name]
            if key != "step" and value.shape == parameter.shape:  # fused steps take the parameter's layout for granted
                value = torch.empty_like(parameter).copy_(value)
            self._inner.state[parameter][key] = value.to(parameter.device) if value.ndim else value.clone()
