"""The starts that the cache of fits gives, by their distance from the estimates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import modelavg as ma
from modelavg.engines.fit_cache import FitCache
from modelavg.engines.likelihood.fitter import DistributionFitter


def poisson(effect):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3000, 6)) + 0.5 * rng.normal(size=(3000, 1)))
    data = data.add_prefix("x").assign(f=rng.choice(list("abcd"), 3000))
    data["y"] = rng.poisson(np.exp(effect * data["x5"]))
    return ma.ModelAverage.from_formula(
        "y ~ f + x0 + x1 + x2 + x3 + x4 + x5", data, family="poisson"
    )


@pytest.fixture
def misses(monkeypatch):
    """For each fit, the largest error of its start in standard errors; infinite if it had none."""
    record, fit = [], DistributionFitter.fit

    def recorded(self, index, start):
        fits = fit(self, index, start)
        errors = np.inf if start is None else abs(start - fits.params)
        record.extend((errors / np.sqrt(fits.cov.diagonal(0, 1, 2))).max(axis=1))
        return fits

    monkeypatch.setattr(DistributionFitter, "fit", recorded)
    monkeypatch.setattr(DistributionFitter, "fits_together", lambda *_: False)
    return record


def test_a_factor_leaves_a_model_whole_to_make_its_start(misses):
    poisson(0.05).fit("aic", search="enumerate")
    assert len(misses) == 128 and np.isinf(misses).sum() == 1
    assert np.median(misses) < 0.2


def test_the_full_fit_starts_the_models_whose_submodels_were_skipped(misses):
    poisson(0.4).fit("bic")
    assert len(misses) < 128 and np.isinf(misses).sum() == 1
    assert np.median(misses) < 0.2


def test_the_whole_sample_improves_a_folds_starts_and_leaves_its_fits(misses, monkeypatch):
    warm = poisson(0.2).fit(ma.CrossValidation(5), rng=0)
    warm_miss = np.median(misses[128:])
    misses.clear()
    monkeypatch.setattr(FitCache, "for_fold", lambda self: FitCache())
    cold = poisson(0.2).fit(ma.CrossValidation(5), rng=0)
    assert warm_miss < np.median(misses[128:]) / 3
    assert_allclose(warm.criterion, cold.criterion, rtol=1e-9)
