"""The recipe `adapt`: adapters against their formula, and all that a model with a fixed encoder can do."""

import copy
import json

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestCentroid

import tailwise
from tailwise import TailwiseError
from tailwise.augment.pipeline import augment
from tailwise.data.images.pictures import to_pixels
from tailwise.data.listing import Labelled
from tailwise.encoders import adapting
from tailwise.engine import samplers
from tailwise.engine.epochs import Epochs
from tailwise.engine.optimisers import Optimiser
from tailwise.engine.step import Step
from tailwise.methods import METHODS
from tailwise.networks import adapters
from tailwise.networks.backbones.families import FAMILIES
from tailwise.settings import Augmenting
from tailwise.trust import holdout
from tailwise.workflows.steps import resolving
from tests.helpers import ON_CPU, apart, assert_same_model, colours, interrupted, killed_while_encoding, write_folders
from tests.test_families import SIZES, VIT

DATA = colours({"red": 30, "green": 14, "blue": 7})
TEST = colours({"red": 4, "green": 4, "blue": 4}, seed=1)
HEAD = {"head_settings": {"epochs": 10}}


@pytest.fixture(scope="module")
def adapt(backbones):
    return ON_CPU | HEAD | {"recipe": "adapt", "backbone": backbones["transformers"], "epochs": 3}


@pytest.fixture(scope="module")
def adapted(adapt, tmp_path_factory):
    root = tmp_path_factory.mktemp("adapted")
    with apart(root):
        tailwise.train(write_folders(root / "photos", *DATA), root / "model", test=TEST, **adapt)
    return root


def stirred(attached):
    for parameter in attached.parameters():
        torch.nn.init.normal_(parameter.data, std=0.5)


@torch.no_grad()
def test_an_adapter_lies_beside_the_mlp_and_after_its_layer_scale():
    torch.manual_seed(0)
    model = transformers.Dinov2Model(transformers.Dinov2Config(**VIT, layerscale_value=0.1)).eval()
    plain, tokens = copy.deepcopy(model.encoder.layer[0]), torch.randn(2, 5, 16)
    (adapter,) = attached = adapters.attach(model, 4, None)
    assert torch.equal(model.encoder.layer[0](tokens), plain(tokens))
    stirred(attached)
    attended = plain.attention(plain.norm1(tokens))
    x = tokens + 0.1 * (attended[0] if isinstance(attended, tuple) else attended)
    normed = F.layer_norm(x, (16,), adapter.norm.weight, adapter.norm.bias)
    change = (normed @ adapter.down.weight.T + adapter.down.bias).relu() @ adapter.up.weight.T + adapter.up.bias
    expected = x + 0.1 * plain.mlp(plain.norm2(x)) + 4 * torch.from_numpy(x.numpy().std(2, keepdims=True)) * change
    torch.testing.assert_close(model.encoder.layer[0](tokens), expected)


def assert_adapts(model, run):
    before = run(model.eval()).detach()
    size = before.abs().max()
    attached = adapters.attach(model, 16, None)
    torch.testing.assert_close(run(model) / size, before / size, atol=1e-4, rtol=0)
    stirred(attached)
    after = run(model)
    (after * torch.randn_like(after)).sum().backward()
    assert not torch.allclose(after / size, before / size, atol=1e-4)
    assert all(adapter.up.weight.grad.any() for adapter in attached)
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_adapts_or_has_no_place_for_adapters(family):
    config = transformers.CONFIG_MAPPING[family](
        **{"image_size": 64, "initializer_range": 0.3} | SIZES.get(family, VIT)
    )
    model, pixels = transformers.AutoModel.from_config(config), torch.randn(2, 3, 64, 64)
    extra = {"noise": torch.arange(16.0).expand(2, -1)} if family == "vit_mae" else {}
    assert adapters.sites(model) or family in SIZES  # every plain ViT has
    if adapters.sites(model):
        assert_adapts(model, lambda model: model(pixel_values=pixels, **extra).last_hidden_state)


@pytest.mark.parametrize("name", ["test_vit", "test_vit3", "swin_tiny_patch4_window7_224", "maxvit_pico_rw_256"])
def test_timms_transformers_adapt(name):
    model = timm.create_model(name, num_classes=0)
    pixels = torch.randn(1, *model.pretrained_cfg["input_size"])
    assert_adapts(model, lambda model: model(pixels))


def test_only_the_last_blocks_adapt_if_asked():
    model = timm.create_model("test_vit")
    assert len(adapters.attach(model, 2, 2)) == 2
    assert [bool(block._forward_hooks) for block in model.blocks] == [False] * 4 + [True] * 2


