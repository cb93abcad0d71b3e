"""The families of transformers that are supported, and how each pools its outputs into one embedding.

A family is listed only if `tests/test_families.py` compares its embedding with the library's own.
"""

from typing import Any

from torch import Tensor

from tailwise.common.errors import TailwiseError

POOLING = "tailwise_pooling"  # the key that a model's copy of the configuration keeps it under
FAMILIES = {
    **dict.fromkeys(
        (
            *("beit", "bit", "clip_vision_model", "convnext", "convnextv2", "data2vec-vision", "dinov2"),
            *("dinov2_with_registers", "dinov3_convnext", "dinov3_vit", "efficientnet", "focalnet", "hiera", "levit"),
            *("mobilenet_v1", "mobilenet_v2", "mobilevit", "mobilevitv2", "regnet", "resnet", "siglip_vision_model"),
            *("swin", "swinv2"),
        ),
        "pooler",
    ),
    # Their pooling layer has weights, which checkpoints leave out or publish untrained.
    **dict.fromkeys(("deit", "pvt", "vit", "vit_mae", "vit_msn"), "class-token"),
    **dict.fromkeys(("ijepa", "poolformer", "pvt_v2", "segformer"), "mean"),
}
_AS_CLASSIFIERS = {"CLIPForImageClassification": "patch-mean", "SiglipForImageClassification": "mean"}


def for_embedding(config: dict[str, Any], name: str) -> dict[str, Any]:
    """A published configuration, reduced to its image tower and told how to pool."""
    family, (architecture, *_) = config["model_type"], config.get("architectures") or [""]
    if family in ("clip", "siglip"):
        family = f"{family}_vision_model"
        config = config.get("vision_config", {}) | (config.get("vision_config_dict") or {}) | {"model_type": family}
    if family not in FAMILIES:
        raise TailwiseError(
            f"{name} is of the family {family!r}, whose embeddings tailwise has not checked. Use a backbone from timm, "
            f"or of one of these families: {', '.join(sorted(FAMILIES))}."
        )
    pooling = _AS_CLASSIFIERS.get(architecture, FAMILIES[family])
    changes: dict[str, Any] = {POOLING: pooling}
    if family == "vit_mae":
        changes["mask_ratio"] = 0.0
    if family == "siglip_vision_model" and pooling != "pooler":
        changes["vision_use_head"] = False
    return config | changes


def pooled(model: Any, output: Any, pooling: str) -> Tensor:
    hidden = output.last_hidden_state
    if pooling == "by-output":  # the pooler, if there is one without weights
        has_weights = hidden.ndim == 3 and hasattr(getattr(model, "pooler", None), "dense")
        pooling = "class-token" if output.get("pooler_output") is None or has_weights else "pooler"
    if pooling == "pooler":
        return output.pooler_output.flatten(1)
    if hidden.ndim == 4:
        return hidden.mean((2, 3))
    if pooling == "class-token":
        return hidden[:, 0]
    return (hidden[:, 1:] if pooling == "patch-mean" else hidden).mean(1)
