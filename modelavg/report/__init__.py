"""Tables and plots, from labelled values."""

from modelavg.report.columns import build_table
from modelavg.report.summary import Summary
from modelavg.report.table import Table

__all__ = ["Summary", "Table", "build_table"]
