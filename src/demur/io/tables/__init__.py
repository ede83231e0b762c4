"""Table files as people save them: from bytes to cells, and safe writing."""
