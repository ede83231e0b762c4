"""demur's defaults against CatBoost, MAPIE and classic detectors: `python -m benchmarks.tables`."""
