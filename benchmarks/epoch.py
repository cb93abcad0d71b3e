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
from tailwise.training import encoding, plan, reading, resolving

LEVELS = (0, 5)
RUN = {"imbalance": 100, "method": "balanced-softmax", "augment": "curriculum", "cutout": True}


class Ours:
    def __init__(self, data: Examples, resolved: plan.Plan) -> None:
        tune_process()  # as the command does
        phase = Phase.first(resolved.settings, data)
        self.curriculum, self.hardware = Curriculum(len(data.classes), threshold=-1), resolved.hardware
        with self.hardware.tuned():
            self.epochs = Epochs(next(resolved.method.stages(phase)), self.hardware, self.curriculum)

    def epoch(self, level: int, rng: np.random.Generator) -> dict[str, float]:
        with self.hardware.tuned(), kernels.using(self.hardware.kernels):
            started = time.perf_counter()
            self.curriculum.levels[:] = level
            self.epochs.probe(rng)
            probed = time.perf_counter()
            self.curriculum.levels[:] = level
            self.epochs.train(0, rng, lambda share: None)
            return {"probe": probed - started, "train": time.perf_counter() - probed}


def _plan(arguments: argparse.Namespace) -> plan.Plan:
    given = {name: getattr(arguments, name) for name in ("device", "precision", "compile", "cuda_graphs")}
    resolved = resolving.for_training("cifar-lt", RUN | given | {"kernels": not arguments.no_kernels})
    return replace(resolved, hardware=resolved.hardware.with_kernels(resolved.settings, resolved.settings))


def measure(way: str, data: Examples, arguments: argparse.Namespace) -> dict:
    multiprocessing.set_start_method("fork", force=True)  # for the DataLoader's workers, as is usual on Linux
    resolved, rng = _plan(arguments), np.random.default_rng(0)

    def make(images: Examples) -> Ours | Usual:
        return Ours(images, resolved) if way == "ours" else Usual(images, resolved.hardware.device, arguments.workers)

    runner = make(data)
    if resolved.hardware.device.type == "cuda" or arguments.compile:
        for level in (*LEVELS, 0):  # kernels are chosen and graphs recorded in the first epochs
            runner.epoch(level, rng)
    else:
        make(data.select(np.flatnonzero(data.labels == 0)).without_empty_classes()).epoch(0, rng)
    times = {level: [runner.epoch(level, rng) for _ in range(arguments.epochs)] for level in LEVELS}
    return {"times": times, "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}


def whole_run(arguments: argparse.Namespace, usual_epoch: float) -> dict:
    """Beside the least that the usual way could take: that many epochs at level 0, with no reading or scoring."""
    started, epochs = time.perf_counter(), arguments.whole_run
    settings = _plan(arguments).as_dict() | {"epochs": epochs, "evaluate_every": 0}
    with tempfile.TemporaryDirectory() as scratch:  # checkpoints and the report are part of a run's time
        tailwise.train(arguments.data, arguments.out or scratch, recipe="cifar-lt", **settings)
    return {"epochs": epochs, "ours": round(time.perf_counter() - started, 1), "usual": round(epochs * usual_epoch, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="CIFAR-100, in any form that tailwise reads")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto", help="ours; the usual way is always float32")
    parser.add_argument("--no-kernels", action="store_true", help="ours on PyTorch's own kernels")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--cuda-graphs", action="store_true")
    parser.add_argument(
        "--whole-run", type=int, metavar="EPOCHS", help="also time `train`, from the files to the saved model"
    )
    parser.add_argument("--out", help="keep the whole run's model in this folder")
    parser.add_argument("--workers", type=int, default=2, help="of the usual way's DataLoader")
    parser.add_argument("--epochs", type=int, default=1, help="timed at each level, in each round")
    parser.add_argument("--rounds", type=int, default=1, help="of both ways in turn; medians are reported")
    arguments = parser.parse_args()

    data = encoding.encode(
        reading.read(arguments.data, None, _plan(arguments).settings), _plan(arguments)
    ).training.memory.copy()
    runs: dict[str, list[dict]] = {"usual": [], "ours": []}
    for way in list(runs) * arguments.rounds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            runs[way].append(process.submit(measure, way, data, arguments).result())

    report = {"hardware": _plan(arguments).hardware.describe(), "images": len(data)}
    report |= {name: getattr(arguments, name) for name in ("compile", "cuda_graphs", "workers", "epochs", "rounds")}
    for level in LEVELS:
        row = report[f"level_{level}"] = {}
        for way, results in runs.items():
            epochs = [epoch for result in results for epoch in result["times"][level]]
            row[way] = {part: round(statistics.median(epoch[part] for epoch in epochs), 3) for part in epochs[0]}
        row["speed_up"] = round(sum(row["usual"].values()) / sum(row["ours"].values()), 2)
    report["peak_gb"] = {way: round(max(result["peak_gb"] for result in results), 2) for way, results in runs.items()}
    if arguments.whole_run:
        report["whole_run"] = whole_run(arguments, sum(report["level_0"]["usual"].values()))
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
