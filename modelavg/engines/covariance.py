"""Robust covariances, with statsmodels' options and small-sample factors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from modelavg._typing import Array
from modelavg.exceptions import InferenceWarning, check_choice, check_count, listing, warn
from modelavg.numerics.groups import crossed, distinct_copies
from modelavg.numerics.qr import FULL_LEVERAGE

_OPTIONS: dict[str, tuple[str, ...]] = {
    "nonrobust": (),
    **dict.fromkeys(("HC0", "HC1", "HC2", "HC3"), ("use_t",)),
    "cluster": ("groups", "use_correction", "df_correction", "use_t"),
    "HAC": ("maxlags", "kernel", "weights_func", "use_correction", "use_t"),
}
_INDEFINITE = (
    "A model's robust covariance is not positive semidefinite, as can happen with two-way clusters "
    "or the uniform kernel. One-way clusters and the Bartlett kernel avoid that. "
)


@dataclass(frozen=True)
class Covariance:
    kind: str = "nonrobust"
    #: Checked `cov_kwds`, with `groups` as codes shaped (ways, rows).
    options: dict[str, Any] = field(default_factory=dict)
    #: A quasi-likelihood's factor on an outcome's variance, and on any covariance but a sandwich.
    dispersion: float = 1.0
    #: The degrees of freedom that absorbed effects add to the columns in a small-sample factor.
    absorbed: int = 0
    #: Whether fixed effects, absorbed or kept as many dummies, shrink the residuals.
    has_effects: bool = False
    #: The degrees of freedom of the clusters, once a fitter has counted its cluster-level columns.
    cluster_df: float | None = None

    @property
    def robust(self) -> bool:
        return self.kind != "nonrobust"

    @property
    def groups(self) -> Array | None:
        return self.options.get("groups")

    @property
    def n_clusters(self) -> int:
        """The fewer of two ways; 0 without clusters."""
        return 0 if self.groups is None else int(self.groups.max(axis=1).min()) + 1

    @property
    def use_t(self) -> bool:
        return bool(self.options.get("use_t", self.groups is not None))

    @property
    def facts(self) -> tuple[tuple[str, str], ...]:
        return () if self.groups is None else cluster_facts(self.groups.T)

    def resampled(self, origin: Array | None) -> Covariance:
        """The same kind on a resample, whose rows are copies of the rows at `origin`."""
        if self.groups is None or origin is None:
            return self
        ways = [distinct_copies(way[origin], origin) for way in self.groups]
        return replace(self, options={**self.options, "groups": np.array(ways)})

    def df(self, residual: Array) -> Array:
        """Degrees of freedom of one model's interval.

        With clusters they count those, by default as in `between_df`. Other robust
        intervals are normal. `use_t` and `df_correction`, if given, are as in statsmodels.
        """
        if not self.robust:
            return residual
        if not self.use_t:
            return np.full(len(residual), np.inf)
        if self.groups is not None and self.options.get("df_correction") is not False:
            counted = None if "use_t" in self.options else self.cluster_df
            return np.full(len(residual), counted or self.n_clusters - 1, dtype=float)
        return residual

    def arguments(self) -> dict[str, Any]:
        """The same choice as keywords of a statsmodels `fit`."""
        if not self.robust:
            return {}
        options = dict(self.options)
        if self.groups is not None:
            options["groups"] = self.groups.T.squeeze()
        options.pop("use_t", None)
        return {"cov_type": self.kind, "cov_kwds": options, "use_t": self.use_t}

    def meat(self, scores: Array, leverage: Array | None) -> Array:
        """The covariance of the sum of `scores`, which are shaped (models, rows, columns).

        Without `leverage`, as for a GLM, HC1 to HC3 are HC0, as they are in statsmodels. But
        with fixed effects, which may be half as many as the rows, they are HC1.
        """
        rows, columns = scores.shape[1], scores.shape[2] + self.absorbed
        if self.groups is not None:
            correct = self.options.get("use_correction", True)
            factor = (rows - 1) / (rows - columns) if correct else 1.0
            return factor * _clustered(scores, self.groups, correct)
        if self.kind == "HAC":
            factor = rows / (rows - columns) if self.options.get("use_correction") else 1.0
            return factor * _newey_west(scores, self._lag_weights()[:rows])
        if self.kind == "HC0" or (leverage is None and not self.has_effects):
            return _outer(scores)
        if self.kind == "HC1" or leverage is None:
            return rows / (rows - columns) * _outer(scores)
        # A row that is fitted exactly has no residual to scale up.
        slack = np.where(leverage < 1 - FULL_LEVERAGE, 1 - leverage, np.inf)
        return _outer(scores / (slack if self.kind == "HC3" else np.sqrt(slack))[..., None])

    def _lag_weights(self) -> Array:
        lags = self.options["maxlags"]
        kernel = self.options.get("kernel", self.options.get("weights_func", "bartlett"))
        if callable(kernel):
            return np.asarray(kernel(lags), dtype=float)
        return 1 - np.arange(lags + 1) / (lags + 1) if kernel == "bartlett" else np.ones(lags + 1)


def cluster_facts(groups: Any) -> tuple[tuple[str, str], ...]:
    """For a table's heading: how many labels there are in one or two columns of them."""
    return (("No. Clusters", " and ".join(str(len(set(way))) for way in _ways(groups))),)


