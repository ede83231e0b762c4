"""From the user's data to a calibrated model, and the defaults on the way."""
