"""The one reader and writer of datasets, experiments and label sheets."""

from .read import read_table
from .table import Table, as_text, column_key
from .write import write_atomically, write_csv

__all__ = ["Table", "as_text", "column_key", "read_table", "write_atomically", "write_csv"]
