"""The recipe `auto`, which makes its trials and returns a plan."""
