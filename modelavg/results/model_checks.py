"""Checks of the assumptions that all the candidates share, made on the full model.

Each check says for itself whether it suits the models, from their parts and their distribution.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from modelavg._typing import Array
from modelavg.design.timeline import Places
from modelavg.distributions.predictive import PredictiveMixture
from modelavg.engines.covariance import Covariance
from modelavg.engines.design_fitter import DesignFitter
from modelavg.engines.estimates import PredictionRows, Predictions
from modelavg.exceptions import check_between, listing, silenced
from modelavg.report import Summary, Table, build_table
from modelavg.results import naming
from modelavg.results.estimates import AveragedEstimates
from modelavg.results.residuals import pearson, predicts_mean, rows_in_groups

#: A term is flagged if its variance is inflated so many times, for each of its columns.
_HIGH_INFLATION = 5
#: With many rows any ratio differs from 1 significantly. One within this factor is harmless.
_HARMLESS_RATIO = 1.2


class Check(NamedTuple):
    """A row of the table of checks."""

    check: str
    term: str
    figure: float
    statistic: float = np.nan
    df: float = np.nan
    pvalue: float = np.nan
    flagged: bool = False


class Finding(NamedTuple):
    """One kind of check: its rows, what their figure is, and what to do if any is flagged."""

    rows: list[Check]
    meaning: str
    remedy: str


class FullModel:
    """The full model in its sample, given its groups' effects, at its estimates."""

    def __init__(self, average: AveragedEstimates, alpha: float) -> None:
        self.average, self.fitter, self.alpha = average, average.fitter, alpha
        #: That of the fit's errors.
        self.covariance = self.fitter.covariance
        if self.covariance.dispersion != 1:  # which would hide the very excess that it measures
            with silenced():
                self.fitter = self.fitter.with_covariance(replace(self.covariance, dispersion=1.0))
        self.design = self.fitter.design if isinstance(self.fitter, DesignFitter) else None
        #: How many rows each counts for. Sampling weights add up to Kish's effective size.
        self.counts = np.ones(len(self.fitter.endog))
        if self.design and self.design.weight_type == "sampling":
            weight = np.asarray(self.design.sample.weight)
            self.counts = weight * weight.sum() / (weight @ weight)

    @cached_property
    def rows(self) -> PredictionRows:
        return rows_in_groups(self.fitter)

    @cached_property
    def predictions(self) -> Predictions:
        return self.fitter.estimator().predict(self.fitter.full_candidate, self.rows)

    @cached_property
    def resid(self) -> Array | None:
        """Pearson's, if each row has one."""
        if not predicts_mean(self.fitter) or self.fitter.levels is not None:
            return None
        resid = pearson(self.fitter.endog, self.predictions.mean[0], self.predictions.noise[0])
        return resid if np.isfinite(resid).all() and resid.any() else None

    @cached_property
    def exog(self) -> Array | None:
        """The regressors and a constant, if they are known and exogenous."""
        regressors = self.fitter.regressors
        if regressors is None or not regressors.known or self.fitter.has_moment_conditions:
            return None
        return np.column_stack([np.ones(len(self.counts)), regressors.columns()])

    @property
    def has_counts(self) -> bool:
        """Whether the response is counts, or shares of them, with more than two possible values."""
        return self.average.is_discrete and self.resid is not None and not self.fitter.is_at_bounds

    def regress(self, y: Array, exog: Array) -> tuple[float, int]:
        """The residual sum of squares of an auxiliary regression, and its rank."""
        root, spread = np.sqrt(self.counts), exog.std(axis=0)
        exog = np.where(spread > 0, (exog - exog.mean(0)) / np.where(spread > 0, spread, 1), exog)
        params, _, rank, _ = np.linalg.lstsq(exog * root[:, None], y * root, rcond=1e-10)
        return float(self.counts @ (y - exog @ params) ** 2), int(rank)

    def chi2_test(self, check: str, figure: float, statistic: float, df: float) -> Check:
        from scipy.special import chdtrc

        pvalue = chdtrc(df, statistic)
        return Check(check, "", figure, statistic, df, pvalue, pvalue < self.alpha)


