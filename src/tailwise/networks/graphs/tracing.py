"""From a module that takes 8-bit pixels to an ONNX graph."""

import contextlib
import sys
from collections.abc import Iterator, Sequence

import onnx
import onnx.compose
import torch
from torch import nn

from tailwise.common.borrowing import without_warnings
from tailwise.common.errors import TailwiseError
from tailwise.common.progress import only_errors_from
from tailwise.networks import adapters
from tailwise.networks.body import Body

MAX_BYTES = 2_100_000_000  # of weights: protobuf's limit of 2 GiB, less room for the graph


def traced(module: nn.Module, side: int, outputs: Sequence[str]) -> onnx.ModelProto:
    """Its input is `pixels`, for any number of images."""
    with _without_idle_tokens(module.cpu().eval(), side):
        return _traced(module, torch.zeros(2, side, side, 3, dtype=torch.uint8), "pixels", outputs)


def followed(graph: onnx.ModelProto, module: nn.Module, width: int, outputs: Sequence[str]) -> onnx.ModelProto:
    """`graph`, and then `module` of its one output, which has `width` columns."""
    rest = _traced(module.cpu().eval(), torch.zeros(2, width), "embeddings", outputs)
    rest = onnx.compose.add_prefix(rest, "head.", rename_outputs=False)
    return onnx.compose.merge_models(
        graph, rest, [(graph.graph.output[0].name, rest.graph.input[0].name)], name="model"
    )


def _traced(module: nn.Module, example: torch.Tensor, name: str, outputs: Sequence[str]) -> onnx.ModelProto:
    with (
        only_errors_from("torch.onnx", "onnxscript"),
        without_warnings(),
        contextlib.redirect_stdout(sys.stderr),
    ):
        try:
            program = torch.onnx.export(
                module,
                (example,),
                input_names=[name],
                output_names=list(outputs),
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            reason = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
            raise TailwiseError(f"PyTorch cannot turn this network into ONNX: {reason}.") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto


@contextlib.contextmanager
def _without_idle_tokens(module: nn.Module, side: int) -> Iterator[None]:
    """Where only the class token is read, the last block's MLP skips the others. A trial shows whether that is so."""
    body = next((part for part in module.modules() if isinstance(part, Body)), None)
    if body is None or not (sites := adapters.sites(body)):
        yield
        return
    noise = 255 * torch.rand(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        whole, is_same = body(noise), False
        hook = sites[-1][1].register_forward_pre_hook(lambda norm, inputs: (inputs[0][:, :1],))
        with contextlib.suppress(RuntimeError):  # a block that lays its tokens out as a map
            is_same = bool((body(noise) - whole).norm() <= 1e-5 * whole.norm())
    with hook:
        if not is_same:
            hook.remove()
        yield