def test_it_starts_as_the_nearest_class_mean_and_leaves_the_backbone_alone(adapt, monkeypatch, tmp_path):
    seen, build = [], Step.__init__

    def noting(step, stage, hardware):
        seen.append((copy.deepcopy(stage.network), stage))
        build(step, stage, hardware)

    monkeypatch.setattr(Step, "__init__", noting)
    with interrupted(after=2):
        tailwise.train(DATA, tmp_path / "run", **adapt)
    (start, stage), *_ = seen
    pixels = torch.from_numpy(stage.data.values()).movedim(-1, 1)
    with torch.no_grad():
        features = start.eval().encoder.body(pixels)
        means = torch.from_numpy(NearestCentroid().fit(features, stage.data.labels).centroids_).float()
        cosines = F.normalize(features - means.mean(0)) @ F.normalize(means - means.mean(0)).T
        torch.testing.assert_close(start(pixels).logits, 16 * cosines, atol=2e-3, rtol=0)
    before, after = (network.encoder.body.state_dict() for network in (start, stage.network))
    assert {name.split(".")[0] for name in before if not before[name].equal(after[name])} == {"adapters"}
    assert not any("backbone" in name for name in safetensors.torch.load_file(tmp_path / "run/checkpoint.safetensors"))


def test_each_epoch_is_scored_about_the_centre_of_its_own_features(adapt, monkeypatch):
    offsets, train = [], Epochs.train

    def noting(epochs, *arguments):
        loss = train(epochs, *arguments)
        if isinstance(centred := epochs.stage.network.encoder, adapters.Centred):
            features = centred.body(torch.from_numpy(epochs.stage.data.values()).movedim(-1, 1)).detach()
            standard_error = features.std(0).norm() / len(features) ** 0.5
            offsets.append((features.mean(0) - centred.centre).norm() / standard_error)
        return loss

    monkeypatch.setattr(Epochs, "train", noting)
    tailwise.train(DATA, **adapt, learning_rate=0.05)
    assert len(offsets) == 3 and max(offsets) <= 1


@given(st.lists(st.integers(1, 300), min_size=1, max_size=8), st.integers(1, 900))
def test_large_classes_take_turns_and_small_ones_come_whole(counts, size):
    labels = np.arange(len(counts)).repeat(counts)
    turns = samplers.InTurns(Labelled(tuple(map(str, counts)), labels, labels), size, np.random.default_rng(0))
    shares = np.bincount(labels[turns.at(0)])
    assert abs(shares.sum() - min(size, sum(counts))) <= len(counts) and (shares <= counts).all()
    assert (np.diff(shares[np.argsort(counts)]) >= 0).all() and len(set(turns.at(3))) == shares.sum()
    visits = np.bincount(np.concatenate([turns.at(epoch) for epoch in range(5)]), minlength=len(labels))
    assert all(np.ptp(visits[labels == label]) <= 1 for label in range(len(counts)))


def test_the_loss_corrects_for_the_prior_of_an_epoch(adapt, monkeypatch):
    monkeypatch.setattr(adapting, "LEAST_EPOCH", 12)
    seen, step = [], Step.forward

    def noting(self, batch):
        if not seen:  # the adapters' first step
            seen.append((batch.labels.bincount(), self.objective.loss(torch.zeros(3, 3), torch.arange(3))))
        step(self, batch)

    monkeypatch.setattr(Step, "forward", noting)
    tailwise.train(colours({"red": 36, "green": 9, "blue": 4}), **adapt | {"validation": 0, "epoch_share": 0.01})
    counts, losses = seen[0]
    assert sorted(counts.tolist()) == [2, 3, 7]  # 12 shared out as 2 : 3 : 6
    torch.testing.assert_close(losses, -(counts / counts.sum()).log())


def test_the_default_augmentation_keeps_size_colour_and_handedness(adapt, rng):
    images = torch.full((50, 3, 40, 40), 90, dtype=torch.uint8)
    images[:, 0, 10:20, 5:12] = 200
    varied = augment(images, 0, resolving.for_training("adapt", {}).main.settings, rng)
    assert len(varied.unique(dim=0)) > 5 and set(varied.unique().tolist()) == {90, 200}
    assert ((varied[:, 0, 8:22, 3:14] == 200).sum((1, 2)) == 70).all()


