"""The data set of a fit, where it comes from, and how it is split."""