def generalised_vif(cov: Array, inside: Array) -> float:
    """det(R₁₁) det(R₂₂) / det(R), for the estimates' correlations R (Fox and Monette 1992)."""
    scale = np.sqrt(cov.diagonal())
    parts = [cov / np.outer(scale, scale)]
    parts += [parts[0][np.ix_(mask, mask)] for mask in (inside, ~inside)]
    whole, first, second = (np.linalg.slogdet(part)[1] for part in parts)
    return float(np.exp(first + second - whole))


def variance_inflation(model: FullModel) -> Iterator[Finding]:
    fitter, every = model.fitter.with_covariance(Covariance()), model.average.rows
    terms = np.array(fitter.coefficient_terms, dtype=object)
    intercepts = ("", *fitter.layout.formula.intercept_names)
    names = [term for term in dict.fromkeys(terms) if term not in intercepts]
    if len(names) < 2 or fitter.regressors is None:
        return
    cov = every @ fitter.estimator().moments(fitter.full_candidate, np.ones(1)).within @ every.T
    aliased = np.isnan(fitter.unidentified(every))
    known = np.isin(terms, names) & np.isfinite(fitter.full_estimates(every).loc[0])
    cov, rows = cov[np.ix_(known, known)], []
    for name in names:
        inside = terms == name
        vif = generalised_vif(cov, inside[known]) if known[inside].all() else np.nan
        vif, width = np.inf if aliased[inside].any() else vif, inside.sum()
        each = vif ** (1 / width)
        rows.append(
            Check("variance inflation", name, each, vif, width, flagged=each > _HIGH_INFLATION)
        )
    yield Finding(
        rows,
        "how many times the other terms multiply the variance of a term's coefficients. For a term "
        f"of df columns it is the df-th root of the statistic, GVIF. It is flagged above "
        f"{_HIGH_INFLATION}",
        "Such terms share their weight, so read their inclusion together, or bar them from meeting "
        "with AllSubsets(exclusive=...). Centre the parts of an interaction or a polynomial.",
    )


def dispersion(model: FullModel) -> Iterator[Finding]:
    if not model.has_counts:
        return
    fitter, varies = model.fitter, model.predictions.noise[0] > 0  # not so at a separated limit
    df = model.counts[varies].sum() * (1 - fitter.n_params(fitter.full_candidate)[0] / varies.sum())
    if not df > 0:
        return
    statistic = float(model.counts @ np.asarray(model.resid) ** 2)
    row = model.chi2_test("dispersion", statistic / df, statistic, df)
    # The groups' effects are fitted too, which makes true counts look underdispersed.
    pvalue = 2 * min(row.pvalue, 1 - row.pvalue) if fitter.random is None else row.pvalue
    remedy = "The counts vary less than the family allows, so the usual errors are too large."
    if row.figure > 1:
        covariance = model.covariance
        remedy = "Look for outliers or a missing term, or use robust errors"
        if fitter.has_fixed_scale and fitter.random is None:
            remedy = "Use InformationCriterion('aicc', dispersion='auto')"
            if fitter.bounds[1] > 1:
                remedy += ", or family='negative-binomial'"
        remedy += "." + _allowed_for(covariance, covariance.robust or covariance.dispersion > 1)
    meaning = "Pearson's chi-squared over its degrees of freedom, which should be near 1"
    if fitter.random is not None:
        meaning += ", or below it, since the groups' effects are fitted too"
    yield Finding([_ratio_flagged(row._replace(pvalue=pvalue), model.alpha)], meaning, remedy)


def zeros(model: FullModel) -> Iterator[Finding]:
    if not model.has_counts:
        return
    fitter, rows, full = model.fitter, model.rows, model.fitter.full_candidate
    distribution = fitter.estimator().predictive(full, np.ones(1), rows, model.predictions)
    if isinstance(distribution, PredictiveMixture):  # the estimates' errors would add zeros
        distribution = replace(distribution, linear_var=np.zeros_like(distribution.linear_var))
    chance = distribution.mass(np.zeros((1, len(rows))))[0]
    observed, expected = model.counts @ (fitter.endog == 0), model.counts @ chance
    if max(observed, expected) < 1:
        return
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = (observed - expected) ** 2 / (model.counts @ (chance * (1 - chance)))
        row = model.chi2_test("zeros", observed / expected, statistic, 1)
    yield Finding(
        [_ratio_flagged(row, model.alpha)],
        f"the number observed, {observed:,.0f}, over the {expected:,.1f} that the model expects",
        "Overdispersion alone makes extra zeros, so allow for that first. If they remain, use "
        "family=ZeroInflated(...)."
        if observed > expected
        else "If a zero cannot be recorded, or has causes of its own, model that.",
    )


