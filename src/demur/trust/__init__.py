"""What vouches for a predictor: signals, their fusion, and conformal calibration."""
