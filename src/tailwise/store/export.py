"""Writing a model as one ONNX file: the network, its class names and its preprocessing, but not its memory."""

import contextlib
import json
import logging
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from tailwise.common import files
from tailwise.common.errors import TailwiseError
from tailwise.networks.predictor import Decision, Predictor, word_for_unknown
from tailwise.settings import Framing
from tailwise.store.trained import Trained

MAX_BYTES = 2_100_000_000  # protobuf's limit of 2 GiB, less room for the graph
_RANGE = {"pixel_range", "unit_floats"}


class _Exported(nn.Module):
    """For an image that is turned away, a last, extra column has the best guess's confidence, and the rest are 0."""

    def __init__(self, predictor: Predictor, decision: Decision) -> None:
        super().__init__()
        self.predictor, self.decision = predictor, decision
        self.has_points = bool(decision.boosts.any())

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        _, logits, distances = self.predictor(pixels)
        probabilities, chosen, is_far = self.decision(logits, distances)
        if self.decision.limit is not None:
            far = is_far[:, None].float()
            probabilities = torch.cat([probabilities * (1 - far), probabilities.gather(1, chosen[:, None]) * far], 1)
            chosen = chosen.masked_fill(is_far, logits.shape[1])
        return (probabilities, chosen) if self.has_points else (probabilities,)


def write(trained: Trained, decision: Decision, out: Path, *, overwrite: bool) -> None:
    files.check_free(out, overwrite=overwrite)
    if not find_spec("onnxscript"):
        raise TailwiseError("Exporting needs the packages onnx and onnxscript: install tailwise's extra 'onnx'.")
    framing = trained.network.architecture.part(Framing)
    predictor = _Exported(trained.predictor(), decision).cpu().eval()
    columns = [*trained.classes, *[word_for_unknown(trained.classes)] * (decision.limit is not None)]
    if (size := sum(value.nbytes for value in predictor.state_dict().values())) > MAX_BYTES:
        raise TailwiseError(
            f"The model's weights take {size / 1e9:.1f} GB, and one ONNX file holds at most {MAX_BYTES / 1e9:.1f}. "
            "Train on a smaller backbone."
        )
    example = torch.zeros(2, framing.image_size, framing.image_size, 3, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with files.atomic(out) as file, warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(sys.stderr):
        program = torch.onnx.export(
            predictor,
            (example,),
            input_names=["pixels"],
            output_names=["probabilities", "label"][: 1 + predictor.has_points],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.model.metadata_props.update(
            classes=json.dumps(columns),
            preprocessing=framing.model_dump_json(exclude=_RANGE),
            depth=framing.model_dump_json(include=_RANGE),
        )
        file.write(program.model_proto.SerializeToString())
