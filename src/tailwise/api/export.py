"""Writing a model as one ONNX file: the network, its class names and its preprocessing, but not its memory."""

import contextlib
import json
import logging
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch

from tailwise import files
from tailwise.errors import TailwiseError
from tailwise.settings import Framing
from tailwise.store.trained import Trained

MAX_BYTES = 2_100_000_000  # protobuf's limit of 2 GiB, less room for the graph
_RANGE = {"pixel_range", "unit_floats"}


def export(trained: Trained, out: Path, prior: str | None, overwrite: bool) -> None:
    files.check_free(out, overwrite=overwrite)
    if not find_spec("onnxscript"):
        raise TailwiseError("Exporting needs the packages onnx and onnxscript: install tailwise's extra 'onnx'.")
    framing = trained.network.architecture.part(Framing)
    predictor = trained.predictor(prior).cpu()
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
            output_names=["probabilities"],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.model.metadata_props.update(
            classes=json.dumps(trained.classes),
            preprocessing=framing.model_dump_json(exclude=_RANGE),
            depth=framing.model_dump_json(include=_RANGE),
        )
        file.write(program.model_proto.SerializeToString())
