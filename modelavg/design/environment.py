"""The caller's variables: finding them, and keeping copies that survive pickling."""

from __future__ import annotations

import builtins
import io
import numbers
import pickle
import types
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from modelavg.design.patsy_internals import refuses_pickling

#: What `look_up` returns for a name that is not defined.
UNDEFINED: Any = object()

_MATHS = ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "sin", "cos", "tan")
_PROVIDED = {
    **vars(builtins),
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **{name: getattr(np, name) for name in _MATHS},
    "np": np,
    "pd": pd,
}


def capture(eval_env: Any = 0, reference: int = 0) -> Any:
    """The namespace `eval_env + reference` frames above the function that calls this."""
    if isinstance(eval_env, patsy.EvalEnvironment):
        return eval_env
    if isinstance(eval_env, dict):
        return patsy.EvalEnvironment([eval_env])
    if isinstance(eval_env, bool) or not isinstance(eval_env, numbers.Integral):
        raise TypeError(
            "eval_env must be a number of frames, a dict or a patsy.EvalEnvironment, "
            f"not {eval_env!r:.60}."
        )
    if eval_env == -1:  # statsmodels' way to ask for none of the caller's variables
        return patsy.EvalEnvironment([])
    try:
        if int(eval_env) >= 0:
            return patsy.EvalEnvironment.capture(eval_env, reference + 1)
    except (ValueError, AttributeError):
        pass
    raise ValueError(f"eval_env={eval_env} is not a frame of the call stack. 0 is the caller's.")


def look_up(name: str, environment: Any, *, called: bool) -> Any:
    """The caller's variable of that name, else what every formula is provided with."""
    value = UNDEFINED if environment is None else environment.namespace.get(name, UNDEFINED)
    # A matrix named C or a logger named log hides no function, and math.log takes no vectors.
    if called and (not callable(value) or getattr(value, "__module__", "") == "math"):
        return _PROVIDED.get(name, value if callable(value) else UNDEFINED)
    return _PROVIDED.get(name, UNDEFINED) if value is UNDEFINED else value


def snapshot(value: Any) -> Any:
    """A copy that later changes do not reach. A local function's variables are copied too."""
    shared = np.ufunc | types.ModuleType | type | str | numbers.Number
    if isinstance(value, shared) or value is patsy.builtins.C or value is patsy.builtins.I:
        return value
    try:
        return pickle.loads(dumps(value))
    except Exception:  # what cannot be copied still serves in this process
        return value


def dumps(value: Any, whole: tuple[type, ...] = ()) -> bytes:
    """Pickle local functions by value, and patsy's transforms and contrasts, which refuse.

    Objects of the classes in `whole` keep all their attributes, whatever they would leave out.
    """
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, obj: Any) -> Any:
            if refuses_pickling(obj) or isinstance(obj, whole):
                return object.__new__, (type(obj),), vars(obj)
            return super().reducer_override(obj)

    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()