def heteroskedasticity(model: FullModel) -> Iterator[Finding]:
    """Koenker's (1981) form of the Breusch–Pagan test."""
    if model.resid is None or model.exog is None or model.average.is_discrete:
        return
    if model.fitter.has_correlated_errors:
        return  # the test takes the rows to be independent
    squares, covariance = model.resid**2, model.covariance
    ssr, rank = model.regress(squares, model.exog)
    tss, _ = model.regress(squares, model.exog[:, :1])
    if rank > 1 and tss > 0:
        rsquared = 1 - ssr / tss
        statistic = model.counts.sum() * rsquared
        yield Finding(
            [model.chi2_test("heteroskedasticity", rsquared, statistic, rank - 1)],
            "the R-squared of the squared Pearson residuals on the regressors (Breusch and Pagan's "
            "test, in Koenker's form)",
            "Use robust errors, as with cov_type='HC3' or 'cluster'."
            + _allowed_for(covariance, covariance.robust),
        )


def serial_correlation(model: FullModel) -> Iterator[Finding]:
    design, resid, covariance = model.design, model.resid, model.covariance
    if resid is None or design is None or design.frequency is not None:
        return
    if model.fitter.has_correlated_errors:
        return
    groups = model.fitter.clusters if isinstance(model.fitter, DesignFitter) else None
    if design.is_timed or isinstance(design.source.index, pd.MultiIndex):
        previous, order = design.neighbours(1)[:, 1], "time"
        if groups is not None:
            previous = np.where(groups[previous] == groups, previous, -1)
    elif model.average.is_discrete and covariance.kind != "HAC":
        return  # nothing says that the rows are in time order, and counts are often sorted
    else:
        entity = pd.Series(0 if groups is None else groups, range(len(resid)))
        places = Places(entity.to_numpy(), entity.groupby(entity).cumcount().to_numpy(float))
        previous, order = places.find(places, 1), "the order of the rows"
    if groups is None:
        row, meaning = _breusch_godfrey(model, resid, previous), "Breusch and Godfrey's test"
    else:
        row, meaning = _wooldridge(model, resid, previous, groups), "Wooldridge's test, in groups"
    if row is not None:
        yield Finding(
            [row],
            f"the residuals' autocorrelation at lag 1, by {order} ({meaning})",
            "If that is the order of time, add lags, or use cov_type='HAC' or 'cluster'."
            + _allowed_for(covariance, covariance.kind in ("HAC", "cluster")),
        )


def _breusch_godfrey(model: FullModel, resid: Array, previous: Array) -> Check | None:
    """n times the share of the residuals that their lag explains, beyond the regressors."""
    if model.exog is None or (previous < 0).all():
        return None
    lagged = np.where(previous < 0, 0.0, resid[previous])
    without, _ = model.regress(resid, model.exog)
    ssr, _ = model.regress(resid, np.column_stack([model.exog, lagged]))
    correlation = (model.counts * resid) @ lagged / (model.counts @ resid**2)
    return model.chi2_test(
        "serial correlation", correlation, model.counts.sum() * (1 - ssr / without), 1
    )


def _wooldridge(model: FullModel, resid: Array, previous: Array, groups: Array) -> Check | None:
    """Differences are free of the groups' effects. If the errors are AR(1), the slope of a
    difference on the one before is (ρ − 1)/2 (Wooldridge 2002, 10.6.3)."""
    from scipy.special import fdtrc

    change = np.where(previous < 0, np.nan, resid - resid[previous])
    usable = np.flatnonzero((previous >= 0) & ~np.isnan(change[previous]))
    if model.average.is_discrete or (count := len(np.unique(groups[usable]))) < 3:
        return None
    now, before, weight = change[usable], change[previous[usable]], model.counts[usable]
    slope = (weight * before) @ now / (weight @ before**2)
    scores = np.bincount(groups[usable], weight * before * (now - slope * before))
    variance = count / (count - 1) * (scores @ scores) / (weight @ before**2) ** 2
    pvalue = fdtrc(1, count - 1, statistic := (slope + 0.5) ** 2 / variance)
    # Errors that trend, or any near the bounds, can give a slope that no AR(1) has.
    correlation = np.clip(2 * slope + 1, -1, 1)
    return Check("serial correlation", "", correlation, statistic, 1, pvalue, pvalue < model.alpha)


