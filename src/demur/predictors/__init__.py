"""What gives predictions."""