def test_quarter_turns_are_pillows_four(rng):
    image = torch.arange(27, dtype=torch.uint8).view(1, 3, 3, 3)
    settings = Augmenting(crop="none", quarter_turns=True, skip_operations=["mirror"])
    turned = augment(image.expand(60, -1, -1, -1), 0, settings, rng)
    assert {bytes(one.flatten()) for one in turned} == {np.rot90(image[0], k, (1, 2)).tobytes() for k in range(4)}


def test_only_images_that_the_adapters_never_saw_are_scored(adapted):
    model = tailwise.load(adapted / "model")
    entries = model._trained.catalogue.samples
    assert model.counts == {"blue": 7, "green": 14, "red": 30} and 25 < entries["is_adapted"].sum() < 51
    unseen = {name: int(((entries.label_names == name) & ~entries["is_adapted"]).sum()) for name in model.classes}
    for scored in (model, model.edit(rename={"red": "red"})):
        assert {name: row["support"] for name, row in scored.metrics["validation"]["classes"].items()} == unseen
    assert model.metrics["test"]["accuracy"] == 1 and len(model.history) == 3


def test_a_corrected_label_is_still_known_to_the_adapters(adapted):
    model = tailwise.load(adapted / "model")
    entries = model._trained.catalogue.samples
    name = entries["name"][entries["is_adapted"] & (entries.label_names == "red")][0]
    after = model.extend(([adapted / "photos" / name], ["blue"]))._trained.catalogue.samples
    assert after.counts.tolist() == [8, 14, 29] and after["is_adapted"].sum() == entries["is_adapted"].sum()


def test_it_extends_edits_reviews_and_exports_with_no_photo_kept(adapted, tmp_path, caplog):
    model = tailwise.load(adapted / "model")
    assert model._trained.catalogue.samples.memory.shape == (16,)
    model.extend(colours({"yellow": 9}), tmp_path / "more", epochs=20)
    more = tailwise.load(tmp_path / "more")
    assert more._trained.encoder == model._trained.encoder and len(more.history) == 20
    images, labels = colours({"red": 3, "yellow": 3}, seed=2)
    answers = more.predict(images, always_answer=True)
    assert [answer.label for answer in answers] == labels
    assert more.edit(drop="green").classes == ["blue", "red", "yellow"] and "cannot unlearn" in caplog.text
    wrong = more.extend((colours({"green": 1}, seed=5)[0], ["red"]))
    assert ("image 0 (2)", "red") in [(doubt.path, doubt.label) for doubt in wrong.review()]

    more.export(tmp_path / "model.onnx", always_answer=True)
    pixels = np.stack([to_pixels(image, more._trained.network.architecture) for image in images])
    (probabilities,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"pixels": pixels})
    np.testing.assert_allclose(probabilities.max(1), [answer.confidence for answer in answers], atol=1e-4)


def test_embeddings_are_the_adapted_ones(adapted, adapt):
    model = tailwise.load(adapted / "model")
    frozen = tailwise.train(adapted / "photos", recipe="frozen", backbone=adapt["backbone"], epochs=1)
    ours, theirs = (one._trained.catalogue.samples for one in (model, frozen))
    assert ours.store.encoder != theirs.store.encoder
    pixels = to_pixels(adapted / "photos" / ours["name"][0], model._trained.network.architecture)
    embedding = model._trained.encoder.body(torch.tensor(pixels)[None].movedim(-1, 1))[0].detach()
    np.testing.assert_allclose(ours.examples().values()[0], embedding, atol=1e-5)
    assert np.abs(theirs.examples().values()[0] - embedding.numpy()).max() > 1e-3


@pytest.mark.parametrize("kill", [lambda: interrupted(after=2), lambda: killed_while_encoding("adapted")])
def test_a_kill_resumes_to_the_same_model(kill, adapt, tmp_path, monkeypatch):
    settings = adapt | {"augment": "curriculum", "method": "gradient-reweighting"}
    whole = tailwise.train(DATA, **settings)
    monkeypatch.setenv("TAILWISE_CACHE", str(tmp_path / "another"))
    with kill():
        tailwise.train(DATA, tmp_path / "run", **settings)
    for _ in range(2):  # the second finds it finished
        resumed = tailwise.train(DATA, tmp_path / "run", resume=True, **settings)
        assert_same_model(resumed, whole)
        assert resumed._trained.encoder.adapters == whole._trained.encoder.adapters
    assert max(whole.levels.values()) > 0
    with pytest.raises(TailwiseError, match="other images"):
        tailwise.train(colours({"red": 9, "blue": 9}), tmp_path / "run", resume=True, **settings)


