"""What all statsmodels results keep in the same places: the sample, the names and the estimates."""

from __future__ import annotations

import inspect
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.frames import as_frame
from modelavg.engines.covariance import cluster_facts
from modelavg.engines.external.record import FittedModel, FittedSample, Regressor
from modelavg.exceptions import listing

INTERCEPTS = ("Intercept", "const", "intercept")
#: A fit has converged if Newton's step would raise its log-likelihood by less than this.
_NEGLIGIBLE_GAIN = 0.01


def unlabelled(results: Any) -> Any:
    """statsmodels' results without their wrapper, which is slow to label arrays."""
    return results._results if type(results).__name__.endswith("ResultsWrapper") else results


def formula_of(model: Any) -> str:
    return str(getattr(model, "formula", None) or "")


def specification(model: Any) -> Any:
    """What patsy or formulaic made of the formula, if there was one."""
    data = getattr(model, "data", None)
    return getattr(data, "model_spec", None) or getattr(data, "design_info", None)


def terms_of(spec: Any, names: list[str]) -> list[str]:
    """The formula's term behind each coefficient, or its own name; "" for the intercept."""
    slices = getattr(spec, "term_name_slices", None) or getattr(spec, "term_slices", {})
    term = {name: str(key) for key, part in slices.items() for name in spec.column_names[part]}
    return ["" if name in INTERCEPTS else term.get(name, name) for name in names]


def column_names(model: Any) -> list[str]:
    """The regressors' names. Some models write over `exog_names`, so that is asked last."""
    if model.exog is None:
        return []
    width, given = model.exog.shape[1], model.data.orig_exog
    names = list(getattr(given, "columns", ()))
    if len(names) != width:
        names = model.data.xnames[getattr(model, "k_inflate", 0) :][:width]
    return list(map(str, names))


@cache
def _arguments(model_class: Any) -> set[str]:
    return set(inspect.signature(model_class.__init__).parameters)


def _takes(model: Any, option: str) -> bool:
    """Whether the model uses this option. statsmodels stores whatever keyword it is given."""
    base = next(cls for cls in type(model).__mro__ if cls.__module__.startswith("statsmodels."))
    if base is not type(model) and base.__module__ == "statsmodels.base.model":
        return True  # the likelihood is the user's
    is_conditional = option == "offset" and base.__name__.startswith("Conditional")
    return is_conditional or option in _arguments(base)


def ignored_options(model: Any) -> list[str]:
    """The offsets and weights that the model was given, and does not use."""
    # Unless they were given, a GLM's or an RLM's `weights` are those of its iterations.
    has_weights = type(model).__name__ == "OLS" or "weights" in getattr(model, "_init_keys", ())
    neutral = {"offset": 0, "exposure": 1, "freq_weights": 1, "var_weights": 1}
    neutral |= {"weights": 1} if has_weights else {}
    return [
        option
        for option, value in neutral.items()
        if getattr(model, option, None) is not None
        and not _takes(model, option)
        and np.any(getattr(model, option) != value)
    ]


def is_at_maximum(results: Any) -> bool:
    """What statsmodels reports. Where it keeps no report, Newton's decrement decides."""
    reported = getattr(results, "mle_retvals", None) or {}
    if "converged" in reported:
        return bool(np.all(reported["converged"]))
    score = results.model.score(np.asarray(results.params))
    return not score @ np.asarray(results.cov_params()) @ score / 2 > _NEGLIGIBLE_GAIN


def covariance_kind(cov_type: str) -> str:
    """Our name for what statsmodels or linearmodels calls a covariance."""
    name = cov_type.lower()
    if name.startswith(("hac", "nw-", "kernel", "driscoll", "autocorr")):
        return "HAC"
    if name in ("unadjusted", "homoskedastic", "conventional"):
        return "nonrobust"
    return "cluster" if name.startswith("cluster") else cov_type


def codes_by_way(labels: Any) -> Array:
    """Codes shaped (ways, rows), from one or two columns of labels."""
    return np.array([pd.factorize(way)[0] for _, way in pd.DataFrame(labels).items()])


def sample_of(model: Any, weights: str) -> FittedSample:
    """`weights` names the attribute that holds the precision weights."""
    count, response = len(model.endog), model.endog_names
    if model.endog.ndim > 1 and model.endog.shape[1] > 1:
        raise ValueError(f"has the responses {listing(response)}. Give it one.")

    def vector(name: str) -> Array:
        values = getattr(model, name, None) if name == "n_trials" or _takes(model, name) else None
        return np.full(count, 1.0 if values is None else np.asarray(values), dtype=float)

    index, frame = model.data.row_labels, None
    if formula_of(model):
        frame = as_frame(model.data.frame)
        dropped = np.asarray(getattr(model.data, "missing_row_idx", ()), dtype=np.intp)
        frame = frame.iloc[np.delete(np.arange(len(frame)), dropped)]
    if hasattr(model, "truncation") and index is not None:
        inside = np.ravel(model.data.endog) > model.truncation
        index, frame = index[inside], None if frame is None else frame[inside]
    # statsmodels has taken the exposure's log.
    roles = [role for role in ("offset", "exposure") if getattr(model, role, None) is not None]
    roles = [role for role in roles if _takes(model, role)]
    return FittedSample(
        str(response[0] if isinstance(response, list) else response),
        np.array(model.endog, dtype=float).reshape(count),
        index,
        vector(weights),
        vector("n_trials"),
        vector("freq_weights"),
        offsets={role: vector(role) for role in roles},
        frame=frame if frame is not None and len(frame) == count else None,
    )


def estimates_of(results: Any, names: list[str], weights: str = "var_weights") -> FittedModel:
    """The fit with these first parameters for coefficients, and no prediction or likelihood."""
    model, width = results.model, len(names)
    sample = sample_of(model, weights)
    params = np.array(unlabelled(results).params, float).ravel("F")
    others = list(map(str, model.data.xnames or ()))[width : len(params)]
    size = width + len(others)
    columns = dict(zip(column_names(model), () if model.exog is None else model.exog.T))
    reported = getattr(results, "mle_retvals", None) or {}
    t_df = getattr(results, "df_resid_inference", None) or getattr(results, "df_resid", np.inf)
    cov_type = covariance_kind(given_type := getattr(results, "cov_type", "nonrobust"))
    groups = results.cov_kwds["groups"] if cov_type == "cluster" else None
    if type(model).__name__ in ("MixedLM", "PHReg") or hasattr(model, "cov_struct"):
        groups = model.groups
    if groups is not None:
        sample = replace(sample, groups=codes_by_way(groups))
    return FittedModel(
        results,
        type(model).__name__,
        formula_of(model),
        names,
        terms_of(specification(model), names),
        params[:size],
        np.array(unlabelled(results).cov_params(), float)[:size, :size],
        sample,
        round(sample.frequency.sum()),
        family_names=tuple(others),
        cov_type=cov_type,
        has_lagged_rows=given_type.lower() in ("hac", "hac-panel", "nw-panel"),
        facts=cluster_facts(results.cov_kwds["groups"]) if cov_type == "cluster" else (),
        converged=bool(np.all(reported.get("converged", getattr(results, "converged", True)))),
        interval_df=float(t_df) if getattr(results, "use_t", False) else np.inf,
        n_params=len(params),
        regressors={name: Regressor(name, columns[name]) for name in names if name in columns},
    )
