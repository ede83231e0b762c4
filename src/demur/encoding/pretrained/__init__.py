"""Frozen encoders from the hub, and what embeddings of images and of text share."""
