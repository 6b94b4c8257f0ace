"""The risk of selection and averaging when every candidate is too small.

    python benchmarks/risk.py [--samples 600] [--picture docs/risk.png]

The design is set out in docs/risk.md.
"""

from __future__ import annotations

import argparse
import itertools
import time

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import zeta

import modelavg as ma

METHODS = {
    "AIC selection": ma.Select("aic"),
    "BIC selection": ma.Select("bic"),
    "smoothed AIC": "aic",
    "smoothed BIC": "bic",
    "Mallows": "mallows",
    "jackknife": "jackknife",
}
#: Colour, line and marker. Selection is dotted, and shares a colour with its smoothed criterion.
STYLES = [
    ("#E69F00", ":", "^"),
    ("#009E73", ":", "v"),
    ("#E69F00", "--", "s"),
    ("#009E73", "--", "D"),
    ("#0072B2", "-", "o"),
    ("#000000", "-", "x"),
]
VARIANCES = ("equal", "unequal")
DESIGNS = ((50, 0.5), (50, 1.5), (400, 0.5), (400, 1.5))
RSQUARED = (0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


def coefficients(n: int, alpha: float, rsquared: float) -> np.ndarray:
    """The true coefficients of the regressors on offer."""
    scale = np.sqrt(2 * alpha * rsquared / (1 - rsquared))
    return scale * np.arange(1, round(3 * n ** (1 / 3)) + 1) ** (-alpha - 0.5)


def draw(
    rng: np.random.Generator, variance: str, n: int, alpha: float, rsquared: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The response, the regressors on offer and the true mean."""
    params = coefficients(n, alpha, rsquared)
    width = len(params)
    exog = np.column_stack([np.ones(n), rng.normal(size=(n, width - 1))])
    # The infinitely many later regressors add up to one normal variable.
    rest = np.sqrt(zeta(2 * alpha + 1, width + 1)) * rng.normal(size=n)
    mean = exog @ params + params[0] * rest
    spread = 1.0 if variance == "equal" else exog[:, 1] ** 2
    return mean + spread * rng.normal(size=n), exog, mean


def losses(endog: np.ndarray, exog: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The mean squared error of each method's fit, and then of each candidate's."""
    model, basis = ma.ModelAverage(endog, exog, candidates="nested"), np.linalg.qr(exog)[0]
    fits = [exog @ model.fit(method).params.to_numpy() for method in METHODS.values()]
    nested = np.cumsum(basis * (endog @ basis), axis=1).T
    return np.mean((np.vstack([fits, nested]) - mean) ** 2, axis=1)


def cell(samples: int, *design: str | float) -> dict[str, float]:
    """Risks over that of the best single candidate, and their simulation errors."""
    rng = np.random.default_rng(0)
    every = np.array([losses(*draw(rng, *design)) for _ in range(samples)])
    own, candidates = np.hsplit(every, [len(METHODS)])
    best = candidates[:, [np.argmin(candidates.mean(axis=0))]]
    risks = own.mean(axis=0) / best.mean()

    def error(values: np.ndarray) -> np.ndarray:
        """Of a ratio of means, by the delta method."""
        ratio = values.mean(axis=0) / best.mean()
        return (values - ratio * best).std(axis=0, ddof=1) / best.mean() / np.sqrt(samples)

    return {
        **dict(zip(METHODS, risks)),
        "largest se": error(own).max(),
        "se of Mallows - jackknife": error(own[:, [-2]] - own[:, [-1]])[0],
    }


def picture(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 6), layout="constrained")
    axes = figure.subplots(len(VARIANCES), len(DESIGNS), sharex=True, sharey="row")
    for ax, (variance, (n, alpha)) in zip(axes.flat, itertools.product(VARIANCES, DESIGNS)):
        panel = table.loc[variance, n, alpha]
        for name, (colour, line, marker) in zip(METHODS, STYLES):
            ax.plot(panel[name], color=colour, ls=line, marker=marker, ms=4, lw=1.3, label=name)
        ax.axhline(1, color="grey", lw=0.6, zorder=0)
        ax.set_title(f"n = {n}, α = {alpha}", fontsize=10)
        ax.spines[["top", "right"]].set_visible(False)
    for ax, variance in zip(axes[:, 0], VARIANCES):
        ax.set_ylabel(f"Relative risk, {variance} variances")
    for ax in axes[-1]:
        ax.set(xlabel="R²", xticks=[0.1, 0.3, 0.5, 0.7, 0.9])
    handles, names = axes[0, 0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=6, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=600)
    parser.add_argument("--picture", help="where to save the plot")
    options = parser.parse_args()
    cells = [(v, *d, r) for v, d, r in itertools.product(VARIANCES, DESIGNS, RSQUARED)]
    index = pd.MultiIndex.from_tuples(cells, names=["variances", "n", "alpha", "R2"])
    table = pd.DataFrame([cell(options.samples, *design) for design in cells], index)
    print(table.round(3).to_string())
    print(table[list(METHODS)].groupby("variances").agg(["mean", "max"]).T.round(2))
    print(f"{options.samples} samples a cell; {time.process_time():.0f} s of CPU")
    if options.picture:
        picture(table).savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
