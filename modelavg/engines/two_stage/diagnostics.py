"""Whether the instruments are strong, and whether they agree with each other."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from modelavg._typing import Array
from modelavg.engines.covariance import Covariance
from modelavg.engines.normal_approximation import positive_definite
from modelavg.engines.two_stage.estimates import TwoStageFit, robust_meat
from modelavg.engines.two_stage.stages import INSTRUMENTS, TwoStages
from modelavg.exceptions import InferenceWarning, listing, warn

Facts = tuple[tuple[str, str | float], ...]

#: Staiger and Stock's (1997) rule of thumb for the first-stage F.
WEAK = 10


def first_stage_f(stages: TwoStages, covariance: Covariance, column: Array) -> float:
    """The F statistic of the excluded instruments, in the regression of `column` on them all."""
    basis, excluded = stages.instruments, slice(-stages.n_excluded, None)
    coefs = basis.T @ column
    resid = column - basis @ coefs
    if resid @ resid <= 1e-20 * (column @ column):
        return np.inf
    cov = resid @ resid / stages.df_first * np.eye(len(coefs))
    if covariance.robust:
        cov = robust_meat(stages, covariance, basis[None], resid[None])[0]
    return _wald(coefs[excluded], cov[excluded, excluded]) / stages.n_excluded


def conditional_f(stages: TwoStages, covariance: Covariance, which: int) -> float:
    """Sanderson and Windmeijer's F, for what the other endogenous columns leave of this one."""
    columns = stages.data[:, stages.endogenous]
    column, others = columns[:, which], np.delete(columns, which, axis=1)
    slopes = np.linalg.lstsq(stages.excluded.T @ others, stages.excluded.T @ column, rcond=None)[0]
    df = stages.n_excluded - others.shape[1]
    return first_stage_f(stages, covariance, column - others @ slopes) * stages.n_excluded / df


def over_identification(stages: TwoStages, full: TwoStageFit) -> float:
    """Sargan's n·R² in the full model; under a robust covariance, Hansen's two-step J."""
    first_stage = stages.excluded.T @ stages.data[:, stages.endogenous]
    surplus = stages.excluded @ np.linalg.svd(first_stage)[0][:, first_stage.shape[1] :]
    covariance, resid = full.covariance, full.resid
    cov = resid @ resid / stages.structural.effective_nobs * np.eye(surplus.shape[1])
    if covariance.robust:
        plain = replace(covariance, options={**covariance.options, "use_correction": False})
        cov = plain.meat((surplus * resid[:, None])[None], None)[0]
    return _wald(resid @ surplus, cov)


def _wald(values: Array, cov: Array) -> float:
    """NaN if the covariance is singular, as with more instruments than clusters."""
    return (
        float(values @ np.linalg.solve(cov, values)) if positive_definite(cov[None])[0] else np.nan
    )


def diagnose(stages: TwoStages, full: TwoStageFit) -> tuple[Facts, tuple[str, ...]]:
    """Lines for the summary's heading, and notes that explain them or warn."""
    strength, strength_notes = _strength(stages, full.covariance)
    test, test_note = _agreement(stages, full)
    equation = stages.structural.source.equations[INSTRUMENTS]
    note = (
        f"Endogenous: {', '.join(stages.names)}. A model's instruments are its own exogenous terms "
        f"and {', '.join(term.name for term in equation.terms)}. The first-stage F is the full "
        "model's."
    )
    return strength + test, (f"{note} {test_note}", *strength_notes)


def _strength(stages: TwoStages, covariance: Covariance) -> tuple[Facts, tuple[str, ...]]:
    names, columns = stages.names, stages.data[:, stages.endogenous].T
    values = [first_stage_f(stages, covariance, column) for column in columns]
    labels = [f"First-stage F ({name})" if len(names) > 1 else "First-stage F" for name in names]
    facts, notes, kind = tuple(zip(labels, map("{:.2f}".format, values))), [], "first-stage"
    if exact := [name for name, value in zip(names, values) if np.isinf(value)]:
        message = (
            f"The instruments fit {listing(exact)} exactly, so it is treated as exogenous. Check "
            "that no instrument is made from it."
        )
        notes.append(warn(message, InferenceWarning))
    if len(names) > 1:
        values = [conditional_f(stages, covariance, j) for j in range(len(names))]
        kind = "conditional"
        shown = ", ".join(f"{value:.2f} for {name}" for name, value in zip(names, values))
        notes.append(f"Given the other endogenous columns, the conditional F is {shown}.")
    if weak := [f"{value:.2f} for {name!r}" for name, value in zip(names, values) if value < WEAK]:
        message = (
            f"The instruments are weak: the {kind} F is {', '.join(weak)}, below {WEAK}. The "
            "estimates are then biased towards OLS, and the errors and the weights are unreliable."
        )
        notes.append(warn(message, InferenceWarning))
    if np.isnan(values).any():
        message = (
            f"The {covariance.kind} covariance of the first stage is singular, as with more "
            "instruments than clusters, so there is no F to tell whether they are weak."
        )
        notes.append(warn(message, InferenceWarning))
    return facts, tuple(notes)


def _agreement(stages: TwoStages, full: TwoStageFit) -> tuple[Facts, str]:
    from scipy.special import chdtrc

    if not (df := stages.n_excluded - len(stages.names)):
        return (("Over-identification", "none"),), "It is just identified, so there is no test."
    name = "Hansen's J" if full.covariance.robust else "Sargan"
    value = over_identification(stages, full)
    restrictions = "restrictions" if df > 1 else "restriction"
    note = (
        f"{name} tests the {df} over-identifying {restrictions} in the full model; a "
        "small p-value says that the instruments disagree."
    )
    return ((name, f"{value:.3f} (p = {chdtrc(df, value):.3f})"),), note
