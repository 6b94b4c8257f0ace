"""A weighting rule defined here, outside the package, serves both `fit` and `average`."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import modelavg as ma
from modelavg.candidates.priors import LogPrior
from modelavg.methods.base import Method, Weighting
from modelavg.search.by_score import weigh_by_score
from modelavg.search.scores import penalized_loglike


@dataclass(frozen=True)
class HannanQuinn(Method):
    def _weigh(self, fitter, space, settings):
        per_param = np.log(np.log(fitter.criterion_nobs))
        score = penalized_loglike(fitter, lambda n_params: per_param * n_params)
        weights = weigh_by_score(fitter, space, score, LogPrior(), settings)
        return Weighting("Hannan-Quinn", "Weights follow exp(-HQ/2).", fitter, weights)


SUBSETS = [s for size in range(4) for s in itertools.combinations("abc", size)]
LABELS = [" + ".join(terms) or "1" for terms in SUBSETS]


@pytest.mark.parametrize(("response", "family"), [("y", None), ("k", sm.families.Poisson())])
def test_it_gives_its_formula_under_fit_and_average(sample, response, family):
    formulas = {label: f"{response} ~ {label}" for label in LABELS}
    fitted = {
        label: (smf.glm(f, sample, family=family) if family else smf.ols(f, sample)).fit()
        for label, f in formulas.items()
    }
    hq = np.array([-2 * f.llf + 2 * len(f.params) * np.log(np.log(120)) for f in fitted.values()])
    expected = np.exp((hq.min() - hq) / 2)
    model = ma.ModelAverage.from_formula(f"{response} ~ a + b + c", sample, family=family)
    ours, theirs = model.fit(HannanQuinn()), ma.average(fitted, HannanQuinn())
    for res in (ours, theirs):
        assert_allclose(res.weights[LABELS], expected / expected.sum(), rtol=1e-6)
        assert "Hannan-Quinn" in str(res.summary())
    assert_allclose(ours.bse, theirs.bse[ours.bse.index], rtol=1e-4)
    sampled = model.fit(HannanQuinn(), search=ma.MCMC(4000, chains=32))
    assert_allclose(sampled.inclusion, ours.inclusion, atol=0.02)


def test_an_exact_fit_warns_under_both(sample):
    data = sample.assign(y=2 * sample["a"] + 1)
    formulas = ["y ~ b", "y ~ a", "y ~ a + b"]
    model = ma.ModelAverage.from_formulas(formulas, data)
    fitted = [smf.ols(formula, data).fit() for formula in formulas]
    for weigh in (model.fit, lambda method: ma.average(fitted, method)):
        with pytest.warns(ma.InferenceWarning, match="'y ~ a' is an exact fit"):
            assert_allclose(weigh("bic").weights.iloc[1], 1 / (1 + 120**-0.5))
