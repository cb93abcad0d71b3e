"""Fetching a backbone's configuration, preprocessing and weights. Nothing is built or unpickled here."""

import fnmatch
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch

from tailwise.common.errors import TailwiseError, unknown
from tailwise.common.progress import console, only_errors_from
from tailwise.networks.backbones import families, preprocessing
from tailwise.networks.backbones.origin import PINNED, TERMS, Origin
from tailwise.settings import OWN_BACKBONES

_PRIVATE = {"_name_or_path", "id2label", "label2id", "finetuning_task", "label_names", "label_descriptions", "file"}
_CONVERSION = (
    'python -c "import glob, torch, safetensors.torch as s; s.save_file({k: v.contiguous().clone() for f in '
    "glob.glob('pytorch_model*.bin') for k, v in torch.load(f, 'cpu', weights_only=True).items()}, "
    "'model.safetensors')\""
)


class Unreachable(TailwiseError):
    """A backbone is not cached, and the hub does not answer."""


@dataclass(frozen=True)
class Source:
    """A backbone as its library would publish it. Only in that form do weights open in later versions of it."""

    config: dict[str, Any]  # config.json
    weights: bytes | None = field(repr=False)  # model.safetensors; None for random weights
    is_new: bool = False  # whether it is still to be checked; a saved model's opens as it was trained
    origin: Origin = field(default_factory=Origin, compare=False)

    @classmethod
    def verified(cls, config: dict[str, Any], weights: bytes, checksum: str) -> "Source":
        """With the checksum that its weights have just been found to have."""
        source = cls(config, weights)
        vars(source)["checksum"] = checksum
        return source

    @cached_property
    def checksum(self) -> str:
        return hashlib.sha256(self.weights or b"").hexdigest()

    @property
    def public_config(self) -> dict[str, Any]:
        """Without what it tells of the machine and the task that it was tuned for, which no embedding depends on."""
        return json.loads(
            json.dumps(self.config), object_hook=lambda part: {key: part[key] for key in part if key not in _PRIVATE}
        )

    @property
    def is_timm(self) -> bool:
        return "architecture" in self.config


def fetch(name: str, *, pretrained: bool = True) -> tuple[Source, dict[str, Any]]:
    """A folder, a hub repository or a timm name, perhaps with "@revision"; and its own preprocessing."""
    folder, elsewhere, commit = Path(name).expanduser(), list[str](), None
    if not folder.is_dir():
        name, _, revision = name.partition("@")
        if folder.is_absolute() or name.startswith(".") or name.endswith("/") or name.count("/") > 1:
            raise TailwiseError(f"There is no folder {folder} to take the backbone from.")
        if "/" not in name:
            config, name = _timm_entry(name.lower(), pretrained)
            if not pretrained:
                return Source(config, None), preprocessing.of_timm(config["pretrained_cfg"])
        folder, elsewhere = _download(name, revision or PINNED.get(name.lower()))
        commit = folder.name
    try:
        config = json.loads((folder / "config.json").read_bytes())
        weights = _weights(folder, name, elsewhere) if pretrained else None
        source = Source(config, weights, origin=Origin.of(folder, config, commit))
        if source.is_timm:
            return replace(source, is_new=True), preprocessing.of_timm(config["pretrained_cfg"])
        source = replace(source, config=families.for_embedding(config, name))
        return source, preprocessing.of_transformers(folder, name)
    except FileNotFoundError as error:
        raise TailwiseError(f"The backbone {name} has no {Path(error.filename).name}.") from error
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise TailwiseError(f"Cannot read the backbone {name}: {error!r}.") from error


def _timm_entry(name: str, pretrained: bool) -> tuple[dict[str, Any], str]:
    import timm

    known = [*timm.list_models(), *timm.list_pretrained()]
    if name not in known:
        raise unknown("backbone", name, [*OWN_BACKBONES, *known])
    about = (timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()).to_dict()
    if pretrained and not about.get("hf_hub_id"):
        raise TailwiseError(f"timm has no pretrained weights for {name} on the hub.")
    return {"architecture": name.partition(".")[0], "pretrained_cfg": about}, about.get("hf_hub_id", "")


