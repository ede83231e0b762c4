"""Sizes beyond which demur refuses, quickly, instead of running out of memory."""

MAX_CLASSES = 10_000
MAX_HEADER_BYTES = 64 * 2**20
