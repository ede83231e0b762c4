"""Scores, their fusion, conformal calibration and reasons. Knows nothing of training."""
