"""From the user's tables and images to tensors, and back."""
