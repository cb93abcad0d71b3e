"""Time `tailwise train` with no options against the backbone's bare forward passes, and a second run.

The command is paused every few seconds for some bare passes, so that a drift in the machine's speed falls on both.
"""

import argparse
import contextlib
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoModel

from tailwise import recipes
from tailwise.engine.hardware import Hardware
from tailwise.settings import Runtime


class Bare:
    def __init__(self, hardware: Hardware) -> None:
        self.model = AutoModel.from_pretrained(recipes.read("frozen")["backbone"]).to(hardware.device).eval()
        self.hardware, self.pixels = hardware, torch.randn(8, 3, 224, 224, device=hardware.device)
        self.rates: list[float] = []  # images a second

    def sample(self, batches: int = 3) -> None:
        with self.hardware.tuned(), torch.inference_mode(), self.hardware.autocast():
            self.model(self.pixels).pooler_output.cpu()
            started = time.perf_counter()
            for _ in range(batches):
                self.model(self.pixels).pooler_output.cpu()
        self.rates.append(batches * len(self.pixels) / (time.perf_counter() - started))


def timed(*arguments: object, cache: Path, between: Callable[[], None] = lambda: None) -> float:
    """The command's seconds, without those in which it stood still for `between`."""
    command, seconds = [sys.executable, "-m", "tailwise", *map(str, arguments)], 0.0
    with subprocess.Popen(command, env=os.environ | {"TAILWISE_CACHE": str(cache)}, stdout=subprocess.DEVNULL) as run:
        while run.returncode is None:
            started = time.perf_counter()
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.wait(8)
            seconds += time.perf_counter() - started
            run.send_signal(signal.SIGSTOP)
            between()
            run.send_signal(signal.SIGCONT)
    if run.returncode:
        sys.exit(run.returncode)
    return round(seconds, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--cache", type=Path, help="an empty folder to leave the features in")
    arguments = parser.parse_args()
    hardware = Hardware.choose(Runtime())
    with tempfile.TemporaryDirectory() as scratch:
        out, cache = Path(scratch) / "model", arguments.cache or Path(scratch) / "cache"
        command = "train", arguments.train, "--test", arguments.test, "--out", out, "--overwrite"
        bare = Bare(hardware)
        first = timed(*command, cache=cache, between=bare.sample)
        second = timed(*command, "--method", "balanced-softmax", cache=cache)
        classes = json.loads((out / "metrics.json").read_bytes())["test"]["classes"].values()
    images = sum(row["training_count"] + row["support"] for row in classes)
    report = {
        "hardware": hardware.describe(),
        "images": images,
        "bare_seconds": round(images / statistics.fmean(bare.rates), 1),
        "command_seconds": first,
        "ratio": round(first * statistics.fmean(bare.rates) / images, 2),
        "second_run_seconds": second,
        "peak_gb": round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9, 2),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
