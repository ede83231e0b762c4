"""A parser for each kind of column, which is learnt once and then replayed."""
