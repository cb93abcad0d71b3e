"""Encoding and exporting in 8 bits, against float32."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import tailwise
from tailwise import TailwiseError
from tailwise.encoders import eight_bits
from tailwise.networks.graphs import quantising, tracing
from tailwise.serving.runner import Runner
from tailwise.store import rounding
from tailwise.workflows.steps import settling
from tests.helpers import ON_CPU, QUICK, colours

DATA = colours({"red": 30, "green": 14, "blue": 7})
TEST = colours({"red": 9, "green": 9, "blue": 9}, seed=1)


class Tokens(torch.nn.Module):
    """Three products. One channel that enters the second is a thousand times the rest, and hardly counts."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(3)))
        self.layers[0].bias.data[0], self.layers[1].weight.data[:, 0] = 1000, 0

    def forward(self, pixels):
        return self.layers(pixels.permute(0, 3, 1, 2).flatten(2).float() / 255)


@pytest.fixture(scope="module")
def tokens():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), dtype=np.uint8)
    return tracing.traced(Tokens(), 8, ["out"]), pixels, Tokens()(torch.from_numpy(pixels)).detach().numpy()


def test_the_layer_that_rounding_harms_is_the_first_to_stay_in_float(tokens):
    graph, pixels, exact = tokens
    attempts = list(quantising.attempts(graph, pixels))
    assert attempts == [(), (1,), (0, 1, 2)]
    errors = [
        np.abs(Runner(quantising.quantised(graph, one))(pixels)[0] - exact).max() / exact.std() for one in attempts
    ]
    assert errors[0] > 0.3 and max(errors[1:]) < 0.05


