"""Every method on small random designs, against the loop over statsmodels fits."""

from functools import cache

import numpy as np
import oracle
import pytest
from agreement import check_all, check_minimum, check_moments, close, folds, frame, problem
from sklearn.model_selection import GroupKFold, ShuffleSplit, TimeSeriesSplit

import modelavg as ma

NEW = frame(99).iloc[:6]
seeds = pytest.mark.parametrize("seed", range(14))


@cache
def case(seed):
    drawn = problem(seed)
    return drawn.model, drawn.loop(), drawn


def model_prior(number, drawn, loop):
    """One of our priors, and the oracle's logs of it."""
    optional = [term for term in loop.terms if term not in loop.keep]
    chances = dict(zip(optional, np.linspace(0.2, 0.9, len(optional))))
    choices = [
        (ma.Uniform(), np.zeros(len(loop.models))),
        (ma.Bernoulli(0.3), loop.sizes * np.log(0.3 / 0.7)),
        (ma.BetaBinomial(2, 3), loop.beta_binomial(2, 3)),
    ]
    if not drawn.together:
        diluted = ma.Dilution(ma.BetaBinomial(), power=0.5)
        choices += [
            (ma.Bernoulli(chances), loop.bernoulli(chances)),
            (diluted, loop.beta_binomial(1, 1) + 0.5 * loop.dilution()),
        ]
    if not isinstance(drawn.candidates, ma.AllSubsets):
        given = oracle.normalised(np.sin(np.arange(len(loop.models))))
        choices.append((list(given), np.log(given)))
    return choices[number % len(choices)]


def check_prior(res, loop, logs):
    prior = oracle.normalised(logs)
    close(loop.aligned(res.models.prior), prior)
    close(res.size_distribution().prior, np.bincount(loop.sizes, prior, loop.n_units + 1))


@seeds
@pytest.mark.parametrize("name", ["aic", "aicc", "bic"])
def test_information_criteria(seed, name):
    model, loop, drawn = case(seed)
    prior, logs = model_prior(seed + ["aic", "aicc", "bic"].index(name), drawn, loop)
    res = model.fit(ma.InformationCriterion(name, model_prior=prior))
    want = loop.smoothed(name, logs)
    check_all(res, want, NEW)
    check_prior(res, loop, logs)
    close(res.sigma2, want.weights @ want.noise)
    assert np.isnan(res.criterion) and np.isnan(res.optimality_gap)


@pytest.mark.parametrize("seed", range(7))
def test_dispersion(seed):
    model, loop, _ = case(seed)
    name = ["aic", "aicc", "bic"][seed % 3]
    res, want = (
        model.fit(ma.InformationCriterion(name, dispersion=1.7)),
        loop.smoothed(name, 0, 1.7),
    )
    close(loop.aligned(res.weights), want.weights)
    check_moments(res, want)


@seeds
@pytest.mark.parametrize("kept", ["flat", "g"])
def test_bayes(seed, kept):
    model, loop, drawn = case(seed)
    n, p = loop.nobs, len(loop.names) - (loop.always.sum() if kept == "flat" else 1)
    named = {"uip": n, "ric": p**2, "bric": max(n, p**2), "sqrt-n": n**0.5, "hq": np.log(n) ** 3}
    g, value = [*named.items(), (12.5, 12.5)][seed % 6]
    prior, logs = model_prior(seed + (kept == "g"), drawn, loop)
    res, want = model.fit(ma.BMA(g, model_prior=prior, kept=kept)), loop.bayes(value, kept, logs)
    check_all(res, want, NEW)
    check_prior(res, loop, logs)
    close(loop.aligned(res.models.log_marginal), want.log_bayes_factors)
    close(res.sigma2, want.weights @ want.noise)


def mallows_scale(drawn, loop):
    return loop.full.scale if isinstance(drawn.candidates, ma.AllSubsets) else loop.largest_scale()


