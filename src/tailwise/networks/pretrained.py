"""Backbones from timm and transformers, built from a `Source` with no network."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from tailwise.errors import TailwiseError
from tailwise.networks.hub import Source


class Pretrained(nn.Module):
    """From normalised images to `width` features. `seed` draws any weights that the source lacks."""

    def __init__(self, source: Source, image_size: int, seed: int = 0) -> None:
        super().__init__()
        self.config, self.is_timm = source.config, source.is_timm
        try:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(seed)
                state = None if source.weights is None else safetensors.torch.load(source.weights)
                self.model = (
                    _timm(self.config, state, image_size) if self.is_timm else _transformers(self.config, state)
                )
            with torch.no_grad():
                self.width: int = self.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        except Exception as error:  # the libraries' ways of refusing a configuration or an image size are many
            reason = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            raise TailwiseError(f"Cannot run the backbone on {image_size}-pixel images. {reason}") from error

    def forward(self, images: Tensor) -> Tensor:
        if self.is_timm:
            return self.model(images)
        model = getattr(self.model, "vision_model", self.model)  # CLIP and its kin
        output = model(pixel_values=images)
        hidden, pooled = output.last_hidden_state, output.get("pooler_output")
        if hidden.ndim == 4:
            return hidden.mean((2, 3)) if pooled is None else pooled.flatten(1)
        # The class token, in place of a pooling layer with weights: classifiers publish those untrained.
        has_weights = any(name.startswith("pooler.dense") for name, _ in model.named_modules())
        return hidden[:, 0] if pooled is None or has_weights else pooled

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
        with tempfile.TemporaryDirectory() as folder, _quiet():
            self.model.save_pretrained(folder, state_dict=state, max_shard_size="1000GB")
            return Source(self.config, (Path(folder) / "model.safetensors").read_bytes())


def _timm(config: dict[str, Any], state: dict[str, Tensor] | None, image_size: int) -> Any:
    import timm

    arguments = config.get("model_args", {}) | {"num_classes": 0}
    if config["pretrained_cfg"].get("fixed_input_size"):
        arguments["img_size"] = image_size
    overlay = {"state_dict": state, "custom_load": False}
    return timm.create_model(config["architecture"], state is not None, pretrained_cfg_overlay=overlay, **arguments)


def _transformers(config: dict[str, Any], state: dict[str, Tensor] | None) -> Any:
    import transformers

    with _quiet():
        parsed = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
        if state is None:
            return transformers.AutoModel.from_config(parsed, dtype=torch.float32)
        kind: Any = transformers.MODEL_MAPPING[type(parsed)]
        model, report = kind.from_pretrained(
            None, config=parsed, state_dict=state, dtype=torch.float32, output_loading_info=True
        )
    if missing := [name for name in report["missing_keys"] if "pooler" not in name]:
        raise ValueError(f"it has no weights for {min(missing)}")
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers would draw a bar, and list the classifier's weights that we leave out."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
