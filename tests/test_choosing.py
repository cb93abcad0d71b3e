"""The recipe `auto`."""

import logging
import re
import tomllib

import numpy as np
import pytest
import torch
import transformers

import tailwise
from tailwise import TailwiseError
from tailwise.common import progress, toml
from tailwise.encoders import words
from tailwise.workflows.auto import heads, symmetries, trial
from tailwise.workflows.steps import reading, resolving
from tests.helpers import ON_CPU, assert_same_model, colours, interrupted, killed_while_encoding


def dots(count, seed=0, side=12):
    """Noise whose class is in the sign of a product of two colours, which no plane can separate."""
    rng = np.random.default_rng(seed)
    signs = rng.choice([-1, 1], (count, 1, 1, 3))
    images = 128 + signs * rng.uniform(20, 60, (count, 1, 1, 3)) + rng.uniform(-60, 60, (count, side, side, 3))
    return images.astype(np.uint8), ["same" if row[0] == row[1] else "other" for row in signs[:, 0, 0]]


HARD, EASY = dots(600), colours({"red": 120, "green": 60, "blue": 30})


@pytest.fixture(scope="module")
def auto(tmp_path_factory):
    """A backbone of 8 by 8 patches."""
    folder = tmp_path_factory.mktemp("auto") / "backbone"
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1, "image_size": 16, "patch_size": 2}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes, initializer_range=0.2)).save_pretrained(folder)
    transformers.BitImageProcessor(size={"shortest_edge": 16}, crop_size=16).save_pretrained(folder)
    return ON_CPU | {"backbone": folder, "epochs": 4}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    """The recipes' own schedule, but shorter."""
    monkeypatch.setattr(trial, "_MOST_EPOCHS", 4)
    read, shorter = toml.read, {"epochs": 5, "learning_rate": 0.02}
    monkeypatch.setattr(toml, "read", lambda path, kind: read(path, kind) | (shorter if path.stem == "adapt" else {}))


def test_it_adapts_where_that_pays_and_its_recipe_repeats_the_result(auto, tmp_path, caplog):
    caplog.set_level(logging.INFO, "tailwise")
    model = tailwise.train(HARD, tmp_path / "model", test=dots(200, 1), **auto)
    frozen = tailwise.train(HARD, test=dots(200, 1), recipe="frozen", **auto)
    assert model.metrics["test"]["accuracy"] > frozen.metrics["test"]["accuracy"] + 0.05
    assert re.search(r"Chose adapt .* at 12 pixels.*The rest takes about.*Training adapters", caplog.text, re.S)
    assert (len(model.history), model.settings["head_settings"]["epochs"]) == (5, 4)
    recipe = tmp_path / "model" / "chosen-recipe.toml"
    assert tomllib.loads(recipe.read_text())["base"] == "adapt" and str(tmp_path.parent) not in recipe.read_text()
    assert_same_model(tailwise.train(HARD, recipe=recipe, backbone=auto["backbone"], **ON_CPU), model)


def test_it_stays_frozen_where_there_is_nothing_to_gain(auto, tmp_path):
    model = tailwise.train(EASY, tmp_path / "model", seed=np.int64(3), method=None, **auto)
    assert (model.settings["adapter_width"], model.settings["image_size"]) == (0, 12)
    assert len(model.metrics["choice"]["trial"]) == 1
    again = tailwise.train(EASY, recipe=tmp_path / "model" / "chosen-recipe.toml", backbone=auto["backbone"], **ON_CPU)
    assert_same_model(again, model)


def test_large_images_and_a_given_size_are_left_alone(auto):
    assert tailwise.train(colours({"red": 99, "blue": 60}, size=40), **auto).settings["image_size"] == 16
    assert tailwise.train(EASY, image_size=20, **auto).settings["image_size"] == 20


def test_small_images_are_enlarged_where_that_pays(auto, monkeypatch):
    scores = {12: 0.6, 16: 0.8}
    monkeypatch.setattr(trial.Trial, "frozen", lambda self, plan: self._outcome(scores[plan.settings.image_size]))
    monkeypatch.setattr(trial.Trial, "adapted", lambda self, plan: self._outcome(0.81))  # within the noise
    settings = tailwise.train(EASY, **auto).settings
    assert (settings["adapter_width"], settings["image_size"]) == (0, 16)


@pytest.fixture
def two_backbones(auto, backbones, monkeypatch):
    """Stand-ins for the recipes' own backbones, of which the one with text wins. Returns those that are tried."""
    read, tried, second = toml.read, [], str(backbones["transformers"])
    own = {"backbone": str(auto["backbone"])}
    monkeypatch.setattr(toml, "read", lambda path, kind: read(path, kind) | (own if path.stem != "auto" else {}))
    monkeypatch.setattr(words, "WITH_TEXT", second)

    def frozen(self, plan):
        tried.append(plan.settings.backbone)
        return self._outcome(0.9 if plan.settings.backbone == "./transformers" else 0.6)

    monkeypatch.setattr(trial.Trial, "frozen", frozen)
    monkeypatch.setattr(trial.Trial, "adapted", lambda self, plan: self._outcome(0.8))
    return tried


def test_the_backbone_with_text_is_tried_first_and_is_kept_on_a_resume(two_backbones, tmp_path):
    photos, settings = dots(160, side=20), ON_CPU | {"epochs": 4, "method": "ce"}
    whole = tailwise.train(photos, **settings)
    assert two_backbones == ["./transformers", "./backbone"]
    assert whole.metrics["choice"]["recipe"]["backbone"] == "./transformers"
    assert_same_model(whole, tailwise.train(photos, recipe="frozen", backbone=words.WITH_TEXT, **settings))
    for _ in range(2):
        assert_same_model(tailwise.train(photos, tmp_path / "run", resume=True, **settings), whole)
    assert len(two_backbones) == 4  # the resumed run made no trial


