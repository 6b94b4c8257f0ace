"""From a frame and a formula to a checked design. The only importer of patsy."""

from modelavg.design.absorb import absorbed_inputs, label_columns, label_name
from modelavg.design.arrays import from_arrays
from modelavg.design.combinations import parse_combinations
from modelavg.design.constructors import from_formula, from_formulas
from modelavg.design.design import Design, Listing, Rows, Term
from modelavg.design.environment import capture
from modelavg.design.extras import ExtraInputs, group_codes
from modelavg.design.frames import as_frame
from modelavg.design.precision import SINGLE, is_single
from modelavg.design.row_dependence import reads_other_rows, warn_of_other_rows
from modelavg.design.spelling import listed_lags, quote
from modelavg.design.timeline import index_places
from modelavg.design.variables import RawVariables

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
    "reads_other_rows",
    "warn_of_other_rows",
]
