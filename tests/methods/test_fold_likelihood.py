"""Cross-validation by a log density, for a family that gives nothing else to judge it by."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import KFold

import modelavg as ma
from modelavg.engines.estimates import CandidateFits
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.parts import LOG_LOSS, LogLoss
from modelavg.families.base import Family

FOLDS = KFold(3, shuffle=True, random_state=0)
LABELS = [" + ".join(s) or "1" for k in range(4) for s in itertools.combinations("abc", k)]


class Counts(Family):
    def _bind(self, design, kept):
        return CountsFitter(self, design, kept)


class CountsFitter(LikelihoodFitter):
    title, link = "Counts", sm.families.links.Log()

    def fit(self, index, start):
        fits = [sm.Poisson(self.endog, self.exog[:, own]).fit(disp=False) for own in index]
        params, cov = (np.array(v) for v in zip(*((f.params, f.cov_params()) for f in fits)))
        return CandidateFits(index, params, cov, [fit.llf for fit in fits])

    @property
    def row_loss(self) -> LogLoss:
        return LogLoss(LOG_LOSS, lambda rows: lambda fits: self.log_density(fits, rows), self.nobs)

    def log_density(self, fits, held_out):
        mean = self.predict(fits, self.rows_from(held_out.sample)).mean
        return stats.poisson.logpmf(held_out.endog, mean)


@pytest.fixture(scope="module")
def model(sample):
    return ma.ModelAverage.from_formula("k ~ a + b + c", sample, family=Counts())


@pytest.fixture(scope="module")
def densities(sample):
    """Each row's probability under each model fitted to the other folds."""
    table = pd.DataFrame(np.nan, sample.index, LABELS)
    for (train, test), label in itertools.product(FOLDS.split(sample), LABELS):
        fit, new = smf.poisson(f"k ~ {label}", sample.iloc[train]).fit(disp=0), sample.iloc[test]
        table.loc[new.index, label] = stats.poisson.pmf(new["k"], fit.predict(new))
    return table


def test_the_weights_maximise_the_likelihood_of_the_mixture(model, densities):
    res = model.fit(ma.CrossValidation(FOLDS))
    mixture = densities @ res.weights.reindex(LABELS, fill_value=0)
    assert len(res.weights) > 1
    assert_allclose(res.criterion, -2 * np.log(mixture).sum())
    assert_allclose(res.models["cv"], -2 * np.log(densities).sum()[res.weights.index])
    # At the maximum no model's density averages more than the mixture's.
    assert densities.div(mixture, axis=0).mean().max() < 1 + 1e-7


def test_selection_agrees_with_the_deviance(model, sample):
    glm = ma.ModelAverage.from_formula("k ~ a + b + c", sample, family="poisson")
    ours, theirs = (m.fit(ma.Select("cv")) for m in (model, glm))
    saturated = stats.poisson.logpmf(sample["k"], sample["k"]).sum()
    assert list(ours.weights.index) == list(theirs.weights.index)
    assert_allclose(ours.criterion, theirs.criterion - 2 * saturated)


def test_evaluate_scores_the_mixture(model, densities):
    found = ma.evaluate(model, ["equal"], FOLDS)
    assert_allclose(found.losses["equal"], -2 * np.log(densities.mean(axis=1)))


def test_folds_keep_a_familys_own_groups_whole(model, sample):
    class Grouped(Family):
        def _bind(self, design, kept):
            fitter = CountsFitter(self, design, kept)
            fitter.clusters = sample["id"][design.sample.index].to_numpy()
            return fitter

    grouped = ma.ModelAverage.from_formula("k ~ a + b + c", sample, family=Grouped())
    named = model.fit(ma.CrossValidation(3, clusters="id"))
    assert grouped.fit(ma.CrossValidation(3)).criterion == named.criterion