def proportional_hazards(model: FullModel) -> Iterator[Finding]:
    if (part := model.fitter.proportional_hazards) is None:
        return
    tests = part.test()[["chi2", "df", "pvalue"]].itertuples(name=None)
    yield Finding(
        [
            Check("proportional hazards", term, chi2, chi2, df, pvalue, pvalue < model.alpha)
            for term, chi2, df, pvalue in tests
        ],
        "Grambsch and Therneau's chi-squared for an effect that changes with time, as in R's "
        "cox.zph",
        "Stratify by such a term with Cox(strata=...), or split the follow-up into spells and let "
        "its effect differ between them.",
    )


def _ratio_flagged(row: Check, alpha: float) -> Check:
    is_harmless = 1 / _HARMLESS_RATIO <= row.figure <= _HARMLESS_RATIO
    return row._replace(flagged=row.pvalue < alpha and not is_harmless)


def _allowed_for(covariance: Covariance, allowed: bool) -> str:
    kind = covariance.kind if covariance.robust else "scaled by the dispersion"
    return f" This fit's errors ({kind}) allow for it already." if allowed else ""


CHECKS = (
    variance_inflation,
    dispersion,
    zeros,
    heteroskedasticity,
    serial_correlation,
    proportional_hazards,
)


class ModelChecks(Summary):
    """The checks that suit a fit, from `ModelAverageResults.check`. It prints and exports like a
    summary."""

    def __init__(self, average: AveragedEstimates, alpha: float, digits: int, labels: Any) -> None:
        check_between("alpha", alpha, 0, 1)
        fitter, known = average.fitter, naming.checked_labels(labels, average)
        if not fitter.has_full:
            raise ValueError(
                "The checks are made on the model with every term, and there is no such fit. Use "
                "fewer terms, or look at plot_diagnostics()."
            )
        model = FullModel(average, alpha)
        findings = [finding for check in CHECKS for finding in check(model)]
        rows = [row for finding in findings for row in finding.rows]
        self._table = pd.DataFrame(rows, columns=list(Check._fields)).set_index(["check", "term"])
        facts: list[tuple[str, Any]] = [
            ("Dep. Variable", known.get(fitter.response, fitter.response)),
            ("Model", fitter.title),
            ("No. Observations", fitter.nobs),
            ("Flagged", f"{sum(row.flagged for row in rows)} of {len(rows)}"),
        ]
        notes = [
            "The checks are made on the full model, which holds every term, not on the average. "
            f"A test is flagged at p < {alpha:g}; one of a ratio, only if that is also off by a "
            f"factor of {_HARMLESS_RATIO}."
            if rows
            else "No check suits these models. Look at plot_diagnostics().",
            *(_note(finding, known) for finding in findings),
        ]
        body = [_printed(rows, known)] if rows else []
        super().__init__("Checks of the Full Model", facts, body, notes, digits)

    @property
    def table(self) -> pd.DataFrame:
        """By check and term: the `figure`, its `statistic`, `df` and `pvalue`, and `flagged`."""
        return self._table.copy()


def _printed(rows: list[Check], labels: naming.Labels) -> Table:
    cells = [
        {
            "figure": row.figure,
            "statistic": row.statistic,
            "df": row.df if np.isnan(row.df) else round(row.df),
            "pvalue": None if np.isnan(row.pvalue) else row.pvalue,
            "verdict": "flagged" if row.flagged else "" if np.isnan(row.figure) else "ok",
        }
        for row in rows
    ]
    names = [": ".join(filter(None, (row.check, labels.get(row.term, row.term)))) for row in rows]
    return build_table(pd.DataFrame(cells, names, dtype=object), shares=["figure", "statistic"])


def _note(finding: Finding, labels: naming.Labels) -> str:
    flagged = [labels.get(row.term, row.term) for row in finding.rows if row.flagged]
    verdict = "Nothing needs doing."
    if flagged:
        verdict = (f"Flagged: {listing(flagged)}. " if any(flagged) else "") + finding.remedy
    return f"{finding.rows[0].check.capitalize()}: the figure is {finding.meaning}. {verdict}"
