"""The text tower of SigLIP or CLIP, read from the backbone's own folder. No model holds it."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.common.chance import own_draws
from tailwise.common.progress import log
from tailwise.networks.backbones.families import POOLING
from tailwise.networks.backbones.hub import Source
from tailwise.networks.backbones.quiet import quiet

TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
_TABLE, _POSITIONS = "text_model.embeddings.token_embedding.weight", "vision_model.embeddings.position_embedding.weight"
_AT_A_TIME = 16


def is_of_family(source: Source) -> bool:
    """Whether its embeddings are of the kind that a text tower meets."""
    config = source.config
    return config.get("model_type") in ("siglip_vision_model", "clip_vision_model") and config[POOLING] == "pooler"


class Tower(ExitStack):
    """A folder's weights, which are mapped, so that only the rows of the token table that are used are ever read."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        paths = sorted(folder.glob("model*.safetensors"))
        opened: list[Any] = [self.enter_context(safetensors.safe_open(path, "pt")) for path in paths]
        self.folder, self._files = folder, {name: file for file in opened for name in file.keys()}  # noqa: SIM118

    def _weights(self, name: str) -> Tensor:
        return self._files[name].get_tensor(name)

    def belongs_to(self, source: Source) -> bool:
        """Whether it has a text tower, and the same image tower."""
        if not {_TABLE, _POSITIONS} <= self._files.keys():
            return False
        return self._weights(_POSITIONS)[-1].view(torch.uint8).numpy().tobytes() in (source.weights or b"")

    @torch.no_grad()
    def embedded(self, texts: Sequence[str]) -> np.ndarray:
        """For each text, the direction in which the pooled embeddings of the images that it describes lie."""
        import transformers

        about = json.loads((self.folder / "config.json").read_bytes())
        is_clip = about["model_type"] == "clip"
        with quiet():
            config = transformers.CONFIG_MAPPING[about["model_type"]].from_dict(about).text_config
        ids, ends = self._tokens(texts, config.max_position_embeddings)
        used, ids = (ids[:, : ends.max() + 1] if is_clip else ids).unique(return_inverse=True)
        state = {name: self._weights(name) for name in self._files.keys() - {_TABLE} if name.startswith("text_model.")}
        table = self._files[_TABLE].get_slice(_TABLE)
        state[_TABLE], config.vocab_size = torch.cat([table[row : row + 1] for row in used.tolist()]), len(used)
        kind: Any = transformers.CLIPTextModel if is_clip else transformers.SiglipTextModel
        with quiet(), own_draws():
            model = kind.from_pretrained(None, config=config, state_dict=state, dtype=torch.float32).eval()
        # SigLIP reads its last position, padding included, with no mask. CLIP reads the end of the text.
        outputs = (model(input_ids=part) for part in ids.split(_AT_A_TIME))
        if not is_clip:
            return F.normalize(torch.cat([output.pooler_output for output in outputs])).numpy()
        hidden = torch.cat([output.last_hidden_state for output in outputs])[torch.arange(len(ids)), ends]
        of_text, of_images = (self._weights(f"{side}_projection.weight").float() for side in ("text", "visual"))
        return (F.normalize(hidden @ of_text.T) @ of_images).numpy()

    def _tokens(self, texts: Sequence[str], length: int) -> tuple[Tensor, Tensor]:
        """Padded on the right to that `length`, and the position of each one's end token."""
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.folder / TOKENIZER[0]))
        pad = json.loads((self.folder / TOKENIZER[1]).read_bytes()).get("pad_token") or ""
        pad = pad["content"] if isinstance(pad, dict) else pad
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(length=length, pad_id=tokenizer.token_to_id(pad) or 0)
        encoded = [tokenizer.encode(text) for text in texts]
        if long := [text for text, one in zip(texts, encoded, strict=True) if one.overflowing]:
            log.warning(f"The backbone reads {length} tokens of a text, and so only the start of {long[0][:60]!r}...")
        ends = [sum(one.attention_mask) - 1 for one in encoded]
        return torch.tensor([one.ids for one in encoded]), torch.tensor(ends)
