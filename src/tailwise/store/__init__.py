"""A trained model and its folder. docs/model-format.md describes the format."""
