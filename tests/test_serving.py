"""Predicting from an export, and from Python as people use it."""

import csv
import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import tailwise
from tailwise import TailwiseError
from tests.helpers import ON_CPU, apart, colours, write_folders

ROOT = Path(__file__).parents[1]
# Only the standard library, the packages of requirements-serving.txt and those that they require can be imported.
LIGHT = """
import importlib.metadata as metadata, re, sys

def closure(name):
    needs = [line for line in metadata.requires(name) or () if ";" not in line]
    return {metadata.distribution(name).name}.union(*(closure(re.match(r"[\\w.-]+", line)[0]) for line in needs))

allowed = set().union(*map(closure, sys.argv.pop(1).split()))
for module, owners in metadata.packages_distributions().items():
    if module != "tailwise" and allowed.isdisjoint(owners):
        sys.modules[module] = None
from tailwise.cli.main import main
main()
"""


@pytest.fixture(scope="module")
def shipped(backbones, tmp_path_factory):
    """A model with an operating point, its export, and images of which some are unknown and one is damaged."""
    root = tmp_path_factory.mktemp("shipped")
    with apart(root):
        settings = ON_CPU | {"recipe": "frozen", "backbone": backbones["transformers"], "epochs": 10}
        model = tailwise.train(colours({"red": 30, "green": 30, "blue": 30}), **settings)
        model.calibrate(out=root / "model", recall={"blue": 0.9}).export(root / "model.onnx")
    write_folders(root / "new", *colours({"red": 2, "blue": 2, "yellow": 2}, seed=1))
    (root / "new" / "damaged.png").write_bytes(b"no image")
    return root


@pytest.mark.parametrize("options", [{}, {"always_answer": True}, {"min_confidence": 0.99999}])
def test_an_export_answers_as_its_model_does(options, shipped):
    model, export = tailwise.load(shipped / "model"), tailwise.load(shipped / "model.onnx")
    ours, theirs = (one.predict(shipped / "new", top_k=3, **options) for one in (export, model))
    assert export.classes == model.classes and any(answer.unknown for answer in model.predict(shipped / "new"))
    for one, other in zip(ours, theirs, strict=True):
        assert (one.path, one.label, one.error, one.unknown) == (other.path, other.label, other.error, other.unknown)
        assert dict(one.top) == pytest.approx(dict(other.top), abs=1e-4)


def test_the_command_needs_no_pytorch(shipped, cli):
    packages = " ".join(re.findall(r"^([\w-]+)>=", (ROOT / "requirements-serving.txt").read_text(), re.M))

    def light(*arguments):
        return subprocess.run([sys.executable, "-c", LIGHT, packages, *arguments], capture_output=True, text=True)

    pd.DataFrame({"path": sorted((shipped / "new").glob("*/*"))}).to_csv(shipped / "table.csv")
    arguments = "predict", shipped / "model.onnx", shipped / "table.csv", "--probabilities"
    served = light(*arguments)
    assert served.returncode == 0 and served.stdout == cli(*arguments).out and "unknown" in served.stdout, served.stderr
    for refused in (light("predict", shipped / "model", shipped / "new"), light("train", "photos", "--out", "model")):
        assert refused.returncode == 1 and refused.stderr.startswith("error: ") and "Traceback" not in refused.stderr


def test_each_class_gets_a_column_of_probabilities(shipped, cli):
    result = cli("predict", shipped / "model", shipped / "new", "--probabilities", "--top-k", 2)
    rows, model = list(csv.DictReader(io.StringIO(result.out))), tailwise.load(shipped / "model")
    good = [row for row in rows if not row["error"]]
    assert len(rows) == len(good) + 1 and all(None not in row and None not in row.values() for row in rows)
    table = [[float(row[f"probability_{name}"]) for name in model.classes] for row in good]
    np.testing.assert_allclose(table, model.predict_proba([row["path"] for row in good]), atol=1e-5)


def test_what_an_export_cannot_do_is_refused(shipped, cli, tmp_path):
    (tmp_path / "other.onnx").write_bytes(b"no model")
    export, images = shipped / "model.onnx", shipped / "new"
    for arguments, message in [
        (["predict", export, images, "--prior", "training"], "prior is fixed"),
        (["predict", export, images, "--device", "cuda"], "runs on the CPU"),
        (["predict", tmp_path / "other.onnx", images], "not an ONNX file"),
        (["predict", tmp_path / "none.onnx", images], "no file"),
        (["evaluate", export, images, "--prior", "training"], "prior is fixed"),
        (["review", export], "can only predict"),
        (["export", shipped / "model", "--out", tmp_path / "new.onnx", "--precision", "int4"], "int8"),
    ]:
        result = cli(*arguments)
        assert result.status == 1 and message in result.err


def test_embeddings_are_the_catalogues_and_predictions_fill_a_data_frame(shipped):
    model, (images, _) = tailwise.load(shipped / "model"), colours({"red": 30})
    catalogue = model._trained.catalogue.samples
    stored = catalogue.examples(catalogue.label_names == "red").values()
    np.testing.assert_allclose(model.embed(images), stored, atol=1e-5)
    frame = pd.DataFrame(model.predict(shipped / "new"))
    assert list(frame) == ["path", "label", "confidence", "error", "top", "unknown", "labels", "box"]
    assert frame.error.count() == 1
    with pytest.raises(TailwiseError, match=r"damaged\.png"):
        model.embed(shipped / "new")


def test_scikit_learn_takes_it_for_one_of_its_own(photos, backbones):
    paths = np.array(sorted(map(str, (photos / "train").glob("*/*"))))
    labels = np.array([{"red": 10, "green": 2, "blue": 7}[Path(path).parent.name] for path in paths])
    classifier = tailwise.Classifier(backbone=backbones["transformers"], settings={"epochs": 10, "validation": 0})
    with pytest.raises(NotFittedError):
        classifier.predict(paths)
    assert cross_val_score(clone(classifier), paths, labels, cv=2, scoring="roc_auc_ovr").min() > 0.95
    frame = pd.DataFrame({"path": paths})
    search = GridSearchCV(classifier, {"method": ["ncm", "ce"]}, cv=2, error_score="raise").fit(frame, labels)
    assert search.classes_.tolist() == [2, 7, 10] and (search.predict(frame) == labels).all()
