"""How often the 95% interval for a treatment's effect covers it, and what `treatment=` costs.

    python benchmarks/treatment.py [--draws 1000] [--designs 'strong;logit'] [--method mallows]
    python benchmarks/treatment.py --cost

The designs are set out in docs/treatment.md. Exits with an error if a design covers less than its
floor by more than two simulation errors.
"""

from __future__ import annotations

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import modelavg as ma

EFFECT = 0.5


def padded(values: Any, count: int) -> np.ndarray:
    return np.pad(np.asarray(values, dtype=float), (0, count - len(values)))


def controls(rng: np.random.Generator, rows: int, count: int, rho: float = 0.0) -> np.ndarray:
    """Standard normal columns, of which those j apart have the correlation rho^j."""
    steps = abs(np.subtract.outer(np.arange(count), np.arange(count)))
    return rng.normal(size=(rows, count)) @ np.linalg.cholesky(rho**steps).T


@dataclass(frozen=True)
class Design:
    """d = x'`in_treatment` + v and y = 0.5 d + x'`in_outcome` + e, with normal v and e."""

    rows: int
    count: int
    in_treatment: Any
    in_outcome: Any
    rho: float = 0.0
    #: Turns the two indices into the data.
    kind: Callable[..., dict[str, Any]] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)
    #: The least coverage; 0 for a design that is there to show a limit.
    floor: float = 0.92
    #: The share of the draws that it gets, if a draw is slow.
    share: float = 1.0

    def draw(self, seed: Any) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        x = controls(rng, self.rows, self.count, self.rho)
        if self.kind is panel:  # the controls persist within a firm too
            x = persistent(rng, x)
        indices = (
            x @ padded(slopes, self.count) for slopes in (self.in_treatment, self.in_outcome)
        )
        columns = (self.kind or linear)(rng, *indices)
        return pd.DataFrame(x).add_prefix("x").assign(**columns)

    def model(self, data: pd.DataFrame, adjusted: bool = True) -> ma.ModelAverage:
        formula = "y ~ d + " + " + ".join(f"x{j}" for j in range(self.count))
        role = {"treatment": "d"} if adjusted else {"keep": "d", "treatment": []}
        return ma.ModelAverage.from_formula(formula, data, **role, **self.options)


def linear(rng: np.random.Generator, to_d: np.ndarray, to_y: np.ndarray) -> dict[str, Any]:
    d = to_d + rng.normal(size=len(to_d))
    return {"d": d, "y": EFFECT * d + to_y + rng.normal(size=len(d))}


def unequal(rng: np.random.Generator, to_d: np.ndarray, to_y: np.ndarray) -> dict[str, Any]:
    v, e = rng.normal(size=(2, len(to_d)))
    return {"d": to_d + v, "y": EFFECT * (to_d + v) + to_y + e * np.sqrt((1 + v**2) / 2)}


def binary(rng: np.random.Generator, to_d: np.ndarray, to_y: np.ndarray) -> dict[str, Any]:
    d = 1.0 * (to_d + rng.normal(size=len(to_d)) > 0)
    return {"d": d, "y": EFFECT * d + to_y + rng.normal(size=len(d))}


def three_levels(rng: np.random.Generator, to_d: np.ndarray, to_y: np.ndarray) -> dict[str, Any]:
    dose = np.digitize(to_d + rng.normal(size=len(to_d)), [-1, 1])
    y = EFFECT * dose + to_y + rng.normal(size=len(dose))
    return {"d": pd.Categorical.from_codes(dose, ["none", "low", "high"]), "y": y}


def logit(rng: np.random.Generator, to_d: np.ndarray, to_y: np.ndarray) -> dict[str, Any]:
    d = to_d + rng.normal(size=len(to_d))
    return {"d": d, "y": 1.0 * (rng.random(len(d)) < expit(EFFECT * d + to_y))}


def persistent(rng: np.random.Generator, shocks: np.ndarray) -> np.ndarray:
    """A random walk over each firm's 8 years, about a level of its own."""
    by_firm = shocks.reshape(-1, 8, *shocks.shape[1:])
    return (by_firm.cumsum(axis=1) / 1.2 + rng.normal(size=by_firm[:, :1].shape)).reshape(
        shocks.shape
    )


def panel(rng: np.random.Generator, to_d: np.ndarray, to_y: np.ndarray) -> dict[str, Any]:
    v, e = persistent(rng, rng.normal(size=(len(to_d), 2))).T
    firm, year = np.divmod(np.arange(len(v)), 8)
    return {"d": to_d + v, "y": EFFECT * (to_d + v) + to_y + e, "firm": firm, "year": year}


def instrumented(rng: np.random.Generator, to_z: np.ndarray, to_y: np.ndarray) -> dict[str, Any]:
    z, u, e = rng.normal(size=(3, len(to_z))) + np.outer([1, 0, 0], to_z)
    d = 0.5 * z + u
    return {"z": z, "d": d, "y": EFFECT * d + to_y + 0.6 * u + 0.8 * e}


