"""Pretrained backbones give the features that their own libraries give, and a model needs nothing else later."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tailwise.data.images.pictures import to_pixels
from tailwise.workflows.steps import resolving
from tests.helpers import ON_CPU, assert_same_model, colours, contents, interrupted

DATA, NEW = colours({"red": 14, "green": 8, "blue": 3}), colours({"yellow": 9})


def smooth_picture(width, height):
    coarse = np.random.default_rng(0).integers(0, 256, (3, 3, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def timm_folder(folder):
    config = json.loads((folder / "config.json").read_text())
    weights, about = folder / "model.safetensors", config["pretrained_cfg"]
    return timm.create_model(config["architecture"], checkpoint_path=str(weights), pretrained_cfg_overlay=about)


def by_timm(name, picture):
    model = timm_folder(Path(name)) if name.startswith("/") else timm.create_model(f"hf-hub:{name}", pretrained=True)
    model.reset_classifier(0)
    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(picture)[None]
    return pixels, model.eval()(pixels)


def by_transformers(name, picture):
    pixels = transformers.AutoImageProcessor.from_pretrained(name)(picture, return_tensors="pt").pixel_values
    model = transformers.AutoModel.from_pretrained(name)
    output = getattr(model, "vision_model", model)(pixels)
    is_vit = isinstance(model, transformers.ViTModel)  # whose pooling layer is published untrained
    return pixels, output.last_hidden_state[:, 0] if is_vit else output.pooler_output.flatten(1)


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("timm", by_timm),
        ("transformers", by_transformers),
        pytest.param("timm/resnet18.a1_in1k", by_timm, marks=pytest.mark.hub),
        pytest.param("facebook/dinov2-small", by_transformers, marks=pytest.mark.hub),
        pytest.param("microsoft/resnet-50", by_transformers, marks=pytest.mark.hub),
        pytest.param("google/vit-base-patch16-224", by_transformers, marks=pytest.mark.hub),
        pytest.param("google/siglip2-base-patch16-224", by_transformers, marks=pytest.mark.hub),
    ],
)
@torch.no_grad()
def test_preprocessing_and_features_are_the_librarys_own(name, library, backbones):
    name, picture = str(backbones.get(name, name)), smooth_picture(450, 300)
    whole = name.startswith("google/")  # whose processors do not crop
    resolved = resolving.for_training("frozen", ON_CPU | {"backbone": name, "no_crop": whole}).with_backbone()
    encoder = resolved.encoder.body
    ours = encoder.normalised(torch.tensor(to_pixels(picture, resolved.settings)).permute(2, 0, 1)[None])
    pixels, features = library(name, picture)
    assert (ours - pixels).abs().mean() < 0.02  # about one grey level: we resample once, and round no sizes
    torch.testing.assert_close(encoder.backbone(pixels), features, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("recipe", ["frozen", "finetune"])
@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_model_predicts_and_extends_with_the_backbones_folder_gone(library, recipe, backbones, tmp_path):
    backbone = shutil.copytree(backbones[library], tmp_path / "backbone")
    model = tailwise.train(DATA, tmp_path / "model", recipe=recipe, backbone=backbone, epochs=2, **ON_CPU)
    shutil.rmtree(backbone)
    loaded = tailwise.load(tmp_path / "model", **ON_CPU)
    assert loaded.predict(NEW[0], top_k=3) == model.predict(NEW[0], top_k=3)
    assert_same_model(loaded.extend(NEW, **ON_CPU), model.extend(NEW, backbone=backbone, **ON_CPU))
    assert not any(str(tmp_path).encode() in content for content in contents(tmp_path / "model").values())


@pytest.mark.parametrize("recipe", ["frozen", "finetune"])
def test_a_run_on_a_pretrained_backbone_resumes(recipe, backbones, tmp_path):
    settings = ON_CPU | {"recipe": recipe, "backbone": backbones["timm"], "epochs": 3, "method": "focal"}
    with interrupted(after=1):
        tailwise.train(DATA, tmp_path / "model", **settings)
    assert_same_model(
        tailwise.train(DATA, tmp_path / "model", resume=True, **settings), tailwise.train(DATA, **settings)
    )


def test_fine_tuning_starts_from_the_published_weights_and_moves_them(backbones):
    published = timm_folder(backbones["timm"]).layer1[0].conv1.weight
    model = tailwise.train(DATA, recipe="finetune", backbone=backbones["timm"], epochs=1, **ON_CPU)
    change = (model._trained.network.encoder.backbone.model.layer1[0].conv1.weight - published).norm()
    assert 0 < change < 0.1 * published.norm() and model.settings["learning_rate"] == 0.02


def test_without_a_network_the_message_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(TailwiseError, match=r"Cannot download facebook/dinov2-base.*--backbone FOLDER"):
        tailwise.train(DATA)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "resnet81"}, "Did you mean 'resnet18'"),
        ({"backbone": "./nowhere"}, "no folder nowhere"),
        ({"backbone": "resnet32"}, "no pretrained weights to freeze"),
        ({"recipe": "frozen", "augment": "curriculum"}, "--recipe adapt"),
        ({"recipe": "cifar-lt", "method": "ridge"}, "needs a frozen backbone"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(TailwiseError, match=message):
        tailwise.train(DATA, **settings)


@pytest.mark.parametrize("name", ["config.json", "preprocessor_config.json", "model.safetensors"])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"[1")])
def test_a_damaged_backbone_is_refused(name, harm, backbones, tmp_path):
    harm(shutil.copytree(backbones["transformers"], tmp_path / "backbone") / name)
    with pytest.raises(TailwiseError, match="backbone"):
        tailwise.train(DATA, backbone=tmp_path / "backbone")
