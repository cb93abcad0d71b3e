"""Run with `pytest -m gpu` on a machine that has a CUDA device."""

import numpy as np
import pytest
import torch

import tailwise
from tailwise.augment import OPERATIONS, apply_operation
from tailwise.augment.jitter import contrastive_view
from tailwise.augment.mixing import mixup
from tailwise.augment.pipeline import augment
from tailwise.augment.policies import apply_policy
from tailwise.engine.step import Graphed
from tailwise.methods import METHODS
from tailwise.settings import Settings
from tests.helpers import LEARNERS, QUICK, colours, interrupted, weights

pytestmark = pytest.mark.gpu
ON_GPU = QUICK | {"device": "cuda"}
OLD, NEW = colours({"red": 40, "green": 25, "blue": 5}), colours({"yellow": 30, "cyan": 8})
TEST = colours({"red": 5, "green": 5, "blue": 5}, seed=1)


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_give_the_same_pixels_as_on_the_cpu(name, rng):
    images = torch.from_numpy(rng.integers(20, 230, (62, 3, 29, 40), dtype=np.uint8))
    strengths, signs = np.arange(62) // 2, np.resize([-1, 1], 62)
    on_gpu = apply_operation(name, images.cuda(), strengths, signs)
    assert torch.equal(on_gpu.cpu(), apply_operation(name, images, strengths, signs))


@pytest.mark.parametrize("crop", ["pad", "resized"])
def test_the_pipeline_gives_the_same_pixels_and_never_waits(crop, rng):
    images = torch.from_numpy(rng.integers(256, size=(300, 3, 32, 32), dtype=np.uint8))
    settings, strengths, on_gpu = Settings(crop=crop, cutout=True), np.arange(300) % 11, images.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        on_gpu = augment(on_gpu, strengths, settings, np.random.default_rng(1))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(on_gpu.cpu(), augment(images, strengths, settings, np.random.default_rng(1)))


@pytest.mark.parametrize(
    "vary",
    [
        lambda images, rng: apply_policy(images, "autoaugment-cifar10", rng),
        lambda images, rng: contrastive_view(images, rng, area=0.08, blur=0.5),
        lambda images, rng: mixup(images, np.arange(len(images)), 64, rng).images,
    ],
    ids=["policy", "contrastive", "mixup"],
)
def test_the_other_augmentations_give_the_same_pixels_but_for_rounding(vary, rng):
    images = torch.from_numpy(rng.integers(256, size=(600, 3, 32, 32), dtype=np.uint8))
    on_gpu, on_cpu = (vary(images.to(device), np.random.default_rng(1)).cpu() for device in ("cuda", "cpu"))
    assert (on_gpu != on_cpu).float().mean() < 0.001


@pytest.fixture
def replays(monkeypatch):
    replay, made = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: made.append(replay(graph)))
    return made


@pytest.fixture
def repeatable(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.mark.parametrize("method", LEARNERS)
def test_graphs_train_as_ordinary_steps_do(method, repeatable, replays):
    """Five epochs take in a warm-up, a drop of the rate, the switch of DRW, and mixed and plain batches."""
    models = []
    for graphs in (False, True):
        assert not replays
        first = tailwise.train(
            OLD,
            **ON_GPU | {"epochs": 5},
            method=method,
            mix="cmo" if METHODS[method].mixes else "none",
            rate_drop=0.5,
            cuda_graphs=graphs,
        )
        models.append(first.extend(NEW, method=method, device="cuda", precision="float32", cuda_graphs=graphs))
    assert len(replays) > 2 * Graphed._WARM_UP
    torch.testing.assert_close(*map(weights, models), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "ce", "rebalance": "crt"},
        {"method": "ce", "rebalance": "lws", "mix": "remix", "schedule": "one-cycle", "nesterov": True},
        {"method": "podnet", "rebalance": "lws"},
    ],
    ids=str,
)
def test_graphs_rebalance_as_ordinary_steps_do(settings, repeatable, shallow, replays):
    models = []
    for graphs in (False, True):
        first = tailwise.train(OLD, **ON_GPU | {"epochs": 5} | settings, cuda_graphs=graphs)
        models.append(first.extend(NEW, device="cuda", precision="float32", cuda_graphs=graphs))
    assert replays
    torch.testing.assert_close(*map(weights, models), rtol=1e-4, atol=1e-5)


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, repeatable):
    settings = ON_GPU | {"epochs": 5, "method": "gradient-reweighting", "augment": "curriculum", "cuda_graphs": True}
    with interrupted(after=1):
        tailwise.train(OLD, tmp_path / "model", **settings)
    resumed = tailwise.train(OLD, tmp_path / "model", resume=True, **settings)
    torch.testing.assert_close(weights(resumed), weights(tailwise.train(OLD, **settings)), rtol=1e-4, atol=1e-5)


