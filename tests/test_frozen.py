"""The default recipe: cached features, the hold-out, and the heads that need no gradient steps."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid

import tailwise
from tailwise.data.listing import Labelled
from tailwise.methods import METHODS
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.networks.outputs import ProjectedHead
from tailwise.trust import holdout
from tests.helpers import CLOSED_FORM, ON_CPU, colours, weights

OLD, NEW = {"blue": 20, "green": 8, "pink": 3}, {"red": 9, "yellow": 1}
TEST = colours(dict.fromkeys(OLD | NEW, 4), seed=1)


@pytest.fixture
def embedded(monkeypatch):
    """The sizes of the batches that go through a backbone, its trial on one blank image aside."""
    sizes, forward = [], Pretrained.forward

    def counting(self, images):
        sizes.append(len(images) * bool(images.any()))
        return forward(self, images)

    monkeypatch.setattr(Pretrained, "forward", counting)
    return sizes


def test_features_are_cached_by_content_and_preprocessing(photos, frozen, closed, embedded, tmp_path):
    first = tailwise.train(photos / "train", **frozen)
    assert sum(embedded) == 40
    moved = shutil.copytree(photos / "train", tmp_path / "moved")
    assert torch.equal(weights(tailwise.train(moved, **frozen)), weights(first))
    assert sum(embedded) == 40
    Image.new("RGB", (8, 8), "red").save(moved / "red" / "000.png")
    tailwise.train(moved, method="ncm", **closed)
    assert sum(embedded) == 41
    tailwise.train(moved, no_crop=False, **frozen)
    assert sum(embedded) == 81


@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if method.needs == "features"])
def test_every_method_learns_and_extends_on_features(method, frozen, tmp_path):
    tailwise.train(colours({"blue": 20, "green": 12}), tmp_path / "model", method=method, **frozen)
    model = tailwise.load(tmp_path / "model", **ON_CPU)
    assert model.evaluate(TEST)["accuracy"] == 1
    scores = model.extend(colours({"red": 12}), test=TEST, **ON_CPU).metrics["extension"]["after"]
    assert scores["new"] == 1
    assert scores["old"] > 0.8 or not METHODS[method].uses_memory


def test_every_image_is_both_scored_and_learnt(frozen):
    model = tailwise.train(colours(OLD | NEW), **frozen)
    rows = model.metrics["validation"]["classes"]
    assert {name: row["support"] for name, row in rows.items()} == OLD | NEW | {"yellow": 0}  # its one must be learnt
    assert "also learnt" in model.metrics["refit"]["note"]
    assert model.counts == OLD | NEW
    assert model.metrics["training_images"] == len(model._trained.catalogue.samples.memory) == 41


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 7)), min_size=1, max_size=60), st.floats(0.05, 0.95))
def test_a_hold_out_keeps_groups_whole_and_every_class_in_training(images, fraction):
    labels, groups = np.array(images).T
    data = Labelled(tuple("abcd"), labels, np.arange(len(labels))).without_empty_classes()
    by_group = holdout.by_group(data, groups, fraction, 0)
    assert not set(groups[by_group]) & set(groups[~by_group])
    for held in (by_group, holdout.by_image(data, fraction, 0)):
        assert set(labels[~held]) == set(labels)


def test_a_group_column_decides_the_hold_out(photos, frozen, tmp_path):
    paths = sorted((photos / "train").glob("*/*.png"))
    rows = [f"{path},{path.parent.name},{number % 4}" for number, path in enumerate(paths)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,camera", *rows]))
    scores = tailwise.train(tmp_path / "labels.csv", group_column="Camera", refit=False, **frozen).metrics["validation"]
    assert {name: row["support"] for name, row in scores["classes"].items()} == {"blue": 1, "green": 3, "red": 6}


def test_the_nearest_class_mean_is_scikit_learns(closed):
    trained = tailwise.train(colours(OLD | NEW), method="ncm", **closed)._trained
    means = (
        NearestCentroid()
        .fit(trained.catalogue.samples.memory.values(), trained.catalogue.samples.memory.labels)
        .centroids_
    )
    np.testing.assert_allclose(trained.network.head.weight.detach(), means, atol=1e-5)


@pytest.mark.parametrize("width", [24, 64])  # fewer and more features than images, which are solved differently
def test_ridge_is_scikit_learns_with_balanced_weights(width, closed, monkeypatch):
    monkeypatch.setattr(ProjectedHead, "WIDTH", width)
    trained = tailwise.train(colours(OLD | NEW), method="ridge", ridge_penalty=3, **closed)._trained
    labels, head = trained.catalogue.samples.memory.labels, trained.network.head
    inputs = np.maximum(trained.catalogue.samples.memory.values() @ head.projection.numpy().T, 0).astype(float)
    shares = 1 / (5 * trained.counts[labels])
    penalty = 0.03 * shares @ (inputs**2).sum(1)
    expected = Ridge(penalty, fit_intercept=False).fit(inputs, np.eye(5)[labels], shares).coef_
    np.testing.assert_allclose(head.weight.detach(), expected, atol=1e-4)


@pytest.mark.parametrize("method", CLOSED_FORM)
def test_closed_forms_do_not_depend_on_how_the_images_arrive(method, closed):
    images, labels = colours(OLD | NEW)
    whole = tailwise.train((images, labels), method=method, memory=0, **closed)
    model = tailwise.train((images[:25], labels[:25]), method=method, memory=0, **closed)
    for part in (slice(25, 35), slice(35, None)):  # each begins with more images of a known class
        model = model.extend((images[part], labels[part]), **ON_CPU)
    torch.testing.assert_close(weights(model), weights(whole), rtol=1e-4, atol=1e-5)


def test_extending_with_a_full_memory_ends_where_training_on_everything_does(frozen):
    settings = frozen | {"validation": 0}  # one batch holds all the images, so their order cannot matter
    whole = tailwise.train(colours(OLD | NEW), **settings)
    first = tailwise.train(colours(OLD), **settings)
    torch.testing.assert_close(weights(first.extend(colours(NEW), **ON_CPU)), weights(whole), rtol=1e-3, atol=1e-4)
    distilled = first.extend(colours(NEW), relearn_frozen_head=False, **ON_CPU)
    assert not torch.allclose(weights(distilled), weights(whole), atol=1e-2)


@pytest.mark.parametrize("seed", range(8))
def test_one_large_set_of_look_alikes_does_not_shrink_the_hold_out(seed):
    sizes, rows = np.array([50] + [5] * 10), np.arange(11)
    assert sizes[holdout.by_image(Labelled(("a",), 0 * rows, rows), 0.15, seed, sizes)].sum() == 15
