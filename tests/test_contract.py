"""What every registered method must do, and the combinations that must work or be refused."""

import numpy as np
import pytest
import torch

import tailwise
from tailwise import TailwiseError
from tailwise.methods import METHODS
from tests.helpers import CLOSED_FORM, LEARNERS, ON_CPU, QUICK, assert_same_model, colours, interrupted

pytestmark = pytest.mark.usefixtures("shallow")

DATA = colours({"red": 11, "green": 5, "blue": 1})  # a class below the memory's quota, and a last batch of one
NEW = colours({"yellow": 9, "cyan": 3})
# A task of one class of one image, and one without a new class.
AWKWARD = [colours({"pink": 1}, seed=1), colours({"red": 2}, seed=1)]


@pytest.mark.parametrize(
    ("method", "rebalance"),
    [*((name, "none") for name in METHODS), ("ce", "crt"), ("ce", "lws"), ("lucir", "lws"), ("foster", "lws")],
)
def test_train_interrupt_resume_save_load_predict_and_extend(method, rebalance, closed, tmp_path):
    settings = QUICK | {"augment": "curriculum", "levels": 1, "mix": "cmo" if METHODS[method].mixes else "none"}
    settings = (closed if method in CLOSED_FORM else settings) | {"method": method, "rebalance": rebalance, "memory": 3}

    def both_ways(learn, data, out, **settings):
        unbroken = learn(data, **settings)
        if unbroken.history:
            with interrupted(after=len(unbroken.history) - 1):
                learn(data, out, **settings)
        learn(data, out, resume=True, **settings)
        loaded = tailwise.load(out, **ON_CPU)
        assert_same_model(loaded, unbroken)
        assert loaded.predict(NEW[0], top_k=2) == unbroken.predict(NEW[0], top_k=2)
        return loaded

    model = both_ways(tailwise.train, DATA, tmp_path / "first", **settings)
    model = both_ways(model.extend, NEW, tmp_path / "second", method=method, **ON_CPU)
    for data in AWKWARD:
        model = model.extend(data, method=method, **ON_CPU, **{} if method in CLOSED_FORM else {"epochs": 1})
        assert np.isfinite([p.confidence for p in model.predict(DATA[0])]).all()
    assert model.counts == {"blue": 1, "green": 5, "red": 13, "cyan": 3, "yellow": 9, "pink": 1}


@pytest.mark.parametrize("method", [name for name in LEARNERS if METHODS[name].incremental and name != "joint"])
def test_a_model_without_a_memory_extends_or_says_why(method, frozen):
    settings = frozen if METHODS[method].needs == "features" else QUICK
    try:
        model = tailwise.train(DATA, method=method, memory=0, **settings | {"epochs": 1}).extend(NEW, **ON_CPU)
    except TailwiseError as error:
        assert (method, "needs a memory" in str(error)) == ("icarl", True)
    else:
        assert np.isfinite([p.confidence for p in model.predict(DATA[0])]).all()


@pytest.mark.parametrize("method", ["podnet", "mafdrc"])
def test_feature_maps_come_from_any_timm_resnet_and_from_nothing_else(method, backbones):
    settings = ON_CPU | {"recipe": "finetune", "method": method, "epochs": 1}
    model = tailwise.train(DATA, backbone=backbones["timm"], **settings).extend(NEW, **ON_CPU)
    encoder, images = model._trained.network.encoder, torch.rand(2, 3, 32, 32) * 255
    torch.testing.assert_close(encoder.maps(images)[-1].mean((2, 3)), encoder.backbone(encoder.normalised(images)))
    with pytest.raises(TailwiseError, match="feature maps"):
        tailwise.train(DATA, backbone=backbones["transformers"], **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "bcl", "mix": "cmo"}, "cannot be mixed"),
        ({"method": "ride", "backbone": "resnet18"}, "built on resnet32"),
        ({"method": "m2m", "frozen": True}, "trains the backbone"),
        ({"method": "ce-drw", "rebalance": "logit-adjust"}, "would do it twice"),
        ({"method": "icarl", "rebalance": "lws"}, "fits its own predictions"),
        ({"method": "ldam", "rebalance": "tau-norm"}, "needs a linear head"),
        ({"method": "ce", "head": "experts"}, "needs the head 'linear'"),
    ],
)
def test_a_combination_that_cannot_work_is_refused(settings, message):
    with pytest.raises(TailwiseError, match=message):
        tailwise.train(DATA, **QUICK | settings)


@pytest.mark.parametrize(
    ("settings", "extender"),
    [({"method": "ce", "rebalance": "logit-adjust"}, "gradient-reweighting"), ({"method": "ride"}, "ride")],
)
def test_a_model_of_a_long_tailed_method_is_extended_by_one_that_suits_it(settings, extender):
    assert tailwise.train(DATA, **QUICK | settings).extend(NEW, **ON_CPU).settings["method"] == extender


@pytest.mark.parametrize("recipe", ["imagenet-lt", "inaturalist", "imagenet-incremental"])
def test_the_large_scale_recipes_run_with_no_download(recipe, monkeypatch):
    monkeypatch.setattr("tailwise.networks.backbones.hub._download", None)
    model = tailwise.train(DATA, recipe=recipe, backbone="test_resnet", image_size=32, epochs=1, **ON_CPU)
    assert model.settings["crop_fraction"] == 0.875 and len(model.history) == 1


@pytest.mark.parametrize("settings", [{"method": "lwf", "rebalance": "crt"}, {"method": "ncm"}])
def test_what_would_wipe_classes_without_exemplars_is_refused(settings, frozen):
    with pytest.raises(TailwiseError, match="exemplars of every class"):
        tailwise.train(DATA, method="ldam", memory=0, **frozen).extend(NEW, **settings)


def test_a_last_batch_of_one_trains_where_the_last_feature_map_is_one_pixel(backbones):
    settings = QUICK | {"backbone": backbones["timm"], "epochs": 1}
    assert np.isfinite(tailwise.train(DATA, **settings).history[0]["loss"])