def test_automatic_choices_learn_and_the_model_works_on_the_cpu(tmp_path):
    settings = QUICK | {"device": "auto", "precision": "auto", "epochs": 15}
    model = tailwise.train(OLD, tmp_path / "model", test=TEST, **settings)
    assert model.metrics["hardware"]["device"] == "cuda"
    assert model.metrics["test"]["accuracy"] == 1
    for device in ("cuda", "cpu"):
        assert [p.label for p in tailwise.load(tmp_path / "model", device=device).predict(TEST[0])] == TEST[1]


@pytest.mark.parametrize("recipe", ["frozen", "finetune"])
@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_pretrained_backbone_trains_extends_and_predicts_as_on_the_cpu(library, recipe, backbones, tmp_path):
    first = tailwise.train(OLD, recipe=recipe, backbone=backbones[library], epochs=3)
    assert first.extend(NEW, tmp_path / "model").metrics["hardware"]["device"] == "cuda"
    models = (tailwise.load(tmp_path / "model", device=device, precision="float32") for device in ("cuda", "cpu"))
    on_gpu, on_cpu = ([p.confidence for p in model.predict(TEST[0])] for model in models)
    assert on_gpu == pytest.approx(on_cpu, abs=0.02)


@pytest.mark.parametrize("given", [{"recipe": "adapt", "epochs": 3}, {}], ids=["adapt", "auto"])
def test_adapters_and_the_default_recipe_predict_and_export_as_on_the_cpu(given, backbones, tmp_path):
    model = tailwise.train(OLD, backbone=backbones["transformers"], **given).extend(NEW, tmp_path / "model")
    assert model.metrics["hardware"]["device"] == "cuda"
    model.export(tmp_path / "model.onnx")
    others = tailwise.load(tmp_path / "model", device="cpu"), tailwise.load(tmp_path / "model.onnx")
    on_gpu, *on_cpu = ([p.confidence for p in each.predict(TEST[0])] for each in (model, *others))
    assert on_cpu == [pytest.approx(on_gpu, abs=0.002)] * 2


@pytest.mark.parametrize("optimiser", ["adamw", "rmsprop"])
def test_other_optimisers_resume(optimiser, tmp_path, repeatable, shallow):
    settings = ON_GPU | {"epochs": 3, "optimiser": optimiser}
    with interrupted(after=1):
        tailwise.train(OLD, tmp_path / "model", **settings)
    resumed = tailwise.train(OLD, tmp_path / "model", resume=True, **settings)
    torch.testing.assert_close(weights(resumed), weights(tailwise.train(OLD, **settings)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("method", ["balanced-softmax", "gradient-reweighting"])
def test_a_compiled_step_trains_as_an_ordinary_one_does(method, repeatable, shallow, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    models = []
    for compiled in (False, True):
        first = tailwise.train(OLD, **ON_GPU | {"epochs": 3}, method=method, compile=compiled)
        models.append(first.extend(NEW, method=method, device="cuda", precision="float32", compile=compiled))
    torch.testing.assert_close(*map(weights, models), rtol=1e-2, atol=1e-3)