def folder_with(repository: str, revision: str | None, names: Sequence[str]) -> Path:
    """The repository's folder in the hub's cache, with those files too if it has them."""
    try:
        return _download(repository, revision or PINNED.get(repository.lower()), names)[0]
    except TailwiseError as error:
        raise Unreachable(
            f"Cannot download the text tower of {repository}. Without a network, run `hf download {repository} "
            f"--local-dir {repository}` elsewhere, and copy that path into the current folder."
        ) from error


def _download(repository: str, revision: str | None, also: Sequence[str] = ()) -> tuple[Path, list[str]]:
    """The folder and, if it lacks something, the names of all the repository's files."""
    from huggingface_hub import errors, list_repo_files, snapshot_download

    try:
        with _bars_in_a_terminal_only():
            wanted = ["*config.json", "model*.safetensors", *also]
            folder = Path(snapshot_download(repository, revision=revision, allow_patterns=wanted))
            with suppress(Exception), only_errors_from("huggingface_hub"):  # a cache without these must serve offline
                snapshot_download(repository, revision=folder.name, allow_patterns=["README.md", *TERMS])
        return folder, [] if _is_whole(folder) else list_repo_files(repository, revision=revision)
    except errors.RevisionNotFoundError as error:
        raise TailwiseError(
            f"{repository} has no revision {revision}. For its latest, name {repository}@main."
        ) from error
    except errors.GatedRepoError as error:
        raise TailwiseError(
            f"{repository} is gated. Accept its terms at https://huggingface.co/{repository}, and run `hf auth login`."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise TailwiseError(
            f"There is no folder {repository}, and no such model on the hub. If it is private, run `hf auth login`."
        ) from error
    except Exception as error:  # each version of the client has its own kinds of network error
        raise Unreachable(
            f"Cannot download {repository} ({type(error).__name__}). Without a network, run `hf download {repository} "
            "--local-dir FOLDER` elsewhere and pass --backbone FOLDER, or name a backbone that you have used before, "
            "or train from scratch with --recipe cifar-lt."
        ) from error


@contextmanager
def _bars_in_a_terminal_only() -> Iterator[None]:
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    with ExitStack() as stack:
        if not (console.is_terminal or are_progress_bars_disabled()):
            disable_progress_bars()
            stack.callback(enable_progress_bars)
        yield


def _is_whole(folder: Path) -> bool:
    """Without a network, the hub's client hands over whatever part of a repository another program has left cached."""
    if not (any(folder.glob("model*.safetensors")) and (config := folder / "config.json").exists()):
        return False
    return preprocessing.has_processor(folder) or b'"pretrained_cfg"' in config.read_bytes()


def _weights(folder: Path, name: str, elsewhere: Sequence[str]) -> bytes:
    """`elsewhere` are the files of the repository that were not downloaded."""
    if shards := sorted(folder.glob("model-*.safetensors")):
        return _for_images(shards)
    pickled = fnmatch.filter([*(path.name for path in folder.iterdir()), *elsewhere], "pytorch_model*.bin")
    if pickled and not (folder / "model.safetensors").exists():
        fetch = f"Run `hf download {name} --local-dir FOLDER`. " * bool(elsewhere)
        raise TailwiseError(
            f"The weights of {name} are pickled ({pickled[0]}), and tailwise reads only safetensors. {fetch}If you "
            f"trust them, run this in their folder, and pass the folder as --backbone: {_CONVERSION}"
        )
    return _for_images([folder / "model.safetensors"])


def _for_images(paths: Sequence[Path]) -> bytes:
    """One file's content, without the text tower of CLIP and its kin, which can be three quarters of it."""
    paths[0].stat()  # for the usual error, which has the file's name
    whole = {name: value for path in paths for name, value in safetensors.torch.load_file(path).items()}
    kept = {name: value for name, value in whole.items() if not name.startswith("text_model.")}
    return paths[0].read_bytes() if len(paths) == 1 and len(kept) == len(whole) else safetensors.torch.save(kept)
