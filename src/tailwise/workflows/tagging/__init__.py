"""The road of a model whose images may have several labels. It has a head of sigmoids on a fixed encoder."""