STRONG = [1, 1, 1], [0.15, 0.15, 0.15, 0.5, 0.5]
DECAY = 1 / np.arange(1, 151)
IV = {"family": ma.IV("d", "z")}
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
DESIGNS = {
    "strong confounding": Design(200, 10, *STRONG),
    "decaying": Design(200, 10, DECAY[:10], 0.3 * DECAY[:10], rho=0.5),
    "40 rows": Design(40, 10, [1, 1, 1], [0.3, 0.3, 0.3, 0.5, 0.5]),
    "weak in both": Design(200, 10, [0.14] * 4, [0.14] * 4),
    "no confounding": Design(200, 10, [], [0.5, 0.5]),
    "predictors of d alone": Design(200, 10, [1] * 5, [0] * 5 + [0.5]),
    "unequal variances": Design(200, 10, *STRONG, kind=unequal, fit={"cov_type": "HC3"}),
    "binary treatment": Design(200, 10, *STRONG, kind=binary),
    "logit": Design(400, 8, [1, 1, 1], [0.2, 0.2, 0.2, 0.5], 0, logit, {"family": "logit"}),
    "clustered panel": Design(400, 8, *STRONG, 0, panel, {"absorb": ["firm", "year"]}, CLUSTERED),
    "instrument": Design(500, 8, [1, 1], [0.1, 0.1, 0.5], 0, instrumented, IV),
    "150 on 100 rows": Design(100, 150, *STRONG, floor=0.9, share=0.3),
    "150 on 100, decaying": Design(100, 150, DECAY**2, DECAY**2, rho=0.5, floor=0.9, share=0.1),
    "60 on 100 rows": Design(100, 60, *STRONG, floor=0.9, share=0.2),
    "10 weak": Design(200, 10, [0.1] * 10, [0.1] * 10),
    "20 weak": Design(200, 20, [0.1] * 20, [0.1] * 20, share=0.5),
    "collinear, all weak": Design(200, 10, [0.1] * 10, [0.1] * 10, rho=0.9),
    "60 weak on 100": Design(100, 60, [0.15] * 60, [0.15] * 60, floor=0.9, share=0.1),
    "150 on 100, not sparse": Design(100, 150, [0.2] * 20, [0.2] * 20, floor=0, share=0.05),
}


def study(name: str, draws: int, method: Any) -> dict[str, float]:
    """Coverage, bias and length; and beside them the full model's, and the mixture under keep=."""
    design, rows = DESIGNS[name], []
    for seed in range(draws):
        data = design.draw([seed, *name.encode()])
        results = design.model(data).fit(method, **design.fit, progress=False)
        table = results.treatment_effect().loc["d"].reindex(["average", "full model"])
        kept = np.full(2, np.nan)
        if design.count <= 20:
            unadjusted = design.model(data, False).fit(method, **design.fit, progress=False)
            kept = unadjusted.linear_combination("d", method="mixture").iloc[0][["lower", "upper"]]
        rows.append([*table[["lower", "upper"]].to_numpy().ravel(), *kept, *table["coef"]])
    figures = np.array(rows) - EFFECT
    lower, upper = figures[:, 0:6:2], figures[:, 1:6:2]
    covers = np.where(np.isnan(lower), np.nan, (lower <= 0) & (upper >= 0)).mean(axis=0)
    lengths, estimates = (upper - lower).mean(axis=0), figures[:, 6]
    return {
        "draws": draws,
        "covers": covers[0],
        "full covers": covers[1],
        "keep covers": covers[2],
        "length / full": lengths[0] / lengths[1],
        "bias / sd": estimates.mean() / estimates.std(),
    }


def cost() -> None:
    """From the frame to the coefficients and their errors, against keep=."""
    cases = {
        "200 x 10": DESIGNS["strong confounding"],
        "1,000 x 20": Design(1000, 20, *STRONG),
        "1,000 x 40, sampled": Design(1000, 40, *STRONG),
        "200,000 x 12": Design(200_000, 12, *STRONG),
        "200 x 10, three levels": Design(200, 10, *STRONG, kind=three_levels),
        "1,000 x 20, the same": Design(1000, 20, *STRONG, kind=three_levels),
        "1,000 x 40, the same": Design(1000, 40, *STRONG, kind=three_levels),
        "200,000 x 12, the same": Design(200_000, 12, *STRONG, kind=three_levels),
        **{name: DESIGNS[name] for name in ("logit", "clustered panel", "instrument")},
        "100 x 150, sampled": DESIGNS["150 on 100 rows"],
    }
    for name, design in cases.items():
        data, times = design.draw(0), {True: np.inf, False: np.inf}
        sparse = [ma.BMA(model_prior=ma.Bernoulli(1 / 15))] * (design.count > design.rows)
        for adjusted in (True, False) * 3:
            start = time.process_time()
            design.model(data, adjusted).fit(*sparse, **design.fit, progress=False).bse  # noqa: B018
            times[adjusted] = min(times[adjusted], time.process_time() - start)
        print(f"{name:24}{times[True]:8.3f} s{times[True] / times[False]:6.2f} times keep=")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--designs", default="", help="parts of names, between semicolons")
    parser.add_argument("--method", help="by default, fit()'s own; 'select' is Select('bic')")
    parser.add_argument("--cost", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ma.ModelAverageWarning)
    if options.cost:
        return cost()
    method, short = ma.Select() if options.method == "select" else options.method, []
    for name, design in DESIGNS.items():
        if any(part in name for part in options.designs.split(";")):
            draws = round(options.draws * design.share)
            figures = study(name, draws, method)
            print(f"{name:26}", *(f"{k} {v:.4g};" for k, v in figures.items()), flush=True)
            error = np.sqrt(design.floor * (1 - design.floor) / draws)
            short += [name] * bool(figures["covers"] < design.floor - 2 * error)
    print(f"{time.process_time():.0f} s of CPU")
    if short:
        sys.exit(f"These cover too seldom: {', '.join(short)}.")


if __name__ == "__main__":
    main()
