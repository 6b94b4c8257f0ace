"""A categorical family defined here, through statsmodels, predicts a column for each level."""

from functools import partial

import numpy as np
import oracle
import pandas as pd
import pytest
from agreement import close, frame
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime

import modelavg as ma

LEVELS = pd.Index(["low", "mid", "high"])


def flat(predict, params):
    return predict(params).ravel()


def ordered(endog, exog):
    return OrderedModel(endog, exog, distr="logit").fit(method="newton", disp=False)


@pytest.fixture(scope="module")
def case():
    data = frame(0, 150).assign(y=lambda d: np.digitize(d.y, [1.5, 2.8]))
    columns = [["x0"], ["x0", "x1"]]
    fits = [ordered(data.y.to_numpy(), data[own].to_numpy()) for own in columns]
    named = data.assign(y=LEVELS[data.y])
    model = ma.ModelAverage.from_formula(
        "y ~ x0 + x1", named, keep="x0", family=ma.Ordinal(levels=LEVELS)
    )
    new, means, variances = data[:4].assign(x1=lambda d: d.x1.shift()), [], []
    for fit, own in zip(fits, columns):
        exog = new[own].to_numpy()[1:]
        predict = partial(fit.model.predict, exog=exog)
        slopes = approx_fprime(fit.params, partial(flat, predict), 1e-6, centered=True)
        means.append(fit.predict(exog))
        variances.append(np.diag(slopes @ fit.cov_params() @ slopes.T).reshape(3, 3))
    weights = oracle.normalised(-np.array([fit.aic for fit in fits]) / 2)
    return model.fit("aic"), data, new, weights, np.array(means), np.array(variances)


def test_predictions_have_a_column_a_level(case):
    res, data, new, weights, means, _ = case
    found, by_model = res.predict(new), res.predict(new, by_model=True)
    assert found.columns.equals(LEVELS) and found.index.equals(new.index)
    assert found.iloc[0].isna().all() and by_model.iloc[0].isna().all()
    close(found[1:], np.tensordot(weights, means, 1), 1e-6)
    close(by_model["x1"][1:], means[1], 1e-6)
    close(res.submodel("x1").predict(new)[1:], means[1], 1e-6)
    close(res.resid, np.eye(3)[data.y] - res.predict(data))
    close(res.ssr, (res.resid**2).sum().sum())
    assert res.predict(new, "linear").shape == (4,) and res.predict(new[:0]).shape == (0, 3)


def test_errors_and_intervals_by_level(case):
    res, _, new, weights, means, variances = case
    mean, prediction = np.tensordot(weights, means, 1), res.get_prediction(new)
    close(
        prediction.se_mean[1:] ** 2, np.tensordot(weights, variances + (means - mean) ** 2, 1), 1e-4
    )
    table = prediction.summary_frame(0.1)
    assert table.index[4] == (new.index[1], "mid") and table[:3].isna().all(axis=None)
    margin = stats.norm.isf(0.05) * np.sqrt(variances[1]) / (means[1] * (1 - means[1]))
    close(table.mean_ci_upper[3:], special.expit(special.logit(means[1]) + margin).ravel(), 1e-4)
    close(table.full_mean[3:], means[1].ravel(), 1e-6)
    mixed = prediction.summary_frame(0.1, "mixture")[3:]
    assert mixed["mean"].between(mixed.mean_ci_lower, mixed.mean_ci_upper).all()


def test_the_distribution_takes_and_gives_levels(case):
    res, _, new, *_ = case
    dist, chances = res.get_prediction(new[1:]).dist, res.predict(new[1:])
    close(dist.pdf(LEVELS), np.diag(chances))
    close(dist.cdf("mid"), chances.low + chances.mid)
    assert list(dist.ppf([1e-9, 1, chances.low.iloc[2] + 1e-9])) == ["low", "high", "mid"]
    close((dist.rvs(20_000) == "high").mean(axis=0), chances.high, 0.02, 1)
    with pytest.raises(ValueError, match="'top' is not a level"):
        dist.pdf("top")
