"""Table files as people save them: reading without silent misreads, and safe writing."""

from demur.io.tables.options import ReadOptions
from demur.io.tables.table import TableFile, open_table, read_table
from demur.io.tables.writing import keeps_types, table_writer, write_table

__all__ = [
    "ReadOptions",
    "TableFile",
    "keeps_types",
    "open_table",
    "read_table",
    "table_writer",
    "write_table",
]
