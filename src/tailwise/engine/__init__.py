"""The one training loop. It alone owns the device, precision, random state, progress and checkpoints."""
