"""What is predicted: one class for each task."""