def test_an_answer_does_not_depend_on_the_batch_and_no_sum_can_saturate(tokens):
    graph, pixels, _ = tokens
    content = quantising.quantised(graph, [1])
    session, mixed = onnxruntime.InferenceSession(content), np.concatenate([pixels[:1] // 50, pixels])
    np.testing.assert_allclose(*(session.run(None, {"pixels": part})[0][0] for part in (mixed, mixed[:1])), atol=1e-6)
    model = onnx.load_from_string(content)
    multiplied = {node.input[1] for node in model.graph.node if node.op_type == "MatMulIntegerToFloat"}
    largest = [abs(onnx.numpy_helper.to_array(w)).max() for w in model.graph.initializer if w.name in multiplied]
    assert len(largest) == 2 and 2 * 255 * int(max(largest)) < 2**15


def test_much_work_is_done_in_8_bits_and_all_answers_in_float32(wide, monkeypatch, tmp_path, rng):
    assert tailwise.train(DATA, **wide)._trained.encoder.precision == "float32"
    monkeypatch.setattr(eight_bits, "_WORTH_IT", 0)
    exact = tailwise.train(DATA, **wide | ON_CPU)
    model = tailwise.train(DATA, tmp_path / "model", test=TEST, **wide)
    assert (exact._trained.encoder.precision, model._trained.encoder.precision) == ("float32", "int8")
    rough, fine = (one._trained.catalogue.samples.examples().values() for one in (model, exact))
    assert 0 < np.square(rough - fine).sum() < 0.01 * np.square(fine - fine.mean(0)).sum()
    np.testing.assert_array_equal(model.embed(TEST[0]), exact.embed(TEST[0]))

    monkeypatch.setattr(tracing, "traced", None)  # from here on, the cache has the graph
    more = tailwise.load(tmp_path / "model").extend(colours({"pink": 9}))
    assert more._trained.catalogue.samples.store.encoder == model._trained.catalogue.samples.store.encoder
    # Shades between two classes, so close together that 8 bits put some on the wrong side.
    red, green = (TEST[0][row].astype(float) for row in (0, 9))
    between = (red + np.linspace(0, 1, 200)[:, None, None, None] * (green - red)).astype(np.uint8)
    edge = between[np.abs(np.diff(np.sort(model.predict_proba(between))[:, -2:])).argmin()]
    close = (edge + rng.integers(-2, 3, (150, 8, 8, 3))).astype(np.uint8)
    labels = [answer.label for answer in model.predict(close, always_answer=True)]
    assert len(set(labels)) == 2
    wide = wide | {"always_answer": True}
    assert tailwise.train(DATA, test=(close, labels), **wide).metrics["test"]["accuracy"] > 0.99
    monkeypatch.setattr(settling, "settled", lambda rough, *rule: rough)
    assert tailwise.train(DATA, test=(close, labels), **wide).metrics["test"]["accuracy"] < 0.99


def test_an_encoder_that_fails_the_check_stays_in_float32(wide, backbones, monkeypatch):
    monkeypatch.setattr(eight_bits, "_WORTH_IT", 0)
    monkeypatch.setattr(eight_bits, "TOLERATED", 1e-12)
    assert tailwise.train(DATA, **wide)._trained.encoder.precision == "float32"
    for settings in (wide, wide | {"backbone": backbones["timm"]}, QUICK):
        with pytest.raises(TailwiseError, match="Leave out --precision"):
            tailwise.train(DATA, **settings | {"precision": "int8"})


@pytest.mark.parametrize("kind", ["adapt", "whole"])
def test_an_8_bit_export_is_small_and_answers_alike(kind, wide, tmp_path):
    settings = QUICK | {"epochs": 12} if kind == "whole" else wide | {"recipe": kind, "epochs": 2}
    model = tailwise.train(DATA, **settings)
    model.export(out := tmp_path / "small.onnx", precision="int8")
    floats = sum(value.nbytes for value in model._trained.predictor().parameters())
    assert out.stat().st_size < 0.5 * floats  # a graph's own text weighs much beside so few weights
    np.testing.assert_allclose(tailwise.load(out).predict_proba(TEST[0]), model.predict_proba(TEST[0]), atol=0.05)


def test_convolutions_that_8_bits_harm_keep_more(monkeypatch, tmp_path):
    model, rounded = tailwise.train(DATA, **QUICK | {"epochs": 12}), quantising._rounded
    monkeypatch.setattr(quantising, "_rounded", lambda values, axis, steps: rounded(-values, axis, steps))
    model.export(out := tmp_path / "small.onnx", precision="int8")
    np.testing.assert_allclose(tailwise.load(out).predict_proba(TEST[0]), model.predict_proba(TEST[0]), atol=0.005)


def test_an_export_that_disagrees_is_not_written(frozen, monkeypatch, tmp_path):
    model, traced = tailwise.train(DATA, **frozen), tracing.followed

    def faulty(graph, module, *arguments):
        (module := copy.deepcopy(module)).decision.offsets[0] += 1
        return traced(graph, module, *arguments)

    monkeypatch.setattr(tracing, "followed", faulty)
    (out := tmp_path / "model.onnx").write_bytes(b"earlier")
    with pytest.raises(TailwiseError, match="disagrees with the model"):
        model.export(out, overwrite=True)
    assert out.read_bytes() == b"earlier"


def test_each_class_is_checked_also_after_an_edit_and_a_copy_needs_images_for_it(wide, monkeypatch, tmp_path, caplog):
    """Rounding that is made to carry one class's images to another's, and no blur's."""
    caplog.set_level("INFO", "tailwise")
    tailwise.train(DATA, **wide).edit(tmp_path / "m", rename={"red": "rust"})
    model, quantised, run = tailwise.load(tmp_path / "m"), quantising.quantised, Runner.__call__
    harmful, green = [], model.embed(TEST[0][9:10])

    def noted(graph, in_float=(), wider=()):
        content = quantised(graph, in_float, wider)
        harmful.extend([content] * (not in_float))
        return content

    def rough(self, pixels):
        first, *rest = run(self, pixels)
        if self._graph in harmful:
            first[np.abs(pixels.mean((1, 2)) - (40, 40, 200)).max(1) < 15] = green
        return [first, *rest]

    monkeypatch.setattr(quantising, "quantised", noted)
    monkeypatch.setattr(Runner, "__call__", rough)
    shared = tailwise.load(model.share(tmp_path / "shared"))
    for one, options, outcome in [
        (model, {}, "With 8-bit weights, "),
        (shared, {"check_on": TEST[0]}, "With 8-bit weights, "),
        (shared, {}, "has 16-bit weights"),
    ]:
        caplog.clear()
        one.export(tmp_path / "m.onnx", precision="int8", overwrite=True, **options)
        assert outcome in caplog.text


def test_the_recall_that_rounding_costs_is_found_for_each_class(wide):
    trained = tailwise.train(DATA, **wide)._trained
    memory, rest, decision = trained.catalogue.samples.memory, trained.halves()[1], trained.decision(always_answer=True)
    blue, green = (memory.values()[memory.labels == label].mean(0) for label in (0, 1))
    errors = torch.from_numpy(np.stack([green - blue, 0 * blue]))
    lost = rounding.lost_recall(memory.values(), memory.labels, errors, rest, decision, decision)
    assert lost[:2] == pytest.approx([0.5, 0], abs=0.15)
