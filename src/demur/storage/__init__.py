"""What a model file holds, and how older files become today's."""
