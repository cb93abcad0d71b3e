"""Backbones from timm and transformers, built from a `Source` with no network."""

import copy
import re
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from tailwise.common.chance import own_draws
from tailwise.common.errors import TailwiseError, some
from tailwise.common.progress import only_errors_from
from tailwise.networks.backbones.families import POOLING, pooled
from tailwise.networks.backbones.hub import Source
from tailwise.networks.backbones.quiet import quiet


class Pretrained(nn.Module):
    """From normalised images to `width` features. `seed` draws any weights that the source lacks."""

    def __init__(self, source: Source, image_size: int, seed: int = 0) -> None:
        super().__init__()
        self.config, self.is_timm = source.config, source.is_timm
        try:
            with own_draws(seed):
                state = None if source.weights is None else safetensors.torch.load(source.weights)
                self.model = (
                    _timm(self.config, state, image_size) if self.is_timm else _transformers(self.config, state)
                )
            if source.is_new and state is not None:
                _check_timm_weights(self.model, state)
            with torch.no_grad():
                self.width: int = self.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        except TailwiseError:
            raise
        except Exception as error:  # the libraries' ways of refusing a configuration or an image size are many
            reason = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            raise TailwiseError(f"Cannot run the backbone on {image_size}-pixel images. {reason}") from error

    def forward(self, images: Tensor) -> Tensor:
        if self.is_timm:
            return self.model(images)
        model = getattr(self.model, "vision_model", self.model)  # CLIP and its kin
        extra = {}
        if self.config["model_type"] == "vit_mae":  # it sorts its patches by this, and would draw it at random
            patches = model.embeddings.patch_embeddings.num_patches
            extra["noise"] = torch.arange(patches, device=images.device).float().expand(images.shape[0], -1)
        return pooled(model, model(pixel_values=images, **extra), self.config[POOLING])

    @property
    def patch_size(self) -> int:
        """The stride of the first convolution, which in a transformer cuts the image into patches."""
        return next((module.stride[0] for module in self.modules() if isinstance(module, nn.Conv2d)), 16)

    @property
    def has_maps(self) -> bool:
        return self.is_timm and type(self.model).__name__ == "ResNet"

    def maps(self, images: Tensor) -> list[Tensor]:
        """The output of each of the four stages, after its ReLU."""
        return self.model.forward_intermediates(images, indices=4, intermediates_only=True)

    def source(self) -> Source:
        """The backbone as it is now."""
        state = {name: value.to("cpu", copy=True).contiguous() for name, value in self.model.state_dict().items()}
        if self.is_timm:
            return Source(self.config, safetensors.torch.save(state))
        with tempfile.TemporaryDirectory() as folder, quiet():
            self.model.save_pretrained(folder, state_dict=state, max_shard_size="1000GB")
            return Source(self.config, (Path(folder) / "model.safetensors").read_bytes())


def _timm(config: dict[str, Any], state: dict[str, Tensor] | None, image_size: int) -> Any:
    import timm

    arguments = config.get("model_args", {}) | {"num_classes": 0}
    if config["pretrained_cfg"].get("fixed_input_size"):
        arguments["img_size"] = image_size
    overlay = {"state_dict": state and dict(state), "custom_load": False}
    with only_errors_from("timm.models._builder"):  # it calls weights that do not fit "expected"
        return timm.create_model(config["architecture"], state is not None, pretrained_cfg_overlay=overlay, **arguments)


def _check_timm_weights(model: Any, state: dict[str, Tensor]) -> None:
    """Without a classifier, timm leaves the weights that a file lacks random, and drops those that it has too many."""
    own = model.state_dict()
    spare = {name: value for name, value in state.items() if name not in own}
    missing = []
    for name in sorted(own.keys() - state.keys()):
        # timm renames the weights of its older versions, so they are known by their values.
        alike = (key for key, value in spare.items() if value.numel() == own[name].numel())
        if renamed := next((key for key in alike if own[name].flatten().equal(spare[key].flatten().float())), None):
            del spare[renamed]
        elif not name.endswith("num_batches_tracked"):
            missing.append(name)
    if missing:
        others = f" It has {some(sorted(spare), 2)} instead." if spare else ""
        raise TailwiseError(f"The backbone's file has no weights for {some(missing, 2)}.{others}")
    parts = {name.partition(".")[0] for name in own} - {"head"}
    if blocks := [name for name in spare if re.search(r"\.\d+\..*weight$", name) and name.partition(".")[0] in parts]:
        raise TailwiseError(f"The backbone's file has layers that its config.json lacks: {some(sorted(blocks), 2)}.")


def _transformers(config: dict[str, Any], state: dict[str, Tensor] | None) -> Any:
    import transformers

    needs_pooler = config[POOLING] == "pooler"
    # Of the families whose pooler is used, this one alone leaves it out unless asked.
    extra = {"add_pooling_layer": True} if config["model_type"] == "data2vec-vision" and needs_pooler else {}
    with quiet():
        parsed = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(
            copy.deepcopy(config)
        )  # which it may change
        if state is None:
            return transformers.AutoModel.from_config(parsed, dtype=torch.float32, **extra)
        kind: Any = transformers.MODEL_MAPPING[type(parsed)]
        model, report = kind.from_pretrained(
            None, config=parsed, state_dict=state, dtype=torch.float32, output_loading_info=True, **extra
        )
    if missing := [name for name in report["missing_keys"] if needs_pooler or "pooler" not in name]:
        raise TailwiseError(f"The backbone's file has no weights for {some(sorted(missing), 2)}.")
    return model
