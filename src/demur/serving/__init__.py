"""A model behind HTTP. These modules need the `serve` extra."""