@pytest.mark.parametrize("method", [name for name, kind in METHODS.items() if kind.needs in ("features", "embeddings")])
def test_every_method_that_can_fit_a_head_can_adapt(method, adapt):
    model = tailwise.train(DATA, **adapt | {"method": method, "epochs": 2, "validation": 0, "head_settings": {}})
    assert model.settings["head_settings"]["method"] == method
    assert model.settings["method"] == ("balanced-softmax" if method in ("ncm", "ridge") else method)
    assert safetensors.torch.load(model._trained.encoder.adapters)["0.up.weight"].any()


@pytest.mark.parametrize(
    ("given", "of_head"),
    [
        ({}, "gradient-reweighting"),
        ({"head_settings": {"weight_decay": 0.1}}, "gradient-reweighting"),
        ({"head_settings": {"method": "ridge"}}, "ridge"),
        ({"method": "balanced-softmax"}, "balanced-softmax"),
    ],
)
def test_the_head_has_the_method_of_frozen_unless_one_is_named(given, of_head, adapt):
    settings = tailwise.train(DATA, **adapt | {"epochs": 1, "validation": 0} | given).settings
    assert (settings["method"], settings["head_settings"]["method"]) == ("balanced-softmax", of_head)


def test_a_stream_adapts_to_its_first_task_alone(adapt, tmp_path):
    arguments = {"tasks": 1, "base": 2, "order": "ordered", "test": TEST} | adapt
    scores = tailwise.stream(DATA, tmp_path / "stream", **arguments)
    entries = tailwise.load(tmp_path / "stream/phase-02")._trained.catalogue.samples
    assert set(entries.label_names[entries["is_adapted"]]) == {"red", "green"} and scores["final_accuracy"] == 1
    assert json.dumps(tailwise.stream(DATA, tmp_path / "stream", resume=True, **arguments)) == json.dumps(scores)


def test_what_cannot_work_is_refused(adapt, adapted, backbones, tmp_path):
    for changes, message in [
        ({"backbone": backbones["timm"]}, "transformer's MLPs"),
        ({"method": "bcl"}, "trains the backbone"),
        ({"head_settings": {"image_size": 8}}, "outside head_settings"),
        ({"head_settings": {"epochs": 0}}, "epochs"),
        ({"head_settings": {"cutout": True}}, "nothing can augment"),
        ({"recipe": "frozen", "epoch_share": 0.5}, "are for --recipe adapt"),
        ({"recipe": "frozen", "adapter_settings": {"epochs": 2}}, "with --recipe adapt"),
    ]:
        with pytest.raises(TailwiseError, match=message):
            tailwise.train(DATA, tmp_path / "run", **adapt | changes)
    assert not (tmp_path / "run").exists()
    with pytest.raises(TailwiseError, match="leave out --recipe"):
        tailwise.load(adapted / "model").extend(DATA, recipe="adapt")


def test_one_cycle_follows_pytorchs_warm_up_and_cosine(adapt, monkeypatch):
    rates, set_rate = [], Optimiser.set_rate
    monkeypatch.setattr(Optimiser, "set_rate", lambda self, rate: rates.append(rate) or set_rate(self, rate))
    tailwise.train(colours({"red": 8, "blue": 8}), **adapt | {"epochs": 8, "batch_size": 4, "validation": 0})
    optimiser = torch.optim.SGD([torch.zeros(1)], 0.004)
    cosine, theirs = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 48), []  # in half steps
    for _ in range(48):
        optimiser.step()
        cosine.step()
        theirs += cosine.get_last_lr()
    np.testing.assert_allclose(rates[:32], [*(0.004 * (np.arange(8) + 0.5) / 8), *theirs[::2]], rtol=1e-6)


def test_the_adapters_hold_out_is_the_only_one_and_outlasts_a_kill(adapt, tmp_path, monkeypatch):
    whole = tailwise.train(DATA, refit=False, **adapt)
    with interrupted(after=1):
        tailwise.train(DATA, tmp_path / "run", refit=False, **adapt)
    choose = holdout.choose  # as if this machine's embeddings showed other look-alikes
    monkeypatch.setattr(holdout, "choose", lambda *arguments: ~choose(*arguments))
    resumed = tailwise.train(DATA, tmp_path / "run", refit=False, resume=True, **adapt)
    catalogue = resumed._trained.catalogue.samples
    assert (catalogue.is_learnt == catalogue["is_adapted"]).all() and not catalogue.is_learnt.all()
    assert_same_model(resumed, whole)
