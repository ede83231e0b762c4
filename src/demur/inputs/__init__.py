"""From files to tables or images to tensors, and back. Knows nothing of networks."""
