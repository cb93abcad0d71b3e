"""Networks that are carried from phase to phase, with exemplars and levels, as the papers' are."""
