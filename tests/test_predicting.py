"""Confidence, priors, and the exported model."""

import json
from itertools import islice, repeat

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tailwise.trust.calibration import fit_temperature
from tests.helpers import ON_CPU, QUICK, colours, examples, write_folders

DATA = colours({"red": 30, "green": 10, "blue": 2})
GREY = np.full((8, 8, 3), 100, np.uint8)


def probabilities(model, image, **options):
    top = dict(model.predict(image, top_k=9, **options)[0].top)
    return np.array([top[name] for name in model.classes])


def test_the_temperature_that_drew_the_labels_is_found():
    generator = torch.Generator().manual_seed(0)
    logits, shift = 6 * torch.randn(5000, 4, generator=generator), torch.tensor([1.0, 0, 0, -1])
    labels = (logits / 3 + shift).softmax(1).multinomial(1, generator=generator)[:, 0]
    assert fit_temperature(logits, labels, shift) == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize(("method", "own"), [("ce", "training"), ("balanced-softmax", "uniform")])
def test_priors_follow_bayes_rule(method, own, frozen):
    model = tailwise.train(DATA, method=method, **frozen)
    by_prior = {prior: probabilities(model, GREY, prior=prior) for prior in ("uniform", "training")}
    weighted = by_prior["uniform"] * list(model.counts.values())
    np.testing.assert_allclose(by_prior["training"], weighted / weighted.sum(), rtol=1e-4)
    np.testing.assert_array_equal(probabilities(model, GREY), by_prior[own])


def test_a_doubtful_image_is_unknown(saved):
    model = tailwise.load(saved)
    (plain,) = model.predict(GREY)
    assert model.predict(GREY, min_confidence=plain.confidence)[0].label == plain.label
    assert model.predict(GREY, min_confidence=plain.confidence + 1e-9)[0].label == "unknown"
    with pytest.raises(TailwiseError, match="between 0 and 1, not 80"):
        model.predict(GREY, min_confidence=80)


def test_an_endless_supply_of_images_is_answered_as_it_comes(saved):
    assert len(list(islice(tailwise.load(saved).predict_each(repeat(GREY)), 300))) == 300


@pytest.mark.parametrize("kind", ["frozen", "scratch"])
def test_onnxruntime_fed_as_documented_agrees_with_predict(kind, frozen, cli, rng, tmp_path):
    settings = frozen | {"method": "il2m"} if kind == "frozen" else QUICK | {"no_crop": True, "method": "icarl"}
    tailwise.train(DATA, **settings).extend(colours({"pink": 20}), tmp_path / "model", **ON_CPU)
    model, out = tailwise.load(tmp_path / "model", **ON_CPU), tmp_path / "model.onnx"
    assert cli("export", tmp_path / "model", "--out", out, "--prior", "training").status == 0
    paths = [tmp_path / f"{number}.jpg" for number in range(3)]
    for path, size in zip(paths, [(300, 200), (9, 30), (16, 16)], strict=True):
        Image.fromarray(rng.integers(0, 256, (3, 3, 3), dtype=np.uint8)).resize(size).save(path)
    session = onnxruntime.InferenceSession(out)
    exec(*examples("shipping.md"), documented := {})
    answers = documented["classify"](session, paths)
    expected = model.predict(paths, prior="training")
    assert answers == [(p.label, pytest.approx(p.confidence, abs=1e-4)) for p in expected]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes + ["unknown"] * (
        kind == "frozen"
    )
    assert model._trained.catalogue.samples.memory.values()[0].tobytes() not in out.read_bytes()
    assert "--overwrite" in cli("export", tmp_path / "model", "--out", out).err


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ride", "ldam", "bcl", "bic", "wa", "lucir", "podnet", "foster", "mafdrc"])
def test_every_kind_of_head_reaches_onnx(method, cli, tmp_path):
    model = tailwise.train(DATA, method=method, **QUICK)
    (model if method in ("ride", "ldam", "bcl") else model.extend(colours({"pink": 20}), **ON_CPU)).save(tmp_path / "m")
    assert cli("export", tmp_path / "m", "--out", tmp_path / "model.onnx").status == 0
    paths = sorted(write_folders(tmp_path / "new", *colours({"red": 2, "pink": 2}, seed=1)).glob("*/*"))
    exec(*examples("shipping.md"), documented := {})
    answers = documented["classify"](onnxruntime.InferenceSession(tmp_path / "model.onnx"), paths)
    expected = tailwise.load(tmp_path / "m", **ON_CPU).predict(paths)
    assert answers == [(p.label, pytest.approx(p.confidence, abs=1e-4)) for p in expected]


@pytest.mark.parametrize("method", ["replay", "eeil"])
def test_the_uniform_prior_undoes_what_the_latest_phase_was_skewed_by(method, frozen):
    first = tailwise.train(DATA, method=method, memory=4, **frozen)
    second = first.extend(colours({"pink": 12}), **ON_CPU)
    for model, skew in ((first, [2, 10, 30]), (second, [2, 4, 4, 12] if method == "replay" else 1)):
        undone = probabilities(model, GREY) / skew
        np.testing.assert_allclose(probabilities(model, GREY, prior="uniform"), undone / undone.sum(), rtol=1e-4)
