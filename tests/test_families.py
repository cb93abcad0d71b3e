"""Each supported family of transformers gives the embedding and the pixels that the library gives."""

import json
import re
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from huggingface_hub import errors
from PIL import Image

import tailwise
from tailwise import TailwiseError
from tailwise.data.images.pictures import to_pixels
from tailwise.networks.backbones import hub
from tailwise.networks.backbones.families import FAMILIES
from tailwise.networks.backbones.pretrained import Pretrained
from tailwise.workflows.steps import resolving
from tests.helpers import ON_CPU, colours

DATA = colours({"red": 4, "green": 3})
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16, "patch_size": 16}
STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}
PYRAMID = STAGES | {"num_attention_heads": [1, 1, 1, 1]}
SIZES = {
    **dict.fromkeys(["convnext", "convnextv2", "dinov3_convnext", "poolformer", "resnet"], STAGES),
    **dict.fromkeys(["pvt", "pvt_v2", "segformer"], PYRAMID),
    **dict.fromkeys(["mobilenet_v1", "mobilenet_v2"], {"depth_multiplier": 0.25}),  # noqa: RUF024
    **dict.fromkeys(["swin", "swinv2"], SWIN),
    "bit": STAGES | {"num_groups": 1, "embedding_size": 8, "hidden_sizes": [32] * 4},
    "efficientnet": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
    "focalnet": STAGES | {"embed_dim": 8},
    "hiera": {"embed_dim": 8, "depths": [1, 1, 1, 1], "image_size": [64, 64]},
    "levit": {"hidden_sizes": [16, 32, 48], "depths": [1, 1, 1], "num_attention_heads": [1, 2, 3]},
    "mobilevit": {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7},
    "mobilevitv2": {"width_multiplier": 0.25},
    "regnet": STAGES | {"groups_width": 8},
}
# For these the library's embedding is its pooler's output. For the rest it is what its classifier reads.
POOLED = [
    "clip_vision_model",
    "siglip_vision_model",
    "dinov2",
    "dinov2_with_registers",
    "dinov3_convnext",
    "dinov3_vit",
]


def embedded(model, pixels, folder):
    model.save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained(folder)
    backbone = Pretrained(hub.fetch(str(folder))[0], 64)
    reopened = Pretrained(backbone.source(), 64)
    assert torch.equal(reopened(pixels), backbone(pixels))
    return backbone(pixels)


def read_by_classifier(model, pixels):
    seen = []
    layer = model.norm if hasattr(model, "norm") else model.classifier  # PoolFormer's head starts with a norm
    layer.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    model(pixel_values=pixels)
    return seen[0].mean((2, 3)) if seen[0].ndim == 4 else seen[0]


def assert_alike(ours, theirs):
    scale = theirs.abs().max()
    assert not torch.allclose(theirs[0] / scale, theirs[1] / scale, atol=1e-3), "the embedding ignores the image"
    torch.testing.assert_close(ours / scale, theirs / scale, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_the_embedding_is_the_librarys(family, tmp_path):
    torch.manual_seed(0)
    config = transformers.CONFIG_MAPPING[family](
        **{"image_size": 64, "initializer_range": 0.3} | SIZES.get(family, VIT)
    )
    pixels = torch.randn(2, 3, 64, 64)
    if family in (*POOLED, "vit_mae"):
        model = transformers.AutoModel.from_config(config).eval()
    else:
        kind = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(config)]
        model = (kind[0] if isinstance(kind, tuple) else kind)(config)
        for module in model.modules():  # so that the signal does not fade in a network that has never learnt
            if isinstance(module, torch.nn.BatchNorm2d | torch.nn.BatchNorm1d):
                module.momentum = 1
        model.train()(pixel_values=torch.randn(8, 3, 64, 64))
    ours = embedded(model.eval(), pixels, tmp_path)
    if family == "vit_mae":
        assert_alike(ours, type(model).from_pretrained(tmp_path, mask_ratio=0.0)(pixels).last_hidden_state[:, 0])
    else:
        assert_alike(ours, model(pixels).pooler_output if family in POOLED else read_by_classifier(model, pixels))


@pytest.mark.parametrize("name", ["CLIP", "Siglip"])
@torch.no_grad()
def test_two_towers_and_their_classifiers(name, tmp_path):
    towers = {"vision_config": VIT | {"image_size": 64}, "text_config": VIT | {"vocab_size": 9}}
    config, pixels = getattr(transformers, f"{name}Config")(**towers), torch.randn(2, 3, 64, 64)
    whole = getattr(transformers, f"{name}Model")(config).eval()
    assert_alike(embedded(whole, pixels, tmp_path / "whole"), whole.vision_model(pixels).pooler_output)
    kept = safetensors.torch.load(hub.fetch(str(tmp_path / "whole"))[0].weights)
    assert not any(name.startswith("text_model") for name in kept)
    classifier = getattr(transformers, f"{name}ForImageClassification")(config).eval()
    assert_alike(embedded(classifier, pixels, tmp_path / "classifier"), read_by_classifier(classifier, pixels))


