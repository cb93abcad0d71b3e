"""Opening a model's folder, a hub repository or an export. Only the first two import PyTorch."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tailwise.common.errors import TailwiseError
from tailwise.common.progress import log
from tailwise.settings import Reading, Runtime

if TYPE_CHECKING:
    from tailwise.model import Model
    from tailwise.serving.exported import Export
    from tailwise.workflows.compare import Comparison

_REPOSITORY = r"\w[\w.-]*/\w[\w.-]*(@\S+)?"


def load(
    path: str | os.PathLike[str], *, device: str = "auto", precision: str = "auto", revision: str | None = None
) -> "Model | Export":
    """Open a `Model` from its folder or from a hub repository, to work on `device`; or an `Export` from its file.

    Only text of the form "owner/name" can be a repository, and only if there is no folder "owner". "owner/name@REV",
    or `revision`, pins it to a commit, a tag or a branch.

    >>> tailwise.load("model", device="cpu")
    <tailwise.Model: 3 classes, gradient-reweighting>
    """
    path = path if revision is None else _pinned(path, revision)
    runtime, place = Runtime.parse({"device": device, "precision": precision}), Path(path).expanduser()
    if place.suffix.lower() == ".onnx" and not place.is_dir():
        from tailwise.serving.exported import Export
        from tailwise.store.migrations import exports

        if not place.is_file():
            raise TailwiseError(f"There is no file {place}.")
        if runtime.device.lower() not in ("auto", "cpu") or runtime.precision != "auto":
            raise TailwiseError("An export runs on the CPU, as it was exported. Leave out --device and --precision.")
        return Export(place, exports.upgraded)
    if runtime.precision == "int8":
        raise TailwiseError("To predict in 8 bits, run `tailwise export --precision int8`, and open that file.")
    if not find_spec("torch"):
        raise TailwiseError(f"Without PyTorch, tailwise opens only exports, and {path} is no file that ends in .onnx.")
    from tailwise.model import Model

    return Model._opened(_downloaded(str(path)) if _is_repository(path) else place, runtime)


def load_model(path: str | os.PathLike[str], **runtime: str) -> "Model":
    """For all that an export cannot do."""
    if Path(path).suffix.lower() == ".onnx" and Path(path).is_file():
        raise TailwiseError(f"{path} is an export, which can only predict and be evaluated. Pass the model's folder.")
    return cast("Model", load(path, **runtime))


def compare(
    old: "str | os.PathLike[str] | Model | Export",
    new: "str | os.PathLike[str] | Model | Export",
    data: Any,
    *,
    keep_copies: bool = False,
    **reading: Any,
) -> "Comparison":
    """How two models or exports differ on the labelled images in `data`, and whether `new` "is_worse".

    "balanced_accuracy", "accuracy" and each of "classes" have an "old" and a "new" score, and the "change" with its
    paired 95% "interval". "broken" and "fixed" list images. Those that either has learnt are left out, unless
    `keep_copies`. `reading` takes the settings for tables.

    >>> tailwise.compare(model, model.edit(rename={"hat": "cap"}), "test-photos")["is_worse"]
    False
    """
    from tailwise.workflows.compare import compare

    options = Reading.parse(reading)
    first, second = (load(one) if isinstance(one, str | os.PathLike) else one for one in (old, new))
    return compare(first, second, data, options, keep_copies=keep_copies)


def _is_repository(path: str | os.PathLike[str]) -> bool:
    return isinstance(path, str) and bool(re.fullmatch(_REPOSITORY, path)) and not Path(path.split("/")[0]).exists()


def _pinned(path: str | os.PathLike[str], revision: str) -> str:
    if "@" in str(path) or not _is_repository(path):
        raise TailwiseError(f"A revision is for a repository on the hub, given as 'owner/name', and {path} is none.")
    return f"{path}@{revision}"


def _downloaded(name: str) -> Path:
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    try:  # the manifest first, so that another kind of model's weights are not fetched in vain
        folder = Path(snapshot_download(repository, revision=revision or None, allow_patterns=["model.json"]))
        if (folder / "model.json").exists():
            if revision:
                log.info(f"Opening {repository} from the Hugging Face hub, at the commit {folder.name}.")
            else:
                log.warning(
                    f"There is no folder {repository}, so this is the repository of that name on the Hugging Face hub, "
                    f"as it is today. To pin it, open {repository}@{folder.name}."
                )
            wanted = ["model.json", *(f"*-*.{suffix}" for suffix in ("safetensors", "parquet", "npy", "json"))]
            return Path(snapshot_download(repository, revision=folder.name, allow_patterns=wanted))
    except Exception as error:  # each version of the client has its own kinds of network error
        raise TailwiseError(
            f"{name} is not a model: there is no such folder, and it cannot be fetched from the hub "
            f"({type(error).__name__}). If it is a private repository, run `hf auth login`."
        ) from error
    raise TailwiseError(f"The repository {repository} is not a model of tailwise's: it has no model.json.")