def between_df(groups: Array, exog: Array) -> float:
    """The degrees of freedom of G clusters, when q columns, with the intercept, vary only between.

    A treatment by site is estimated as if each site were one row, and needs t(G − q) with the
    variance times G/(G − q). The usual errors have G/(G − 1), so the rest goes into the degrees
    of freedom. With q = 1 they are G − 1.
    """
    dfs = []
    for way in groups:
        first = np.unique(way, return_index=True)[1]
        between = exog[first][:, (exog == exog[first[way]]).all(axis=0)]
        between = between[:, np.ptp(between, axis=0) > 0]
        between = (between - between.mean(axis=0)) / np.ptp(between, axis=0)
        df = len(first) - 1.0
        # Columns that tell all the clusters apart are their fixed effects, and cost nothing.
        if between.size and (spare := df - np.linalg.matrix_rank(between, tol=1e-8)):
            df = widening_df(spare, df / spare)
        dfs.append(df)
    return min(dfs)


def widening_df(df: float, factor: float) -> float:
    """Degrees of freedom whose 95% interval is that of `df` with the variance times `factor`."""
    from scipy.special import stdtridf, stdtrit

    return float(stdtridf(0.975, stdtrit(df, 0.975) * np.sqrt(factor)))


def sandwich(bread: Array, meat: Array) -> Array:
    """bread·meat·bread'."""
    return without_negative_variances(bread @ meat @ bread.transpose(0, 2, 1))


def without_negative_variances(cov: Array) -> Array:
    """Two-way clusters and the uniform kernel can give a negative variance. Such a matrix has its
    negative eigenvalues set to zero."""
    variances = cov.diagonal(axis1=1, axis2=2)
    broken = (variances < 0).any(axis=1)
    if broken.any():
        if (variances < -1e-9 * variances.max(axis=1, keepdims=True)).any():
            warn(_INDEFINITE + "Its negative eigenvalues were set to 0.", InferenceWarning)
        values, vectors = np.linalg.eigh(cov[broken])
        cov[broken] = (vectors * np.maximum(values, 0)[:, None]) @ vectors.transpose(0, 2, 1)
    return cov


def covariance_root(cov: Array) -> Array:
    """An L with LL' = `cov`, whose negative eigenvalues are set to zero."""
    values, vectors = np.linalg.eigh(cov)
    if values.min(initial=0) < -1e-9 * values.max(initial=0):
        warn(_INDEFINITE + "Its negative eigenvalues were set to 0.", InferenceWarning)
    return vectors * np.sqrt(np.maximum(values, 0.0))


