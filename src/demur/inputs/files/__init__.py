"""Table files as people save them: reading without silent misreads, and safe writing."""

from demur.inputs.files.options import ReadOptions
from demur.inputs.files.table import TableFile, open_table, read_table
from demur.inputs.files.writing import keeps_types, table_writer, write_table

__all__ = [
    "ReadOptions",
    "TableFile",
    "keeps_types",
    "open_table",
    "read_table",
    "table_writer",
    "write_table",
]
