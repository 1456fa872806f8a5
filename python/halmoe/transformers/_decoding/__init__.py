"""Takes Python out of `generate`'s steps, for a model that is packed on a card."""
