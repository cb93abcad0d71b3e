"""A phase of training, as named steps. `phase.py` lists them in order."""