@seeds
def test_mallows(seed):
    model, loop, drawn = case(seed)
    given = None if seed % 3 else 0.8
    res, sigma2 = model.fit(ma.Mallows(given)), given or mallows_scale(drawn, loop)
    weights = check_minimum(res, loop, loop.residuals(), 2 * sigma2 * loop.n_params)
    check_all(res, loop.average(weights), NEW)
    close(res.sigma2, sigma2)
    close(res.models.cp, res.models.ssr + 2 * sigma2 * res.models.n_params)


@seeds
def test_jackknife(seed):
    model, loop, _ = case(seed)
    res, errors = model.fit("jackknife"), loop.leave_one_out()
    check_all(res, loop.average(check_minimum(res, loop, errors)), NEW)
    close(res.models.loo, (errors**2).sum(axis=0)[[*map(loop.labels.index, res.models.index)]])


@pytest.mark.parametrize("seed", range(7))
def test_as_many_folds_as_rows_is_the_jackknife(seed):
    model, loop, _ = case(seed)
    res = model.fit(ma.CrossValidation(loop.nobs))
    check_minimum(res, loop, loop.leave_one_out())
    close(res.fittedvalues, model.fit("jma").fittedvalues, 1e-7)


@seeds
def test_cross_validation(seed):
    model, loop, drawn = case(seed)
    data, series = drawn.data, TimeSeriesSplit(3, test_size=8)
    shuffled = ShuffleSplit(3, test_size=0.3, random_state=0)
    method, splits = [
        (ma.CrossValidation(4), folds(np.arange(len(data)), 4, seed)),
        (ma.CrossValidation(3, clusters="c"), folds(data.c, 3, seed)),
        (ma.CrossValidation(series), series.split(data)),
        (ma.CrossValidation(shuffled), shuffled.split(data)),
        (
            ma.CrossValidation(GroupKFold(3), clusters=data.c),
            GroupKFold(3).split(data, None, data.c),
        ),
    ][seed % 5]
    res = model.fit(method, rng=seed)
    check_all(res, loop.average(check_minimum(res, loop, loop.fold_errors(list(splits)))), NEW)


@pytest.mark.parametrize("seed", range(7))
def test_equal_and_given_weights(seed):
    model, loop, drawn = case(seed)
    count = len(loop.models)
    check_all(model.fit("equal"), loop.average(np.full(count, 1 / count)), NEW)
    weights = np.zeros(count)
    weights[[0, 2, -1]] = 0.2, 0.5, 0.3
    given = {label: weight for label, weight in zip(loop.labels, weights) if weight}
    res = model.fit(ma.Fixed(given if isinstance(drawn.candidates, ma.AllSubsets) else weights))
    check_all(res, loop.average(weights), NEW)


def criterion_values(name, drawn, loop):
    if name == "cp":
        return loop.each("ssr") + 2 * mallows_scale(drawn, loop) * loop.n_params
    if name == "loo":
        return (loop.leave_one_out() ** 2).sum(axis=0)
    if name == "cv":
        return (loop.fold_errors(folds(np.arange(loop.nobs), 10)) ** 2).sum(axis=0)
    return loop.information(name)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", ["aic", "aicc", "bic", "cp", "loo", "cv"])
def test_select(seed, name):
    model, loop, drawn = case(seed)
    prior, logs = model_prior(seed * (name in ("aicc", "bic")), drawn, loop)
    values = criterion_values(name, drawn, loop)
    res, best = model.fit(ma.Select(name, model_prior=prior)), np.argmin(values - 2 * logs)
    want = loop.average(np.arange(len(values)) == best)
    close(loop.aligned(res.weights), want.weights)
    close(res.criterion, values[best])
    check_moments(res, want)
    for direction in ("forward", "backward", "both") if seed % 7 == 0 else ():
        res = model.fit(ma.Select(name, stepwise=direction, model_prior=prior))
        end = loop.steps(values - 2 * logs, direction)
        assert res.weights.to_dict() == {loop.labels[end]: 1.0}
        close(res.criterion, values[end])


COVARIANCES = [
    ("HC0", {}),
    ("HC1", {"use_t": True}),
    ("HC2", {}),
    ("HC3", {}),
    ("cluster", {"groups": "c"}),
    ("cluster", {"groups": "c", "use_t": True}),
    ("cluster", {"groups": "c", "use_correction": False, "df_correction": False, "use_t": True}),
    ("HAC", {"maxlags": 3}),
    ("HAC", {"maxlags": 1, "kernel": "uniform", "use_correction": True}),
]