def not_negative(variances: Array, bound: Array) -> Array:
    """Variances of linear functions, with a warning if rounding cannot explain a negative one."""
    if (variances < -1e-9 * bound).any():
        warn(_INDEFINITE + "A negative variance was taken as 0.", InferenceWarning)
    return np.maximum(variances, 0.0)


def _outer(scores: Array) -> Array:
    return scores.transpose(0, 2, 1) @ scores


def _newey_west(scores: Array, weights: Array) -> Array:
    meat = weights[0] * _outer(scores)
    for lag, weight in enumerate(weights[1:], 1):
        cross = scores[:, lag:].transpose(0, 2, 1) @ scores[:, :-lag]
        meat += weight * (cross + cross.transpose(0, 2, 1))
    return meat


def _clustered(scores: Array, groups: Array, correct: bool) -> Array:
    if len(groups) == 2:  # Cameron, Gelbach and Miller (2011)
        cells = crossed(*groups)
        first, second, both = (_clustered(scores, g[None], correct) for g in (*groups, cells))
        return first + second - both
    order = np.argsort(groups[0], kind="stable")
    starts = np.flatnonzero(np.diff(groups[0][order], prepend=-1))
    factor = len(starts) / (len(starts) - 1) if correct else 1.0
    return factor * _outer(np.add.reduceat(scores[:, order], starts, axis=1))


def read_covariance(cov_type: Any, cov_kwds: Any, codes: Callable[[Any, str], Array]) -> Covariance:
    """Check `cov_type` and `cov_kwds`; `codes` turns labels or a column's name into clusters."""
    kind = {name.lower(): name for name in _OPTIONS}.get(str(cov_type).lower(), cov_type)
    check_choice("cov_type", kind, _OPTIONS)
    if cov_kwds is not None and not isinstance(cov_kwds, Mapping):
        raise TypeError(f"cov_kwds must be a dict, not {cov_kwds!r}.")
    options = dict(cov_kwds or {})
    if unknown := [name for name in options if name not in _OPTIONS[kind]]:
        raise ValueError(
            f"cov_type={kind!r} does not take {listing(unknown)} in cov_kwds. It takes "
            f"{listing(_OPTIONS[kind]) or 'nothing'}; 'groups' goes with cov_type='cluster'."
        )
    needed = {"cluster": "groups", "HAC": "maxlags"}.get(kind)
    if needed and options.get(needed) is None:
        raise ValueError(f"cov_type={kind!r} needs cov_kwds={{{needed!r}: ...}}.")
    for flag in ("use_correction", "df_correction", "use_t"):
        if options.get(flag) not in (None, True, False):
            raise TypeError(f"cov_kwds[{flag!r}] must be True or False, not {options[flag]!r}.")
    if kind == "HAC":
        check_count("cov_kwds['maxlags']", options["maxlags"], 0)
        for name in ("kernel", "weights_func"):
            if name in options and not callable(options[name]):
                check_choice(name, options[name], ("bartlett", "uniform"), also="a function")
    if kind == "cluster":
        ways = [codes(way, "cov_kwds['groups']") for way in _ways(options["groups"])]
        if len(ways) > 2 or min(way.max() for way in ways) < 1:
            raise ValueError(
                "cov_kwds['groups'] must be one or two columns, each with at least two clusters."
            )
        options["groups"] = np.array(ways, dtype=int)
    return Covariance(kind, options)


def _ways(groups: Any) -> list[Any]:
    if getattr(groups, "ndim", 1) == 2:
        columns = getattr(groups, "iloc", groups)
        return [columns[:, way] for way in range(groups.shape[1])]
    return list(groups) if isinstance(groups, list | tuple) and len(groups) <= 2 else [groups]
