def demo() -> None:
    """Try demur on the bundled wine table."""
