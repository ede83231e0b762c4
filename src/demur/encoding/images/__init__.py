"""Images as tensors: their pixels, or a pretrained encoder's embeddings."""
