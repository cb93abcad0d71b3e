"""Earlier formats' exports. This needs no PyTorch."""

from collections.abc import Mapping


def upgraded(metadata: Mapping[str, str]) -> dict[str, str]:
    """Format 1 let deep images run to 65,535 and never answered unknown. Format 2 hid probabilities more deeply."""
    lacking = {"format": "1", "depth": '{"pixel_range": "full"}', "has_unknown": "false", "counts": "null"}
    return {**lacking, "hidden": repr(2.0**-80), **metadata}