@pytest.mark.parametrize("why", ["backbone", "size"])
def test_the_backbone_with_text_is_not_tried_against_a_wish(why, two_backbones, auto):
    wish = {"backbone": {"backbone": auto["backbone"]}, "size": {"image_size": 16}}[why]
    tailwise.train(dots(160, side=20), **ON_CPU, **wish, epochs=2)
    assert set(two_backbones) == {"./backbone"}


def test_adapting_is_tried_on_few_patches_and_then_done_at_full_size(auto, monkeypatch):
    monkeypatch.setattr(trial, "_MOST_PATCHES", 4)
    monkeypatch.setattr(trial.Trial, "adapted", lambda self, plan: self._outcome(plan.settings.image_size == 8))
    settings = tailwise.train(dots(160, side=20), **auto).settings
    assert (settings["adapter_width"], settings["image_size"]) == (16, 16)


def test_a_backbone_that_cannot_be_adapted_gets_frozen(backbones):
    settings = ON_CPU | {"backbone": backbones["timm"], "epochs": 3}
    assert_same_model(tailwise.train(EASY, **settings), tailwise.train(EASY, recipe="frozen", **settings))


def test_the_head_is_the_best_in_cross_validation_unless_given(auto, monkeypatch):
    stunted = {"method": "ce", "weight_decay": 0.0}
    monkeypatch.setattr(
        heads, "candidates", lambda plan: [stunted, {"method": "balanced-softmax", "weight_decay": 0.0}]
    )
    images = np.random.default_rng(0).normal([[[[110]]]] * 126 + [[[[130]]]] * 14, 15, (140, 1, 1, 3))
    images = (images + np.random.default_rng(1).normal(0, 20, (140, 8, 8, 3))).clip(0, 255).astype(np.uint8)
    model = tailwise.train((images, ["dark"] * 126 + ["light"] * 14), **auto)
    assert (model.settings["method"], model.settings["weight_decay"]) == ("balanced-softmax", 0)
    assert model.metrics["validation"]["balanced_accuracy"] > min(model.metrics["choice"]["heads"].values())
    assert model.extend(colours({"pink": 5})).settings["method"] == "balanced-softmax"
    assert tailwise.train(EASY, method="ncm", backbone=auto["backbone"]).settings["method"] == "ncm"


def test_a_kill_at_any_stage_resumes_to_the_same_model(auto, tmp_path, monkeypatch, caplog):
    whole = tailwise.train(HARD, **auto)
    monkeypatch.setenv("TAILWISE_CACHE", str(tmp_path / "another"))
    caplog.set_level(logging.INFO, "tailwise")
    for kill in (
        interrupted(2),
        interrupted(2 + 3),
        killed_while_encoding("adapted"),
    ):
        with kill:
            tailwise.train(HARD, tmp_path / "run", resume=True, **auto)
    assert re.findall(r"Resuming after epoch (\d of \d)", caplog.text) == ["2 of 4", "3 of 5"]
    monkeypatch.setattr(trial, "sample", None)  # the choice is made
    for _ in range(2):
        resumed = tailwise.train(HARD, tmp_path / "run", resume=True, **auto)
        assert_same_model(resumed, whole)
        assert resumed.metrics["choice"] == whole.metrics["choice"]


def test_augmentation_means_adapters_and_the_epochs_stay_the_heads(auto):
    data = colours({"red": 9, "blue": 9})
    model = tailwise.train(data, augment="curriculum", **auto)
    assert model.settings["adapter_width"] and (len(model.history), model.settings["head_settings"]["epochs"]) == (5, 4)
    model = tailwise.train(data, adapter_settings={"epochs": 2}, **auto)
    assert (len(model.history), model.settings["head_settings"]["epochs"]) == (2, 4)
    for recipe in ("auto", "frozen"):
        model = tailwise.train(data, recipe=recipe, head_settings={"epochs": 3}, **auto)
        assert (len(model.history), model.settings["adapter_width"]) == (3, 0)


def test_only_train_chooses(auto):
    with pytest.raises(TailwiseError, match="Only `train`"):
        tailwise.stream(EASY, tasks=1, base=2, recipe="auto", **auto)


def test_a_log_file_hears_of_progress_and_the_time_left(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "tailwise")
    clock = iter([0, 10, 40, 50, 80])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(clock))}))
    with progress.bar("Working", 10, 2) as advance:
        for _ in range(4):
            advance(1)
    assert caplog.messages == ["Working: 40%, 0:02:00 left", "Working: 60%, 0:01:20 left"]


@pytest.mark.parametrize("upright", [False, True])
def test_images_are_turned_only_if_every_class_lies_at_any_angle(upright, auto, rng):
    images, labels = dots(90)
    turns = rng.integers(4, size=90) * ((np.array(labels) == "same") | (not upright))
    images[:, :3] //= 2
    data = [np.rot90(image, k) for image, k in zip(images, turns, strict=True)], labels
    plan = resolving.for_training("adapt", auto).with_backbone()
    assert symmetries.lie_at_any_angle(plan, reading.read(data, None, plan.settings)["train"]) != upright


def test_offline_a_backbone_that_is_not_cached_is_passed_over(two_backbones, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(words, "WITH_TEXT", "some/second")
    read = toml.read
    monkeypatch.setattr(
        toml, "read", lambda path, kind: read(path, kind) | ({"backbone": "some/small"} if path.stem == "adapt" else {})
    )
    choice = tailwise.train(dots(160, side=20), **ON_CPU, epochs=2).metrics["choice"]
    assert choice["recipe"]["base"] == "frozen"
    assert re.search("some/second was not tried.*some/small was not tried", choice["reasons"][0])
