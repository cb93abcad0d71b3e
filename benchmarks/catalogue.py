"""How long `load`, `review` and `edit` take on a model of the recipe frozen, or on a copy with made-up images.

Start-up, which is importing Python's packages, is not counted. Opening the model is. Each copy is measured in a
process of its own. Its memory is the peak of all that is not mapped from a file, which only Linux tells.
"""

import argparse
import json
import multiprocessing
import re
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

import tailwise
from tailwise.catalogue import columns, copies
from tailwise.catalogue.catalogue import Catalogue
from tailwise.catalogue.decisions import Decisions
from tailwise.catalogue.samples import MARKS, Samples, table_of
from tailwise.common import arrays
from tailwise.common.process import tune_process
from tailwise.data.images.fingerprints import FINGERPRINT
from tailwise.networks.head import Head
from tailwise.networks.predictor import Calibration
from tailwise.store import folder

CLASSES, RATIO = 100, 100
START_UP = ("tailwise.workflows.edit", "tailwise.workflows.review", "tailwise.store.catalogues", "sklearn.metrics")


def made_up(model: Path, count: int, out: Path) -> None:
    """A copy whose images have random fingerprints, and embeddings scattered around the centres of a long tail."""
    trained, rng = folder.read(model), np.random.default_rng(0)
    width, classes = trained.network.encoder.width, tuple(f"class {number}" for number in range(CLASSES))
    shares = RATIO ** -np.linspace(0, 1, CLASSES)
    labels, centres = rng.choice(CLASSES, count, p=shares / shares.sum()), 0.15 * rng.normal(size=(CLASSES, width))
    vectors = arrays.empty((count, width), np.float32)
    for part in arrays.slices(count, width):
        vectors[part] = centres[labels[part]] + rng.standard_normal(vectors[part].shape, np.float32)
    marks = np.frombuffer(rng.bytes(count * FINGERPRINT.itemsize), FINGERPRINT)
    hashes = np.frombuffer(rng.bytes(32 * count).hex().encode(), "S64")
    known = {"content": hashes, "whole": hashes.astype("S16"), "pixels": hashes.astype("S16")}
    table = table_of(
        count,
        **{name: marks[name] for name in MARKS if name != "is_deep"} | known,
        name=columns.objects(f"{row}.jpg" for row in range(count)),
        label_set=columns.sets_of(classes)[labels],
        slot=np.arange(count),
    )
    samples, ones = copies.numbered(Samples(classes, table, trained.encoder.store((vectors,)))), np.ones(CLASSES, int)
    trained = replace(
        trained,
        network=Head.fresh(trained.network.architecture, samples.memory),
        calibration=Calibration(),
        classes=classes,
        counts=samples.counts,
        levels=0 * ones,
        arrivals=ones,
        run=trained.run | {"settings": trained.run["settings"] | {"memory": count}},
    )
    folder.write(trained.with_catalogue(Catalogue(samples, Decisions().with_classes(classes))), out)


def measured(model: Path, scratch: Path) -> dict:
    """The first edit drops the smallest class, so it fits a head and cross-validates it. The rest use its result."""
    tune_process()
    for name in START_UP:
        import_module(name)
    peak, seconds, edited = [0], {}, scratch / "edited"

    def watch() -> None:
        while True:
            peak[0] = max(peak[0], int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]))
            time.sleep(0.02)

    def timed(name: str, work):
        started, result = time.perf_counter(), work()
        seconds[name] = round(time.perf_counter() - started, 2)
        return result

    threading.Thread(target=watch, daemon=True).start()
    counts = tailwise.load(model).counts
    metrics = timed("drop", lambda: tailwise.load(model).edit(edited, drop=min(counts, key=counts.get)).metrics)
    memory = round(max(peak) * 1024 / 1e9, 2)
    timed("load", lambda: tailwise.load(edited).classes)
    timed("review", lambda: len(tailwise.load(edited).review()))
    timed("rename", lambda: tailwise.load(edited).edit(scratch / "renamed", rename={max(counts, key=counts.get): "x"}))
    about = {"images": sum(counts.values()), "seconds": seconds, "gb_to_drop": memory}
    return about | {"balanced_accuracy": metrics["validation"]["balanced_accuracy"], "hardware": metrics["hardware"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--made-up", type=int, nargs="*", default=[], metavar="IMAGES")
    arguments = parser.parse_args()
    for count in [0, *arguments.made_up]:
        context = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            model = Path(scratch) / "model" if count else arguments.model
            if count:
                pool.submit(made_up, arguments.model, count, model).result()
            print(json.dumps(pool.submit(measured, model, Path(scratch)).result()), flush=True)


if __name__ == "__main__":
    main()
