"""A tiny backbone with a text tower that has learnt the names of the colours."""

import numpy as np
import torch
import torch.nn.functional as F

from tests.helpers import COLOURS, colours

WORDS = [*COLOURS, "crimson", "thing", "sku", "a", "photo", "of", *map(str, range(6))]
MEANINGS = {**{name: name for name in COLOURS}, "crimson": "red"}


def write(folder, family="siglip"):
    import tokenizers
    import transformers

    numbers = {word: number for number, word in enumerate(["<pad>", "<eos>", "<unk>", *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>")
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"vocab_size": len(numbers), "max_position_embeddings": 8, "eos_token_id": 1, "bos_token_id": None}
    towers = {"text_config": text | {"pad_token_id": 0}, "vision_config": sizes | {"image_size": 8, "patch_size": 4}}
    torch.manual_seed(0)
    if family == "clip":
        model = transformers.CLIPModel(transformers.CLIPConfig(**towers, projection_dim=32))
        processor = transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8)
    else:
        model = transformers.SiglipModel(transformers.SiglipConfig(**towers))
        processor = transformers.SiglipImageProcessor(size={"height": 8, "width": 8})
        _teach(model, tokenizer, processor)
    for part in (model, tokenizer, processor):
        part.save_pretrained(folder)
    return folder


def tokens(tokenizer, texts):
    return tokenizer(texts, padding="max_length", max_length=8, return_tensors="pt").input_ids


def _teach(model, tokenizer, processor):
    """As in a real one, all texts share a direction that no image has, and a word without meaning has little else."""
    pixels = processor(list(colours(dict.fromkeys(COLOURS, 8), seed=9)[0]), return_tensors="pt").pixel_values
    with torch.no_grad():
        means = F.normalize(model.vision_model(pixels).pooler_output).view(len(COLOURS), 8, -1).mean(1)
    others = torch.linalg.svd(means).Vh[len(COLOURS) :]
    looks = dict(zip(COLOURS, F.normalize(means - means.mean(0)), strict=True))
    own = [looks[MEANINGS[word]] if word in MEANINGS else others[1 + n] for n, word in enumerate(WORDS)]
    wanted, ids = F.normalize(others[0] + 0.15 * torch.stack(own)), tokens(tokenizer, WORDS)
    optimiser = torch.optim.Adam(model.text_model.parameters())
    for rate in np.linspace(0.01, 0, 200):
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        (F.normalize(model.text_model(input_ids=ids).pooler_output) - wanted).square().sum().backward()
        optimiser.step()
