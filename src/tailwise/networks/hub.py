"""Fetching a backbone's configuration, preprocessing and weights. Nothing is built or unpickled here."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch

from tailwise.errors import TailwiseError, unknown
from tailwise.progress import console
from tailwise.settings import OWN_BACKBONES


@dataclass(frozen=True)
class Source:
    """A backbone as its library would publish it. Only in that form do weights open in later versions of it."""

    config: dict[str, Any]  # config.json
    weights: bytes | None = field(repr=False)  # model.safetensors; None for random weights

    @cached_property
    def checksum(self) -> str:
        return hashlib.sha256(self.weights or b"").hexdigest()

    @property
    def is_timm(self) -> bool:
        return "architecture" in self.config


def fetch(name: str, *, pretrained: bool = True) -> tuple[Source, dict[str, Any]]:
    """A folder, a hub repository or a timm name, and the settings of its own preprocessing."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
            raise TailwiseError(f"There is no folder {folder} to take the backbone from.")
        if "/" not in name:
            config, name = _timm_entry(name.lower(), pretrained)
            if not pretrained:
                return Source(config, None), _timm_preprocessing(config["pretrained_cfg"])
        folder = _download(name)
    try:
        source = Source(json.loads((folder / "config.json").read_bytes()), _weights(folder) if pretrained else None)
        if source.is_timm:
            return source, _timm_preprocessing(source.config["pretrained_cfg"])
        return source, _preprocessing(json.loads((folder / "preprocessor_config.json").read_bytes()))
    except FileNotFoundError as error:
        raise TailwiseError(f"{name} is not an image backbone: it has no {Path(error.filename).name}.") from error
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


def _download(repository: str) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if not console.is_terminal:
        disable_progress_bars()
    try:
        return Path(snapshot_download(repository, allow_patterns=["*config.json", "model*.safetensors"]))
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise TailwiseError(f"The hub has no public model {repository}, and there is no such folder.") from error
    except Exception as error:  # each version of the client has its own kinds of network error
        raise TailwiseError(
            f"Cannot download {repository} ({type(error).__name__}). Without a network, run `hf download {repository} "
            "--local-dir FOLDER` elsewhere and pass --backbone FOLDER, or train from scratch with --recipe cifar-lt."
        ) from error


def _weights(folder: Path) -> bytes:
    if shards := sorted(folder.glob("model-*.safetensors")):
        return safetensors.torch.save({k: v for shard in shards for k, v in safetensors.torch.load_file(shard).items()})
    return (folder / "model.safetensors").read_bytes()


def _timm_preprocessing(about: dict[str, Any]) -> dict[str, Any]:
    return {
        "image_size": about["input_size"][-1],
        "mean": about["mean"],
        "std": about["std"],
        "crop_fraction": min(1, about.get("crop_pct", 0.875)),
        "no_crop": about.get("crop_mode") == "squash",
        "interpolation": about.get("interpolation", "bicubic"),
    }


def _preprocessing(about: dict[str, Any]) -> dict[str, Any]:
    """Read here because importing transformers takes longer than the rest of a run on cached features."""

    def side(size: int | dict[str, int]) -> int:
        return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]

    size = resized = side(about["size"])
    fraction = about.get("crop_pct") if size < 384 else None  # ConvNeXt's rule, which ResNet follows
    if about.get("do_center_crop") and about.get("crop_size"):
        size = side(about["crop_size"])
        fraction = min(1, size / resized)
    normalised = about.get("do_normalize", True)
    return {
        "image_size": size,
        "mean": about["image_mean"] if normalised else (0, 0, 0),
        "std": about["image_std"] if normalised else (1, 1, 1),
        "crop_fraction": fraction or 1,
        "no_crop": fraction is None,
        "interpolation": "bilinear" if about.get("resample") == 2 else "bicubic",
    }
