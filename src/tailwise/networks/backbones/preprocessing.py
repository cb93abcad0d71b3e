"""A backbone's own preprocessing, as settings."""

import hashlib
import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tailwise.common import files
from tailwise.common.errors import TailwiseError
from tailwise.networks.backbones.quiet import quiet
from tailwise.settings import Framing

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
Process = Callable[[Image.Image], np.ndarray]  # to (H, W, 3)


def of_timm(about: dict[str, Any]) -> dict[str, Any]:
    return {
        "image_size": about["input_size"][-1],
        "mean": about["mean"],
        "std": about["std"],
        "crop_fraction": min(1, about.get("crop_pct", 0.875)),
        "no_crop": about.get("crop_mode") == "squash",
        "interpolation": about.get("interpolation", "bicubic"),
    }


def has_processor(folder: Path) -> bool:
    return any((folder / file).exists() for file in PROCESSOR_FILES)


def of_transformers(folder: Path, name: str) -> dict[str, Any]:
    """The result is cached, because importing transformers takes longer than the rest of a run on cached features."""
    if not has_processor(folder):
        raise TailwiseError(f"{name} is not an image backbone: it has no {' or '.join(PROCESSOR_FILES)}.")
    texts = [path.read_bytes() for file in ("config.json", *PROCESSOR_FILES) if (path := folder / file).exists()]
    key = hashlib.sha256(b"".join([version("transformers").encode(), Path(__file__).read_bytes(), *texts])).hexdigest()
    path = files.cache_folder() / "preprocessing" / f"{key[:32]}.json"
    if not path.exists():
        try:
            measured = _measured(_processor(folder))
        except Exception as error:  # the library's ways of refusing a configuration are many
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise TailwiseError(f"Cannot follow the preprocessing of the backbone {name}: {reason}.") from error
        files.write(path, json.dumps(measured).encode())
    return json.loads(path.read_bytes())


def _processor(folder: Path) -> Process:
    import transformers

    with quiet():
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    return lambda picture: processor(picture, return_tensors="pt").pixel_values[0].permute(1, 2, 0).double().numpy()


def _measured(process: Process) -> dict[str, Any]:
    """Find what a processor does by showing it test pictures. Its keys mean different things in different families."""
    black, white, red = (process(Image.new("RGB", (64, 64), colour)) for colour in ("black", "white", "red"))
    size = len(black)
    if black.shape != (size, size, 3) or process(Image.new("RGB", (96, 64))).shape != black.shape:
        raise ValueError("its images are not squares of one size")
    offset, gain = black[size // 2, size // 2], (white - black)[size // 2, size // 2]
    bgr = bool((red - black)[size // 2, size // 2].argmax() == 2)

    def seen(picture: Image.Image) -> np.ndarray:
        return ((process(picture) - offset) / gain * 255)[..., :: -1 if bgr else 1]

    ramp = Image.linear_gradient("L").convert("RGB")
    slope = np.polyfit(np.arange(size), seen(ramp).mean((1, 2)), 1)[0]
    resized = max(size, round(256 / slope))  # the side that is cropped from
    start = (resized - size) // 2
    blocks = Image.fromarray(np.random.default_rng(0).integers(64, 192, (7, 7, 3), dtype=np.uint8))
    theirs = seen(blocks)

    def error(interpolation: str) -> float:
        ours = np.asarray(blocks.resize((resized, resized), Image.Resampling[interpolation.upper()]))
        corners = {start, resized - size - start}  # an odd margin may be rounded either way
        return min(np.abs(ours[at : at + size, at : at + size] - theirs).mean() for at in corners)

    interpolation = min(Framing.choices("interpolation"), key=error)
    if error(interpolation) > 4:
        raise ValueError("it does more than resize, crop and normalise")
    return {
        "image_size": size,
        "mean": (-offset / gain).round(6).tolist(),
        "std": (1 / gain).round(6).tolist(),
        "bgr": bgr,
        "crop_fraction": size / resized,
        "no_crop": size == resized,
        "interpolation": interpolation,
    }
