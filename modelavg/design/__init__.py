"""From a frame and a formula to a checked design. The only importer of patsy."""

from modelavg.design.arrays import from_arrays
from modelavg.design.assembly import from_formula, from_formulas
from modelavg.design.coding import Term
from modelavg.design.combinations import parse_combinations, restriction_matrix
from modelavg.design.design import Design, Listing
from modelavg.design.encoder import RawVariables, Rows
from modelavg.design.environment import capture
from modelavg.design.extras import (
    ExtraInputs,
    absorbed_inputs,
    group_codes,
    label_columns,
    label_name,
)
from modelavg.design.frames import as_frame
from modelavg.design.precision import SINGLE, is_single
from modelavg.design.probes import reads_other_rows, warn_of_other_rows
from modelavg.design.spelling import listed_lags, quote
from modelavg.design.timeline import check_time_order, index_places

__all__ = [
    "SINGLE",
    "Design",
    "ExtraInputs",
    "Listing",
    "RawVariables",
    "Rows",
    "Term",
    "absorbed_inputs",
    "as_frame",
    "capture",
    "check_time_order",
    "from_arrays",
    "from_formula",
    "from_formulas",
    "group_codes",
    "index_places",
    "is_single",
    "listed_lags",
    "label_columns",
    "label_name",
    "parse_combinations",
    "quote",
    "restriction_matrix",
    "reads_other_rows",
    "warn_of_other_rows",
]
