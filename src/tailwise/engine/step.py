"""One optimiser step. It never waits for the device, so on CUDA it can be replayed as a graph."""

from collections import Counter
from collections.abc import Hashable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tailwise.common import ranks
from tailwise.engine.hardware import Hardware
from tailwise.engine.optimisers import Optimiser
from tailwise.engine.stage import Batch, Stage


class _Loss(nn.Module):
    """All that learns, behind the one call that DistributedDataParallel needs."""

    def __init__(self, stage: Stage, compiled: bool) -> None:
        super().__init__()
        self.network, self.objective, self._stage = stage.network, stage.objective, stage
        self._forward = torch.compile(self.objective.forward) if compiled else self.objective.forward

    def forward(self, batch: Batch) -> Tensor:
        return self._forward(self.network, batch, self._stage.teacher)


class Step(nn.Module):
    def __init__(self, stage: Stage, hardware: Hardware) -> None:
        super().__init__()
        self.network, self.objective = stage.network, stage.objective
        hardware.place(self)
        if stage.teacher is not None:
            hardware.place(stage.teacher.eval().requires_grad_(False))
        self._hardware = hardware
        self._constant = tuple(f"{name}." for name, module in self.named_modules() if module in stage.constant)
        self.loss_sum = torch.zeros((), device=hardware.device)
        learning = {name: value for name, value in self.named_parameters() if value.requires_grad}
        self.optimiser = Optimiser(learning, stage.undecayed, stage.settings)
        by_class = (value for name, value in self.network.head.named_parameters() if name in ("weight", "bias"))
        rows = [value.detach()[: stage.fixed_rows] for value in by_class if stage.fixed_rows]
        self._fixed = [(view, view.clone()) for view in rows]
        loss: nn.Module = _Loss(stage, hardware.compile)
        if ranks.count() > 1:  # a static graph may leave out parameters, as some pretrained backbones do
            loss = DistributedDataParallel(loss, static_graph=True)
        self._loss = loss.__call__  # not the module itself, which would enter the state a second time

    def forward(self, batch: Batch) -> None:
        self.zero_grad()
        with self._hardware.autocast():
            loss = self._loss(batch)
        loss.backward()
        self.optimiser.step()
        for view, values in self._fixed:
            view.copy_(values)
        self.loss_sum.add_(loss.detach(), alpha=len(batch.labels))

    def state(self) -> dict[str, Tensor]:
        """All that a stage needs to go on: network, objective and optimiser."""
        own = {name: value for name, value in self.state_dict().items() if not name.startswith(self._constant)}
        return own | self.optimiser.state()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        constant = {name: value for name, value in self.state_dict().items() if name.startswith(self._constant)}
        self.load_state_dict(constant | {name: value for name, value in state.items() if ":" not in name})
        self.optimiser.restore({name: value for name, value in state.items() if ":" in name})

    def agree(self) -> None:
        """End an epoch with the same state on every rank: the mean loss, and the first rank's BatchNorm statistics."""
        if ranks.count() > 1:
            self.loss_sum.copy_(ranks.mean(self.loss_sum))
            for buffer in (*self.network.buffers(), *self.objective.buffers()):
                buffer.copy_(ranks.agreed(buffer))

    def is_finite(self) -> bool:
        """Whether the loss and the whole state are finite. This waits for the device."""
        state = [value for value in self.state().values() if value.is_floating_point()]
        return bool(nn.utils.get_total_norm([self.loss_sum, *state]).isfinite())


class Graphed:
    """Replays a step as a CUDA graph, one for each shape of batch and mode of the objective.

    A small network's step is hundreds of kernels that each take less time to run than to launch.
    """

    _WARM_UP = 2  # ordinary steps before a shape is recorded, in which cuDNN picks its kernels

    def __init__(self, step: Step) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._seen: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Batch]] = {}

    def __call__(self, batch: Batch) -> None:
        shape = len(batch.labels), batch.partners is None, self._step.objective.mode
        self._seen[shape] += 1
        if self._seen[shape] <= self._WARM_UP:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(batch)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if shape not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            inputs = Batch._make(part.clone() if isinstance(part, Tensor) else part for part in batch)
            with torch.cuda.graph(graph, stream=self._stream):
                self._step(inputs)
            self._graphs[shape] = graph, inputs
        graph, inputs = self._graphs[shape]
        for slot, part in zip(inputs, batch, strict=True):
            if isinstance(slot, Tensor) and isinstance(part, Tensor):
                slot.copy_(part)
        graph.replay()
