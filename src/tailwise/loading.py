"""Opening a model's folder, a hub repository or an export. Only the first two import PyTorch."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tailwise.common.errors import TailwiseError
from tailwise.settings import Runtime


def load(path: str | os.PathLike[str], *, device: str = "auto", precision: str = "auto") -> Any:
    """Open a `Model` from its folder or from a hub repository, to work on `device`; or an `Export` from its file.

    >>> tailwise.load("model", device="cpu")
    <tailwise.Model: 3 classes, gradient-reweighting>
    """
    runtime, place = Runtime.parse({"device": device, "precision": precision}), Path(path).expanduser()
    if place.suffix.lower() == ".onnx" and not place.is_dir():
        from tailwise.serving.exported import Export

        if not place.is_file():
            raise TailwiseError(f"There is no file {place}.")
        if runtime.device.lower() not in ("auto", "cpu") or runtime.precision != "auto":
            raise TailwiseError("An export runs on the CPU, as it was exported. Leave out --device and --precision.")
        return Export(place)
    if runtime.precision == "int8":
        raise TailwiseError("To predict in 8 bits, run `tailwise export --precision int8`, and open that file.")
    if not find_spec("torch"):
        raise TailwiseError(f"Without PyTorch, tailwise opens only exports, and {path} is no file that ends in .onnx.")
    from tailwise.model import Model

    is_repository = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", place.as_posix()) and not place.parent.exists()
    return Model._opened(_downloaded(place.as_posix()) if is_repository else place, runtime)


def load_model(path: str | os.PathLike[str], **runtime: str) -> Any:
    """For all that an export cannot do."""
    if Path(path).suffix.lower() == ".onnx" and Path(path).is_file():
        raise TailwiseError(f"{path} is an export, which can only predict. Pass the model's folder.")
    return load(path, **runtime)


def _downloaded(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    try:  # the manifest first, so that another kind of model's weights are not fetched in vain
        folder = Path(snapshot_download(repository, allow_patterns=["model.json"]))
        if (folder / "model.json").exists():
            return Path(snapshot_download(repository, allow_patterns=["model.json", "*-*.safetensors"]))
    except Exception as error:  # each version of the client has its own kinds of network error
        raise TailwiseError(
            f"{repository} is not a model: there is no such folder, and it cannot be fetched from the hub "
            f"({type(error).__name__}). If it is a private repository, run `hf auth login`."
        ) from error
    raise TailwiseError(f"The repository {repository} is not a model of tailwise's: it has no model.json.")
