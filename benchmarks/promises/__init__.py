"""Coverage and alarms on data in time order, in groups, with rare classes or skewed targets."""
