"""From a table in memory to clean cells: finite numbers and category codes."""

from demur.encoding.schema.columns import MISSING, UNSEEN, CategoryColumn, NumberColumn
from demur.encoding.schema.frames import as_frame
from demur.encoding.schema.table import Cells, Schema

__all__ = ["MISSING", "UNSEEN", "CategoryColumn", "Cells", "NumberColumn", "Schema", "as_frame"]
