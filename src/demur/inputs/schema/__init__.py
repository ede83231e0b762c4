"""From a table in memory to clean cells: finite numbers and category codes."""

from demur.inputs.schema.columns import MISSING, UNSEEN, CategoryColumn, NumberColumn
from demur.inputs.schema.frames import as_frame
from demur.inputs.schema.table import Cells, Schema

__all__ = ["MISSING", "UNSEEN", "CategoryColumn", "Cells", "NumberColumn", "Schema", "as_frame"]
