"""Tensors of any shape, from a torch `Dataset`, for the user's own network."""
