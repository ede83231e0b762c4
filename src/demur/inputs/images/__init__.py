"""Image files and arrays as tensors, and back."""

from demur.inputs.images.folders import read_images
from demur.inputs.images.idx import read_idx
from demur.inputs.images.space import ImageSpace

__all__ = ["ImageSpace", "read_idx", "read_images"]
