"""Export a model in 8 bits, and compare the file with it: size, scores on its test table, cold start and speed.

The model must have been trained with `--test TEST`, a CSV file with the columns path and label.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from sklearn.metrics import recall_score

import tailwise
from tailwise.serving.runner import cores

_TIMED = 40


def cold_start(model: Path, photo: Path) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "tailwise", "predict", model, photo], check=True, capture_output=True)
    return round(time.perf_counter() - started, 2)


def images_a_second(work, paths) -> float:
    work(paths[:2])
    started = time.perf_counter()
    work(paths)
    return round(len(paths) / (time.perf_counter() - started), 1)


def plain_loop(file: Path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(file, options)
    size = session.get_inputs()[0].shape[1:3]
    return lambda paths: [
        session.run(None, {"pixels": np.asarray(Image.open(path).convert("RGB").resize(size))[None]}) for path in paths
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--only", choices=["scores", "speed"])
    arguments = parser.parse_args()
    with arguments.test.open(encoding="utf-8") as table:
        paths, labels = zip(
            *((arguments.test.parent / row["path"], row["label"]) for row in csv.DictReader(table)), strict=True
        )
    model = tailwise.load(arguments.model)
    with tempfile.TemporaryDirectory() as scratch:
        model.export(file := Path(scratch) / "model.onnx", precision="int8")
        export = tailwise.load(file)
        report = {"backbone": model.settings["backbone"], "megabytes": round(file.stat().st_size / 1e6, 1)}
        if arguments.only != "speed":
            answers = [answer.label for answer in export.predict(list(paths), always_answer=True)]
            recalls = recall_score(labels, answers, labels=model.classes, average=None)
            own = [model.metrics["test"]["classes"][name] for name in model.classes]
            report["balanced_accuracy"] = {
                "model": model.metrics["test"]["balanced_accuracy"],
                "export": recalls.mean(),
            }
            losses = [row["recall"] - recall for row, recall in zip(own, recalls, strict=True) if row["support"] >= 20]
            report["worst_loss_of_recall"] = max(losses)
        if arguments.only != "scores":
            starts = {"folder": arguments.model, "export": file}
            report["cold_start_seconds"] = {
                name: min(cold_start(path, paths[0]) for _ in range(2)) for name, path in starts.items()
            }
            loops = {"folder": model.predict, "export": export.predict, "plain loop": plain_loop(file)}
            report["images_a_second"] = {
                name: images_a_second(work, list(paths[:_TIMED])) for name, work in loops.items()
            }
    print(json.dumps(report | {"cores": cores(), "cpu": model.metrics["hardware"]["name"]}))


if __name__ == "__main__":
    main()