@pytest.fixture
def folder(backbones, tmp_path):
    return shutil.copytree(backbones["transformers"], tmp_path / "backbone")


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in ("ViT", "EfficientNet", "Levit", "PoolFormer", "ConvNext", "DeiT")),
        *((name, {}) for name in ("CLIP", "Siglip", "Bit", "Beit", "MobileNetV2")),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "do_center_crop": True}),
        ("ViT", {"resample": 1}),
        ("EfficientNet", {"resample": 0}),
        ("MobileViT", {"size": {"shortest_edge": 288}}),
    ],
)
def test_the_pixels_are_the_processors(name, changes, folder, rng):
    processor = getattr(transformers, f"{name}ImageProcessor")(**changes)
    (folder / "preprocessor_config.json").unlink()
    (folder / "processor_config.json").write_text(
        json.dumps({"image_processor": json.loads(processor.to_json_string())})
    )
    picture = Image.fromarray(rng.integers(30, 220, (23, 23, 3), dtype=np.uint8))
    try:
        theirs = transformers.AutoImageProcessor.from_pretrained(folder)(picture, return_tensors="pt").pixel_values
    except NotImplementedError:
        pytest.skip("the library itself cannot resample so in this version")
    resolved = resolving.for_training("frozen", ON_CPU | {"backbone": folder, "no_crop": False}).with_backbone()
    ours = resolved.encoder.body.normalised(torch.tensor(to_pixels(picture, resolved.settings)).permute(2, 0, 1)[None])
    margin = round(theirs.shape[2] / resolved.settings.crop_fraction) - theirs.shape[2]
    assert (ours - theirs).abs().mean() < (0.08 if margin % 2 else 0.02) * theirs.std()  # odd: half a pixel's shift


def test_a_bare_size_gets_the_processors_own_defaults(folder):
    (folder / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 32}')
    assert hub.fetch(str(folder))[1]["interpolation"] == "bilinear"


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_new_model_sees_the_whole_photo_unless_told_to_crop(library, backbones):
    wide = np.zeros((2, 16, 64, 3), np.uint8)
    wide[1, :, :8] = 255
    for given, sees_edges in (({}, True), ({"no_crop": False}, False), ({"crop_fraction": 0.9}, False)):
        model = tailwise.train(DATA, backbone=backbones[library], epochs=1, **given, **ON_CPU)
        plain, marked = model.predict(wide)
        assert (plain.confidence != marked.confidence) == sees_edges


def test_an_unchecked_family_is_refused(folder):
    (folder / "config.json").write_text('{"model_type": "detr"}')
    with pytest.raises(TailwiseError, match=r"'detr'.*one of these families"):
        tailwise.train(DATA, backbone=folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {f"module.{name}": value for name, value in state.items()}, "no weights for"),
        (lambda state: {name: value for name, value in state.items() if "layer2.0.bn1" not in name}, "layer2.0.bn1"),
        (lambda state: state | {"layer1.7.conv1.weight": torch.ones(3)}, "layers that its config.json lacks"),
    ],
)
def test_timm_weights_that_do_not_fit_are_refused(change, message, backbones, tmp_path):
    path = shutil.copytree(backbones["timm"], tmp_path / "backbone") / "model.safetensors"
    path.write_bytes(safetensors.torch.save(change(safetensors.torch.load(path.read_bytes()))))
    for recipe in ("frozen", "finetune"):
        with pytest.raises(TailwiseError, match=message):
            tailwise.train(DATA, recipe=recipe, backbone=path.parent)


def test_pickled_weights_are_named_and_the_conversion_works(folder):
    state = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    with (
        mock.patch("huggingface_hub.snapshot_download", return_value=folder),
        mock.patch("huggingface_hub.list_repo_files", return_value=["config.json", "pytorch_model.bin"]),
        pytest.raises(TailwiseError, match=r"pickled.*hf download some/model"),
    ):
        hub.fetch("some/model")
    torch.save(state, folder / "pytorch_model.bin")
    with pytest.raises(TailwiseError, match="pickled") as refusal:
        hub.fetch(str(folder))
    subprocess.run([sys.executable, "-c", re.search('python -c "(.*)"', str(refusal.value))[1]], cwd=folder, check=True)
    torch.testing.assert_close(safetensors.torch.load(hub.fetch(str(folder))[0].weights), state)


@pytest.mark.parametrize("missing", ["config.json", "preprocessor_config.json", "model.safetensors"])
def test_a_partly_cached_backbone_needs_the_network_and_a_whole_one_does_not(missing, backbones, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for library in ("timm", "transformers"):
        cached = tmp_path / f"models--some--{library}"
        snapshot = shutil.copytree(backbones[library], cached / "snapshots" / ("0" * 40))
        (cached / "refs").mkdir()
        (cached / "refs" / "main").write_text(snapshot.name)
        assert hub.fetch(f"some/{library}")[0].weights == (snapshot / "model.safetensors").read_bytes()
    (snapshot / missing).unlink()
    with pytest.raises(TailwiseError, match="Cannot download some/transformers"):
        hub.fetch("some/transformers")


def test_a_gated_repository_is_not_called_missing():
    gated = errors.GatedRepoError("401", response=mock.MagicMock())
    with (
        mock.patch("huggingface_hub.snapshot_download", side_effect=gated),
        pytest.raises(TailwiseError, match="gated"),
    ):
        hub.fetch("some/model")
