"""Survival curves from Cox fits: Breslow's baseline, its error, and the time's distribution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from modelavg._typing import Array
from modelavg.engines.cox.partial_likelihood import PartialLikelihood
from modelavg.engines.parts import survival_of
from modelavg.engines.spells import Spells
from modelavg.numerics.qr import chunks


class Baseline:
    """Breslow's estimate of the cumulative hazard, with Efron's risk sets at ties.

    A table holds its values after each event, in the order of `RiskSets.rows`, and then two more:
    the value before a stratum's first event, and NaN for times past a stratum's follow-up.
    """

    def __init__(self, likelihood: PartialLikelihood, spells: Spells) -> None:
        self._likelihood, self._risk_sets, self.grid = likelihood, likelihood.risk_sets, spells.grid
        #: By stratum. The last is for a stratum that is missing.
        self._follow_up = np.full(spells.strata.max() + 2, -np.inf)
        np.maximum.at(self._follow_up, spells.strata, spells.time)
        self.event_times = spells.time[self._risk_sets.rows]
        self._event_strata = spells.strata[self._risk_sets.rows]

    def events_of(self, strata: Array) -> tuple[Array, Array]:
        """Where each stratum's events start and stop."""
        return (
            np.searchsorted(self._event_strata, strata),
            np.searchsorted(self._event_strata, strata, side="right"),
        )

    def positions(self, strata: Array, times: Array) -> Array:
        """Where a table holds the value at each time."""
        times, n_events = self.grid.snapped(times), len(self.event_times)
        passed = self._risk_sets.events_up_to(strata, times)
        positions = np.where(passed > self.events_of(strata)[0], passed - 1, n_events)
        is_known = times <= self._follow_up[np.minimum(strata, len(self._follow_up) - 1)]
        return np.where(is_known, positions, n_events + 1)

    def _accumulated(self, steps: Array, add: np.ufunc = np.add) -> Array:
        """The table of the sums of `steps`, (..., events), within each stratum."""
        table = np.full((*steps.shape[:-1], steps.shape[-1] + 2), float(add.identity))
        table[..., -1] = np.nan
        _, starts, counts = np.unique(self._event_strata, return_index=True, return_counts=True)
        for count in np.unique(counts):  # there may be many strata, but few sizes of them
            events = starts[counts == count, None] + np.arange(count)
            table[..., events] = add.accumulate(steps[..., events], axis=-1)
        return table

    def _log_steps(self, linear: Array) -> Array:
        likelihood = self._likelihood
        log_totals = self._risk_sets.log_totals(linear, likelihood.weight)
        return np.log(likelihood.event_weight) - log_totals

    def log_table(self, linear: Array) -> Array:
        """The log cumulative hazard of a predictor of 0, given the sample's predictors, (B, n)."""
        return self._accumulated(self._log_steps(linear), np.logaddexp)

    def error_tables(self, linear: Array, columns: Array, counts: Array) -> tuple[Array, Array]:
        """The two parts of the error of `log_table` (Tsiatis 1981).

        They are its variance were the coefficients known, where each event stands for `counts`
        independent ones; and minus its slope in the coefficient of each of `columns`, (B, p, n).
        """
        log_steps = self._log_steps(linear)
        log_table = self._accumulated(log_steps, np.logaddexp)
        means = self._risk_sets.means(linear, self._likelihood.weight, columns)
        largest = log_steps.max(axis=1, keepdims=True)
        with np.errstate(all="ignore"):  # the hazard is 0 before the first event
            log_variance = self._accumulated(2 * log_steps - np.log(counts), np.logaddexp)
            sums = self._accumulated(means * np.exp(log_steps - largest)[:, None])
            slopes = sums / np.exp(log_table - largest)[:, None]
            return np.nan_to_num(np.exp(log_variance - 2 * log_table)), np.nan_to_num(slopes)


@dataclass(frozen=True)
class EventTimes:
    """The `RowDistributions` of the time that K averaged curves give to m rows.

    What is left when a stratum's follow-up ends lies at infinity. No row's whole curve is formed.
    """

    baseline: Baseline
    weights: Array
    #: Each model's `Baseline.log_table`, and its linear predictors, (K, m).
    log_table: Array
    linear: Array
    #: By row, with -1 where the row has a missing value.
    strata: Array
    is_discrete = True

    def _survival(self, positions: Array) -> Array:
        """The averaged curves at `positions` in the table, (g, m)."""
        total = np.zeros(positions.shape)
        for part in chunks(len(self.weights), positions.size):
            curves = survival_of(self.log_table[part][:, positions] + self.linear[part, None])
            total += np.tensordot(self.weights[part], curves, 1)
        return total

    def logpdf(self, x: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.mass(x))

    def mass(self, x: Array) -> Array:
        (start, stop), times = self.baseline.events_of(self.strata), self.baseline.grid.times
        earlier = np.append(-np.inf, times)[np.searchsorted(times, self.baseline.grid.snapped(x))]
        before = self.baseline.positions(self.strata, earlier)
        last = np.where(stop > start, stop - 1, len(self.baseline.event_times))
        before = np.where((x == np.inf) & (self.strata >= 0), last, before)
        return np.maximum(self._survival(before) - self._survival_at(x), 0.0)

    def _survival_at(self, x: Array) -> Array:
        curves = self._survival(self.baseline.positions(self.strata, x))
        return np.where((x == np.inf) & (self.strata >= 0), 0.0, curves)

    def cdf(self, x: Array) -> Array:
        return np.maximum(1 - self._survival_at(x), 0.0)

    def ppf(self, q: Array) -> Array:
        """By bisection over the events of each row's stratum."""
        start, stop = self.baseline.events_of(self.strata)
        low, high = np.broadcast_to(start, q.shape), np.broadcast_to(stop, q.shape)
        while (low < high).any():
            middle = (low + high) // 2
            reached = (low == high) | (1 - self._survival(middle) >= q - 1e-14)
            low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
        times = np.where(low < stop, self.baseline.event_times.take(low, mode="clip"), np.inf)
        return np.where(np.isnan(q) | (self.strata < 0), np.nan, times)

    def rvs(self, size: int, rng: np.random.Generator) -> Array:
        return self.ppf(1 - rng.random((size, len(self.strata))))
