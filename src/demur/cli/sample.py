def sample() -> None:
    """Write inputs that a model finds ordinary."""
