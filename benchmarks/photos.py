"""Time `tailwise train` with no options against the backbone's bare forward passes, and a second run.

The bare passes are timed on a sample before and after the command, and scaled to its number of images.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModel

from tailwise import recipes
from tailwise.engine.hardware import Hardware
from tailwise.settings import Runtime


def bare_seconds_per_image(hardware: Hardware, images: int, batch: int = 8) -> float:
    model = AutoModel.from_pretrained(recipes.read("frozen")["backbone"]).to(hardware.device).eval()
    pixels = torch.randn(batch, 3, 224, 224, device=hardware.device)
    with hardware.tuned(), torch.inference_mode(), hardware.autocast():
        model(pixels).pooler_output.cpu()
        started = time.perf_counter()
        for _ in range(images // batch):
            model(pixels).pooler_output.cpu()
    return (time.perf_counter() - started) / (images // batch * batch)


def timed(*arguments: object, cache: Path) -> float:
    started, command = time.perf_counter(), [sys.executable, "-m", "tailwise", *map(str, arguments)]
    subprocess.run(command, env=os.environ | {"TAILWISE_CACHE": str(cache)}, check=True, stdout=subprocess.DEVNULL)
    return round(time.perf_counter() - started, 1)


def peak_gb() -> float:
    """The most memory that any command has taken so far."""
    return round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--sample", type=int, default=320, help="bare passes, both before and after")
    parser.add_argument("--cache", type=Path, help="an empty folder to leave the features in")
    arguments = parser.parse_args()
    hardware = Hardware.choose(Runtime())
    with tempfile.TemporaryDirectory() as scratch:
        out, cache = Path(scratch) / "model", arguments.cache or Path(scratch) / "cache"
        command = "train", arguments.train, "--test", arguments.test, "--out", out, "--overwrite"
        before = bare_seconds_per_image(hardware, arguments.sample)
        first = timed(*command, cache=cache)
        after = bare_seconds_per_image(hardware, arguments.sample)
        second = timed(*command, "--method", "balanced-softmax", cache=cache)
        classes = json.loads((out / "metrics.json").read_bytes())["test"]["classes"].values()
    images = sum(row["training_count"] + row["support"] for row in classes)
    report = {
        "hardware": hardware.describe(),
        "images": images,
        "bare_seconds": [round(images * before, 1), round(images * after, 1)],
        "command_seconds": first,
        "ratio": round(2 * first / (images * (before + after)), 2),
        "second_run_seconds": second,
        "peak_gb": peak_gb(),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
