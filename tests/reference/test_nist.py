"""NIST's reference sets for linear regression, and other badly conditioned designs."""

import itertools
import re

import numpy as np
import oracle
import pandas as pd
import pytest
from agreement import close, shared_file
from scipy.linalg import solve_triangular

import modelavg as ma

SETS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
SETS += [f"Wampler{k}" for k in range(1, 6)]
pytestmark = pytest.mark.filterwarnings("ignore:.*is an exact fit", "ignore:The fit is so close")


def nist(name):
    """The response, the design, and the certified coefficients and errors."""
    lines = shared_file(f"nist/{name}.dat").read_text().splitlines()
    certified = np.array([x.split()[1:] for x in lines[:60] if re.match(r"\s*B\d+\s", x)], float)
    y, *x = np.loadtxt(lines[60:], unpack=True)
    if name.startswith("NoInt"):
        return y, pd.DataFrame({"x1": x[0]}), certified.T
    columns = [np.ones(len(y)), *x] if len(x) > 1 else [x[0] ** k for k in range(len(certified))]
    return y, pd.DataFrame({f"x{k}": column for k, column in enumerate(columns)}), certified.T


def scaled_qr(y, x, least_rss=0.0):
    """Coefficients, standard errors and RSS."""
    scale = np.linalg.norm(x, axis=0)
    q, r = np.linalg.qr(x / scale)
    rss, root = np.sum((y - q @ (q.T @ y)) ** 2), solve_triangular(r, np.eye(len(r)))
    errors = np.sqrt(max(rss, least_rss) / (len(y) - len(r)) * (root**2).sum(axis=1))
    return solve_triangular(r, q.T @ y) / scale, errors / scale, rss


def digits(got, want):
    return -np.log10(max(np.max(abs(np.asarray(got) / want - 1)), 1e-16))


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("route", ["kept", "nested", "listed", "all", "statsmodels"])
def test_certified_values(name, route):
    y, x, certified = nist(name)
    terms = [column for column in x if column != "x0"]
    if route in ("kept", "statsmodels"):
        res = ma.ModelAverage(y, x, keep=terms).fit()
        res = res.full_model if route == "statsmodels" else res
    else:
        spaces = {"nested": "nested", "listed": [terms], "all": ma.AllSubsets(min_size=len(terms))}
        method = ma.Fixed({" + ".join(terms): 1.0}) if route == "nested" else "aic"
        res = ma.ModelAverage(y, x, candidates=spaces[route]).fit(method)
    # The luck of the rounding moves a QR's accuracy by over a digit from one row order to another.
    orders = (np.random.default_rng(seed).permutation(len(y)) for seed in range(20))
    plain = zip(*(scaled_qr(y[order], x.to_numpy()[order]) for order in orders))
    for got, others, want in zip((res.params, res.bse), plain, certified):
        if want.all():
            assert digits(got, want) >= min(digits(others, want), 12) - 0.5
        else:
            # In an exact fit the RSS is floored at the rounding error, 13 digits below y's spread.
            floor = scaled_qr(y, x.to_numpy(), (1e-13 * y.std()) ** 2 * len(y))[1]
            assert (got <= 1.01 * floor).all()


def polynomial():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 60, 200)
    powers = pd.DataFrame({f"x{k}": x**k for k in range(9)})
    return np.sin(x / 8) + 0.1 * rng.normal(size=200), powers


@pytest.mark.parametrize(
    "name", ["Filip", "Longley", "Pontius", "Wampler3", "Wampler5", "degree 8"]
)
@pytest.mark.parametrize("route", ["tree", "listed"])
def test_every_subset_agrees_with_its_own_qr(name, route):
    y, x = polynomial() if name == "degree 8" else nist(name)[:2]
    masks = np.array([(True, *m) for m in itertools.product([False, True], repeat=x.shape[1] - 1)])
    models = [list(x.columns[mask][1:]) for mask in masks]
    params, errors, rss = np.zeros(masks.shape), np.zeros(masks.shape), np.zeros(len(masks))
    for k, mask in enumerate(masks):
        params[k, mask], errors[k, mask], rss[k] = scaled_qr(y, x.to_numpy()[:, mask])
    weights = oracle.normalised(-len(y) / 2 * np.log(rss) - masks.sum(axis=1))
    mean = weights @ params
    bse = np.sqrt(weights @ (errors**2 + (params - mean) ** 2))

    model = ma.ModelAverage(y, x, candidates="all" if route == "tree" else models)
    res, labels = model.fit("aic"), [oracle.label(terms) for terms in models]
    tolerance = 1e-6 if name == "Filip" else 1e-9
    close(res.models.ssr[labels], rss, tolerance, rss)
    close(res.weights[labels], weights, tolerance)
    close(res.params, mean, tolerance, abs(mean) + bse)
    close(res.bse, bse, tolerance, bse)