@pytest.mark.parametrize("seed", range(2 * len(COVARIANCES)))
def test_robust_errors(seed):
    model, _, drawn = case(seed % 14)
    cov_type, options = COVARIANCES[seed % len(COVARIANCES)]
    own = {**options, "groups": drawn.data.c.to_numpy()} if "groups" in options else options
    method = ["aic", "mallows", "jackknife", "cv", "equal", ma.Select("bic")][seed % 6]
    loop = drawn.loop(cov_type=cov_type, cov_kwds=own)
    res = model.fit(method, cov_type=cov_type, cov_kwds=options)
    check_all(res, loop.average(loop.aligned(model.fit(method).weights)), NEW)
    close(res.full_model.conf_int(), loop.full.conf_int())


def test_clusters_two_ways():
    data = frame(0, 200).assign(c=np.arange(200) // 8, d=np.arange(200) % 23)
    loop = oracle.Loop(
        "y", ["x0", "x1"], data, cov_type="cluster", cov_kwds={"groups": data[["c", "d"]].values}
    )
    model = ma.ModelAverage.from_formula("y ~ x0 + x1", data)
    for groups in (["c", "d"], data[["c", "d"]], data[["c", "d"]].to_numpy()):
        res = model.fit("aic", cov_type="cluster", cov_kwds={"groups": groups})
        check_all(res, loop.smoothed("aic"), NEW)


def test_a_negative_sandwich_variance_is_told():
    data = frame(0).assign(y=np.resize([1.0, -1.0], 60))
    res = ma.ModelAverage.from_formula("y ~ x0", data).fit(
        cov_type="HAC", cov_kwds={"maxlags": 1, "kernel": "uniform"}
    )
    with pytest.warns(ma.InferenceWarning, match="not positive semidefinite"):
        assert (res.bse >= 0).all()


@pytest.mark.parametrize("seed", range(7))
@pytest.mark.parametrize("cut", [{"top": 3}, {"delta": 4.0}, {"mass": 0.9}])
def test_restrict(seed, cut):
    model, loop, drawn = case(seed)
    method = "bma" if seed % 2 else "aic"
    before = (loop.bayes(loop.nobs) if seed % 2 else loop.smoothed("aic")).weights
    ranks = np.argsort(np.argsort(-before))
    inside = {
        "top": ranks < 3,
        "delta": -2 * np.log(before / before.max()) <= 4,
        "mass": (before * (ranks < ranks[:, None])).sum(axis=1) < 0.9,
    }[next(iter(cut))]
    models = [loop.models[k] for k in np.flatnonzero(inside)]
    few = oracle.Loop("y", loop.terms, loop.data, models, together=drawn.together, **drawn.options)
    want = few.bayes(loop.nobs) if seed % 2 else few.smoothed("aic")
    check_all(model.fit(method).restrict(**cut), want, NEW)


@pytest.mark.parametrize("seed", range(7))
def test_single_models(seed):
    model, loop, _ = case(seed)
    res, want = model.fit("aic"), loop.smoothed("aic")
    _, _, (mean, var), noise = want.predictions(NEW)
    for k in (0, len(loop.models) // 2, -1):
        single = res.submodel(loop.labels[k])
        assert list(single.params.index) == list(np.array(loop.names)[loop.holds[k]])
        close(single.params, loop.fits[k].params)
        close(single.pvalues, loop.fits[k].pvalues)
        close(single.bic, loop.fits[k].bic)
        close(single.predict(NEW), mean[k])
        prediction = single.get_prediction(NEW)
        close(prediction.summary_frame()[["mean", "mean_se"]], np.c_[mean[k], np.sqrt(var[k])])
        close(prediction.se_obs, np.sqrt(var[k] + noise[k]))
    for name in ("pvalues", "tvalues"):
        with pytest.raises(AttributeError, match="full_model.*inclusion"):
            getattr(res, name)
