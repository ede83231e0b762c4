"""A table's cells as tensors, a block for each kind of column."""
