"""Guided search against enumeration, and its cap on the fits."""

import pickle
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import pytest
from agreement import close

import modelavg as ma
from modelavg.engines import fit_cache
from modelavg.engines.likelihood.fitter import DistributionFitter

pytestmark = pytest.mark.filterwarnings(
    "ignore:The likelihood has no maximum", "ignore:.*ank-deficient", "ignore:The full model cannot"
)


def model_of(family, rows=120, terms=10, strength=1.0, more="", **options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, terms)) + 0.5 * rng.normal(size=(rows, 1))
    eta, signal = strength * x[:, :4] @ [1, -0.7, 0.5, 0.3], rng.normal(size=rows)
    data = pd.DataFrame(x).add_prefix("x")
    formula = f"y ~ {' + '.join(data)} {more}"
    data = data.assign(total=x[:, 4:].sum(axis=1) + 0.02 * signal, same=x[:, 0] + x[:, 1])
    latent = eta + 1.1 * signal * ("total" in more) + rng.logistic(size=rows)
    responses = {"logit": latent > 0, "poisson": rng.poisson(np.exp(eta / 2)), None: latent}
    data["y"] = responses.get(family, np.digitize(latent, [-1, 1]))
    return ma.ModelAverage.from_formula(formula, data, family=family, **options)


DILUTED = ma.InformationCriterion("aic", model_prior=ma.Dilution(ma.BetaBinomial()))
RULES = ma.AllSubsets(min_size=2, max_size=7, exclusive=[["x3", "x6"]], together=[["x7", "x8"]])
# The ordinal family has no surrogate of its own, so it takes the one that serves any likelihood.
CASES = {
    "logit": ("aic", "logit", {}),
    "quasi-Poisson": (ma.InformationCriterion("aicc", dispersion="auto"), "poisson", {}),
    "multinomial": ("aic", "multinomial", {}),
    "least squares": ("bma", None, {}),
    "dilution": (DILUTED, "ordinal", {}),
    "hyper-g": (ma.BMA("hyper-g", model_prior=ma.BetaBinomial()), "ordinal", {}),
    "eb-global": (ma.BMA("eb-global"), "logit", {}),
    "constraints": ("aic", "ordinal", {"more": "+ x0:x1 + x4:x5", "candidates": RULES}),
    "dependent columns": ("aic", "ordinal", {"more": "+ same"}),
    "a total beside its parts": ("bic", "logit", {"rows": 200, "more": "+ total"}),
    "a separated logit": ("aicc", "logit", {"rows": 30, "strength": 4}),
    "a separated ordinal": ("aicc", "ordinal", {"rows": 32, "strength": 6}),
    "more terms than rows": (
        "bic",
        "ordinal",
        {"rows": 30, "terms": 40, "strength": 2, "candidates": ma.AllSubsets(max_size=2)},
    ),
}


@cache
def case(name):
    method, family, options = CASES[name]
    model = model_of(family, **options)
    return model, method, model.fit(method, search="enumerate")


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_enumeration(name):
    model, method, exact = case(name)
    res = model.fit(method, search=ma.Guided(300))
    assert res.diagnostics["search"] == "guided" and res.diagnostics["converged"]
    assert res.n_fitted <= 300 < exact.n_fitted
    close(res.inclusion, exact.inclusion, 0.01, 1)
    close(res.size_distribution()["weight"], exact.size_distribution()["weight"], 0.02, 1)
    close(exact.weights[res.weights.index[:10]], exact.weights[:10], 1e-6)  # some may be tied
    close(res.weights, exact.weights[res.weights.index], 0.02)
    known = exact.params.notna() & (exact.params / exact.conditional_params > 0.01)
    close(res.params[known], exact.params[known], 0.05, exact.bse[known])
    close(res.bse[known], exact.bse[known], 0.05, exact.bse[known])


def test_the_separated_cases_have_a_separated_full_model():
    for name in ("a separated logit", "a separated ordinal"):
        fitter = case(name)[2]._fitter
        assert fitter.separated(fitter.full_candidate)[0]


def test_two_standard_errors_cover_the_exact_inclusion():
    model, method, exact = case("logit")
    fits = [model.fit(method, search=ma.Guided(150), rng=seed) for seed in range(30)]
    doubtful = exact.inclusion.between(0.01, 0.99)
    z = np.array([((res.inclusion - exact.inclusion) / res.inclusion_se)[doubtful] for res in fits])
    assert z.size >= 200 and 0.9 < np.mean(abs(z) < 2) < 0.99 and 0.8 < z.std() < 1.25


