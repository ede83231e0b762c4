"""demur's defaults on tables that others chose: `python -m benchmarks.business`."""
