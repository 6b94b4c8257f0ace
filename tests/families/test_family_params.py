"""Parameters of the family's own, and a design whose intercept is not a coefficient."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import modelavg as ma
from modelavg.engines.estimates import CandidateFits
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.families.base import Family


class Level(Family):
    """Least squares in which the mean of y is the family's parameter, and not an intercept."""

    def _bind(self, design, kept):
        return LevelFitter(self, design, kept, ["level"])


class LevelFitter(LikelihoodFitter):
    title, link, has_intercept = "Level", sm.families.links.Identity(), False

    def fit(self, index, start):
        exog = self.exog + (np.arange(self.exog.shape[1]) == 0)
        fits = [sm.OLS(self.endog, exog[:, columns]).fit() for columns in index]
        params, cov = np.array([f.params for f in fits]), np.array([f.cov_params() for f in fits])
        return CandidateFits(index, params, cov, [fit.llf for fit in fits])


@pytest.mark.parametrize("keep", [(), ("g",)])
def test_they_are_averaged_apart_from_the_coefficients(sample, keep):
    ours, ols = (
        ma.ModelAverage.from_formula("y ~ a + b + g", sample, keep=keep, family=family).fit("aic")
        for family in (Level(), None)
    )
    assert list(ours.params.index) == list(ols.params.index[1:])
    assert_allclose(ours.models["aic"], ols.models["aic"])
    assert_allclose(ours.cov_params(), ols.cov_params().iloc[1:, 1:], atol=1e-12)
    assert_allclose(ours.conditional_params, ols.conditional_params[1:])
    level = [sample["y"].mean(), np.sqrt(ols.sigma2 / len(sample))]
    assert_allclose(ours.family_params.loc["level"], level)
    assert_allclose(ours.full_model.family_params.loc["level", "coef"], level[0])
    assert "Mean of y" in ours.summary(labels={"level": "Mean of y"}).as_text()
    assert ols.family_params.empty
