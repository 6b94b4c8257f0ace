"""A family defined here, outside the package, gets everything that the built-in ones have."""

import itertools

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import modelavg as ma
from modelavg.engines.estimates import CandidateFits, Status
from modelavg.engines.likelihood_fitter import LikelihoodFitter
from modelavg.engines.parts import Deviance
from modelavg.families.base import Family


class Probit(Family):
    def _bind(self, design, kept):
        return ProbitFitter(self, design, kept)


class ProbitFitter(LikelihoodFitter):
    title, link, bounds = "Probit", sm.families.links.Probit(), (0.0, 1.0)

    def fit(self, index, start):
        models = [sm.Probit(self.endog, self.exog[:, columns]) for columns in index]
        fits = [model.fit(disp=False, tol=1e-12) for model in models]
        return CandidateFits(
            index,
            params=np.array([fit.params for fit in fits]),
            cov=np.array([fit.cov_params() for fit in fits]),
            llf=[fit.llf for fit in fits],
            status=[Status.CONVERGED if fit.converged else Status.NOT_CONVERGED for fit in fits],
        )

    @property
    def row_loss(self) -> Deviance:
        return Deviance("deviance", self.unit_deviance, self.variance)

    def variance(self, mean):
        return mean * (1 - mean)

    def unit_deviance(self, endog, mean):
        return -2 * np.log(np.where(endog == 1, mean, 1 - mean))


FORMULA, TERMS = "z ~ a + b + g", ("a", "b", "g")


@pytest.fixture(scope="module")
def model(sample):
    return ma.ModelAverage.from_formula(FORMULA, sample, family=Probit())


@pytest.fixture(scope="module")
def built_in(sample):
    family = sm.families.Binomial(sm.families.links.Probit())
    return ma.ModelAverage.from_formula(FORMULA, sample, family=family)


@pytest.fixture(scope="module")
def loop(sample):
    subsets = (s for size in range(4) for s in itertools.combinations(TERMS, size))
    labels = [" + ".join(terms) or "1" for terms in subsets]
    return {label: smf.probit(f"z ~ {label}", sample).fit(disp=False) for label in labels}


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_criteria_and_predictions_agree_with_a_loop(model, loop, sample, criterion):
    res = model.fit(criterion)
    weights = np.exp([-getattr(fit, criterion) / 2 for fit in loop.values()])
    weights /= weights.sum()
    assert_allclose(res.weights[list(loop)], weights, rtol=1e-7)
    params = np.array([f.params.reindex(res.params.index, fill_value=0) for f in loop.values()])
    errors = np.array([f.bse.reindex(res.params.index, fill_value=0) for f in loop.values()])
    assert_allclose(res.params, weights @ params, rtol=1e-6)
    assert_allclose(res.bse**2, weights @ (errors**2 + (params - weights @ params) ** 2), rtol=1e-6)
    new = sample.head(5)
    assert_allclose(res.predict(new), weights @ [f.predict(new) for f in loop.values()], rtol=1e-7)


@pytest.mark.parametrize("stepwise", [None, "both"])
def test_selection(model, loop, stepwise):
    chosen = model.fit(ma.Select("aic", stepwise=stepwise)).weights.index[0]
    assert chosen == min(loop, key=lambda label: loop[label].aic)


def test_cross_validation_agrees_with_the_built_in_probit(model, built_in):
    ours, theirs = (m.fit(ma.CrossValidation(4)) for m in (model, built_in))
    assert_allclose(ours.criterion, theirs.criterion, rtol=1e-8)
    assert_allclose(ours.fittedvalues, theirs.fittedvalues, atol=1e-5)
    losses = (ma.evaluate(m, ["bic"], cv=3).table["loss"] for m in (model, built_in))
    assert_allclose(*losses, rtol=1e-7)


def test_sampling(model):
    sampled = model.fit("aic", search=ma.MCMC(4000, chains=32))
    assert sampled.diagnostics["search"] != "enumerate"
    assert_allclose(sampled.inclusion, model.fit("aic").inclusion, atol=0.02)


def test_submodel(model, loop, sample):
    ours, theirs = model.fit().submodel("a + g"), loop["a + g"]
    for name in ("params", "bse", "pvalues", "llf", "aic", "bic"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6)
    assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-6)
    assert_allclose(ours.predict(sample.head()), theirs.predict(sample.head()), rtol=1e-7)
    assert "g[T.v]" in str(ours.summary())


def test_bootstrap_agrees_with_the_built_in_probit(model, built_in):
    assert_allclose(*(m.fit().bootstrap(4, "pairs").draws for m in (model, built_in)), atol=1e-7)


def test_summary(model, loop):
    res = model.fit()
    assert "Probit" in str(res.summary())
    assert_allclose(res.conf_int(), loop["a + b + g"].conf_int(), rtol=1e-6)


@pytest.mark.parametrize("options", [{"method": "mallows"}, {"cov_type": "HC0"}])
def test_what_it_lacks_is_refused(model, options):
    with pytest.raises(ValueError, match=r"needs .* \(Probit\)\. Use "):
        model.fit(**options)
