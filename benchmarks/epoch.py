"""Time a CIFAR-100-LT epoch with the curriculum and Cutout, our way and the usual way.

Every class stands at the same level and passes all of its probes, so both ways do the same work and our
probe's early stop saves nothing. Each way runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import json
import multiprocessing
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np

import tailwise
from benchmarks.usual import Usual
from tailwise.augment import Curriculum
from tailwise.common.process import tune_process
from tailwise.data.examples import Examples
from tailwise.engine.epochs import Epochs
from tailwise.methods.base import Phase
from tailwise.networks import kernels
from tailwise.workflows.steps import encoding, plan, reading, resolving

LEVELS = (0, 5)
RUN = {"imbalance": 100, "method": "balanced-softmax", "augment": "curriculum", "cutout": True}


class Ours:
    def __init__(self, data: Examples, resolved: plan.Plan) -> None:
        tune_process()  # as the command does
        phase = Phase.first(resolved.settings, data)
        self.curriculum, self.hardware = Curriculum(len(data.classes), threshold=-1), resolved.machine
        with self.hardware.tuned():
            self.epochs = Epochs(next(resolved.learner.method.stages(phase)), self.hardware, self.curriculum)

    def epoch(self, level: int, rng: np.random.Generator) -> dict[str, float]:
        with self.hardware.tuned(), kernels.using(self.hardware.kernels):
            started = time.perf_counter()
            self.curriculum.levels[:] = level
            self.epochs.probe(rng)
            probed = time.perf_counter()
            self.curriculum.levels[:] = level
            self.epochs.train(0, rng, lambda share: None)
            return {"probe": probed - started, "train": time.perf_counter() - probed}


def _plan(given: dict) -> plan.Plan:
    resolved = resolving.for_training("cifar-lt", RUN | given)
    return replace(resolved, machine=resolved.machine.with_kernels(resolved.settings, resolved.settings))


def measure(way: str, given: dict, data: Examples, arguments: argparse.Namespace) -> dict:
    multiprocessing.set_start_method("fork", force=True)  # for the DataLoader's workers, as is usual on Linux
    resolved, rng = _plan(given), np.random.default_rng(0)

    def make(images: Examples) -> Ours | Usual:
        return Usual(images, resolved.machine.device, arguments.workers) if way == "usual" else Ours(images, resolved)

    started, runner = time.perf_counter(), make(data)
    if resolved.machine.device.type == "cuda" or resolved.machine.compile:
        for level in (*LEVELS, 0):  # kernels are chosen and graphs recorded in the first epochs
            runner.epoch(level, rng)
    else:
        make(data.select(np.flatnonzero(data.labels == 0)).without_empty_classes()).epoch(0, rng)
    warm_up = time.perf_counter() - started
    times = {level: [runner.epoch(level, rng) for _ in range(arguments.epochs)] for level in LEVELS}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return {"times": times, "warm_up": warm_up, "peak_gb": peak}


def whole_run(arguments: argparse.Namespace, usual_epoch: float) -> dict:
    """Beside the least that the usual way could take: that many epochs at level 0, with no reading or scoring."""
    started, epochs = time.perf_counter(), arguments.whole_run
    settings = RUN | arguments.settings | {"epochs": epochs, "evaluate_every": 0}
    with tempfile.TemporaryDirectory() as scratch:  # checkpoints and the report are part of a run's time
        model = tailwise.train(arguments.data, arguments.out or scratch, recipe="cifar-lt", **settings)
    seconds = {"ours": round(time.perf_counter() - started, 1), "usual": round(epochs * usual_epoch, 1)}
    return {"epochs": epochs, **seconds, "accuracy": model.metrics["test"]["accuracy"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="CIFAR-100, in any form that tailwise reads")
    parser.add_argument(
        "--settings", type=json.loads, default={}, help="ours, as JSON; the usual way takes only the device from them"
    )
    parser.add_argument(
        "--also", nargs="+", default=[], metavar="JSON", help="time ours with each of these changes too"
    )
    parser.add_argument(
        "--whole-run", type=int, metavar="EPOCHS", help="also time `train`, from the files to the saved model"
    )
    parser.add_argument("--out", help="keep the whole run's model in this folder")
    parser.add_argument("--workers", type=int, default=2, help="of the usual way's DataLoader")
    parser.add_argument("--epochs", type=int, default=1, help="timed at each level, in each round")
    parser.add_argument("--rounds", type=int, default=1, help="of all ways in turn; medians are reported")
    arguments = parser.parse_args()

    ours = _plan(arguments.settings)
    data = encoding.encode(reading.read(arguments.data, None, ours.settings), ours)[1]["train"].memory.copy()
    changes = {"usual": {}, "ours": {}} | {text: json.loads(text) for text in arguments.also}
    runs: dict[str, list[dict]] = {way: [] for way in changes}
    for way in list(runs) * arguments.rounds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            runs[way].append(process.submit(measure, way, arguments.settings | changes[way], data, arguments).result())

    report = {"hardware": ours.machine.describe(), "images": len(data)}
    report |= {name: getattr(arguments, name) for name in ("settings", "workers", "epochs", "rounds")}
    for level in LEVELS:
        row = report[f"level_{level}"] = {}
        for way, results in runs.items():
            epochs = [epoch for result in results for epoch in result["times"][level]]
            row[way] = {part: round(statistics.median(epoch[part] for epoch in epochs), 3) for part in epochs[0]}
        row["speed_up"] = round(sum(row["usual"].values()) / sum(row["ours"].values()), 2)
    for most in ("warm_up", "peak_gb"):
        report[most] = {way: round(max(result[most] for result in results), 2) for way, results in runs.items()}
    if arguments.whole_run:
        report["whole_run"] = whole_run(arguments, sum(report["level_0"]["usual"].values()))
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
