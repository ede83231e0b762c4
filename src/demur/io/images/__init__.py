"""Folders and files of images, and their labels."""

from demur.io.images.folders import read_images
from demur.io.images.idx import read_idx

__all__ = ["read_idx", "read_images"]