@pytest.fixture
def fits_made(monkeypatch):
    """The size of each batch that is fitted, with room to store only a few covariance matrices."""
    batches, fit, fit_together = [], DistributionFitter.fit, DistributionFitter.fit_together

    def counted(self, index, start):
        if self.layout.n_optional:  # the null model of a pseudo R² is no candidate
            batches.append(len(index))
        return fit(self, index, start)

    def counted_together(self, present, start):
        fits = fit_together(self, present, start)
        if self.layout.n_optional:
            batches.extend(len(positions) for positions, _ in fits)
        return fits

    monkeypatch.setattr(DistributionFitter, "fit", counted)
    monkeypatch.setattr(DistributionFitter, "fit_together", counted_together)
    monkeypatch.setattr(fit_cache, "MAX_STORED", 300)
    return batches


def use_everything(res):
    for name in dir(res):
        if not name.startswith("_"):
            with suppress(ValueError):  # what needs a treatment
                hasattr(res, name)
    str(res.summary()), res.conf_int(method="mixture"), res.joint_inclusion()
    res.get_prediction(res.model.data.head(3)).summary_frame(), res.predict(by_model=True)
    res.submodel(res.weights.index[0]), res.posterior("x1").ppf(0.5), res.restrict(top=3).summary()
    res.get_margeff().summary(), res.effect("x1", {"x1": [0]})


@pytest.mark.parametrize(
    ("name", "fits", "options"),
    [
        ("logit", 100, {"cov_type": "HC0"}),
        ("logit", 40, {}),
        ("quasi-Poisson", 100, {}),
        ("eb-global", 200, {}),
    ],
)
@pytest.mark.filterwarnings("ignore:The fits leave a Monte Carlo error")
def test_the_cap_counts_all_that_the_results_do_later(fits_made, name, fits, options):
    method, family, _ = CASES[name]
    res = model_of(family).fit(method, search=ma.Guided(fits), **options)
    made = sum(fits_made)
    use_everything(res)
    use_everything(pickle.loads(pickle.dumps(res)))
    assert fits / 2 < made == sum(fits_made) == res.n_fitted <= fits


@pytest.mark.parametrize("search", ["auto", ma.MCMC(4000, chains=32)])
def test_reading_the_weights_of_a_large_space_makes_no_more_fits(fits_made, search):
    res = model_of("logit", rows=1500, terms=26).fit("bic", search=search, retain=50)
    made = sum(fits_made)
    assert res.diagnostics["converged"] and res.median_model == ["x0", "x1", "x2", "x3"]
    assert len(res.weights) == len(res.models) == 50
    assert made == sum(fits_made) == res.n_fitted < 2500


@pytest.mark.parametrize("name", ["logit", "constraints", "more terms than rows"])
def test_selection_finds_the_best_model(name):
    model, method, exact = case(name)
    res = model.fit(ma.Select(method), search=ma.Guided(200))
    assert list(res.weights.index) == [exact.weights.index[0]] and res.n_fitted <= 200
    assert np.isnan(res.optimality_gap) and "not proven" in " ".join(str(res.summary()).split())


def test_selection_is_guided_where_there_are_too_many_to_fit():
    model = model_of("logit", rows=1500, terms=22)
    res, steps = model.fit(ma.Select("bic")), model.fit(ma.Select("bic", stepwise="both"))
    assert res.diagnostics["search"] == "guided" and res.criterion <= steps.criterion + 1e-6


def test_the_bootstrap_and_the_plot_of_convergence():
    model, method, exact = case("logit")
    res = model.fit(method, search=ma.Guided(200))
    close(res.bootstrap(2).draws, exact.bootstrap(2).draws, 0.05, exact.bse.to_numpy())
    groups = res.plot_convergence().axes[0].lines[0].get_xdata().reshape(10, -1)
    close(groups.mean(axis=1), res.inclusion.sort_values(ascending=False), 1e-3)


def test_the_seed_alone_decides_the_result():
    model, method, _ = case("logit")
    one, two, other = (model.fit(method, search=ma.Guided(100), rng=seed) for seed in (1, 1, 2))
    assert one.params.equals(two.params) and not one.params.equals(other.params)


def test_a_small_space_is_enumerated():
    for candidates, count in (("all", 32), ("nested", 6)):
        res = model_of("logit", terms=5, candidates=candidates).fit(search=ma.Guided(100))
        assert res.diagnostics["search"] == "enumerate" and res.n_fitted == count


def test_too_few_fits_are_told_or_refused():
    model = model_of("logit", rows=40, terms=14, strength=2)
    with pytest.warns(ma.ConvergenceWarning, match=r"rough\. Give search=Guided"):
        res = model.fit("aic", search=ma.Guided(48))
    assert not res.diagnostics["converged"]
    assert "candidates were fitted, guided" in " ".join(str(res.summary()).split())
    with pytest.raises(ValueError, match=r"larger retain= and Guided\(fits=\)"):
        res.restrict(top=48)
    with pytest.raises(ValueError, match="Guided takes from 48 to"):
        model.fit(search=ma.Guided(47))
    with pytest.raises(ValueError, match="Guided takes from 240 to"):
        model.fit(ma.BMA("eb-global"), search=ma.Guided(48))
    with pytest.raises(ValueError, match="Sampling serves"):
        model.fit("cv", search=ma.Guided())
