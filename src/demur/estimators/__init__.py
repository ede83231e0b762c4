"""The scikit-learn estimators, which put the other parts together, and their file."""
