"""How far a model can be trusted: answers for images that it has not learnt, and what is read from them."""
