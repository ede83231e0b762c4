"""The experiments' data sets: where they are found, and how they are split."""
