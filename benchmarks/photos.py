"""Time `tailwise train --recipe frozen` against the backbone's bare forward passes, and a second run.

A machine's speed drifts, so the command is paused at intervals, and the bare passes are sampled in those pauses.
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import harmonic_mean

import torch
from transformers import AutoModel

from tailwise.engine.hardware import Hardware
from tailwise.settings import Runtime, recipes

SLICE = 240


def bare_passes(hardware: Hardware, images: int = 16, batch: int = 8) -> Callable[[], float]:
    """A function that runs the backbone on a few images and returns the seconds that each took."""
    model = AutoModel.from_pretrained(recipes.read("frozen")["backbone"]).to(hardware.device).eval()
    pixels = torch.randn(batch, 3, 224, 224, device=hardware.device)

    def sample() -> float:
        with hardware.tuned(), torch.inference_mode(), hardware.autocast():
            model(pixels).pooler_output.cpu()
            started = time.perf_counter()
            for _ in range(images // batch):
                model(pixels).pooler_output.cpu()
        return (time.perf_counter() - started) / images

    return sample


def timed(*arguments: object, cache: Path, in_pauses: Callable[[], None] = lambda: None) -> float:
    """The seconds that a command runs for. Its pauses, one every `SLICE` seconds, do not count."""
    started, command = time.perf_counter(), [sys.executable, "-m", "tailwise", *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | {"TAILWISE_CACHE": str(cache)}, stdout=subprocess.DEVNULL) as run:
        while run.returncode is None:
            try:
                run.wait(SLICE)
            except subprocess.TimeoutExpired:
                run.send_signal(signal.SIGSTOP)
                stopped = time.perf_counter()
                try:
                    in_pauses()
                finally:
                    run.send_signal(signal.SIGCONT)
                started += time.perf_counter() - stopped
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command)
    return round(time.perf_counter() - started, 1)


def peak_gb() -> float:
    """The most memory that any command has taken so far."""
    return round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--cache", type=Path, help="an empty folder to leave the features in")
    parser.add_argument("--out", type=Path, help="a folder to leave the model in")
    arguments = parser.parse_args()
    hardware = Hardware.choose(Runtime())
    samplers = {name: bare_passes(Hardware(hardware.device, name)) for name in {"float32", hardware.precision}}
    bare = {name: [] for name in samplers}

    def sample() -> None:
        for name, sampler in samplers.items():
            bare[name].append(sampler())

    sample()
    with tempfile.TemporaryDirectory() as scratch:
        out, cache = arguments.out or Path(scratch) / "model", arguments.cache or Path(scratch) / "cache"
        command = "train", arguments.train, "--test", arguments.test, "--recipe", "frozen", "--out", out, "--overwrite"
        first = timed(*command, cache=cache, in_pauses=sample)
        second = timed(*command, cache=cache)
        classes = json.loads((out / "metrics.json").read_bytes())["test"]["classes"].values()
    images = sum(row["training_count"] + row["support"] for row in classes)
    # Samples are even in time, so it is their speeds that average.
    bare_seconds = {name: round(images * harmonic_mean(samples), 1) for name, samples in bare.items()}
    report = {
        "hardware": hardware.describe(),
        "images": images,
        "bare_seconds": bare_seconds,
        "bare_seconds_by_sample": [round(images * seconds) for seconds in bare["float32"]],
        "command_seconds": first,
        "speed_up": {name: round(seconds / first, 2) for name, seconds in bare_seconds.items()},
        "second_run_seconds": second,
        "peak_gb": peak_gb(),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
