"""The table of models, specifications, extreme bounds and jointness, against plain loops."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats

import modelavg as ma
from modelavg.exceptions import InferenceWarning, ModelAverageWarning
from modelavg.results import coverage

from_formula = ma.ModelAverage.from_formula
TERMS = ("a", "b", "c", "g")
LABELS = [" + ".join(s) or "1" for k in range(5) for s in itertools.combinations(TERMS, k)]
#: The response, and the options of the model, of our fit and of statsmodels'.
CASES = {
    "bic": ("y", {}, {}, {}),
    "few listed": ("y", {}, {"retain": 3}, {}),
    "sampled": ("y", {}, {"search": ma.MCMC(500, chains=16), "retain": 3}, {}),
    "mallows": ("y", {}, {"method": "mallows"}, {}),
    "selected": ("y", {}, {"method": ma.Select("aic", stepwise="forward")}, {}),
    "robust": ("y", {}, {"cov_type": "HC3", "retain": 3}, {"cov_type": "HC3"}),
    "logit": ("z", {"family": "logit"}, {"retain": 3}, {"disp": False, "tol": 1e-12}),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, sample):
    """Our results, each candidate's by statsmodels, and each candidate's weight."""
    response, model, ours, theirs = CASES[request.param]
    res = from_formula(f"{response} ~ a + b + c + g", sample, **model).fit(**ours)
    kind = smf.logit if model else smf.ols
    fits = {label: kind(f"{response} ~ {label}", sample).fit(**theirs) for label in LABELS}
    weights = pd.Series({label: np.exp(-fit.bic / 2) for label, fit in fits.items()})
    if "method" in ours:
        weights = res.weights.reindex(LABELS, fill_value=0)
    return res, fits, weights / weights.sum()


def specifications(fits, weights, name, alpha):
    rows = {
        label: [fit.params[name], fit.bse[name], *fit.conf_int(alpha).loc[name], weights[label]]
        for label, fit in fits.items()
        if name in fit.params
    }
    return pd.DataFrame(rows, ["coef", "std_err", "lower", "upper", "weight"]).T


def test_model_table(case):
    res, fits, _ = case
    table = res.model_table()
    assert list(table.index) == list(res.weights.index)
    assert list(table.columns[:-3]) == [*res.params.index, "n_params", "llf"]
    assert table.attrs == {"n_covered": len(table), "n_candidates": 16}
    for label, row in table.iterrows():
        assert_allclose(row[:6], fits[label].params.reindex(res.params.index), rtol=1e-6)
        assert_allclose(row[["n_params", "llf"]], [len(fits[label].params), fits[label].llf])
    criterion = res.models[table.columns[-3]]
    assert_allclose(
        table.iloc[:, -3:], np.c_[criterion, criterion - criterion.min(), res.weights], atol=1e-9
    )
    assert res.model_table(1).equals(table[:1])


def test_specifications_cover_every_candidate(case):
    res, fits, weights = case
    table, expected = res.specifications("b", 0.1), specifications(fits, weights, "b", 0.1)
    assert len(table) == 8 and "all 16 candidates" in str(table)
    assert_allclose(table.loc[expected.index, expected.columns], expected, rtol=1e-6)


def test_extreme_bounds(case):
    res, fits, weights = case
    for name, row in res.extreme_bounds(0.2).iterrows():
        own = specifications(fits, weights, name, 0.2)
        significant = [fits[label].pvalues[name] < 0.2 for label in own.index]
        positive = own.coef > 0
        below = [fits[label].pvalues[name] / 2 for label in own.index]
        below = np.where(positive, below, 1 - np.array(below)) @ own.weight
        below = below / own.weight.sum() if own.weight.any() else np.nan
        expected = {
            "lower": own.lower.min(),
            "upper": own.upper.max(),
            "robust": all(significant) and positive.nunique() == 1,
            "share_positive": positive.mean(),
            "share_significant": np.mean(significant),
            "cdf0": max(below, 1 - below),
            "n_models": len(own),
        }
        assert row.to_dict() == pytest.approx(expected, rel=1e-6, nan_ok=True)


def measures(weights, first, second):
    has = np.array(
        [[term in label.split(" + ") for label in weights.index] for term in (first, second)]
    )
    neither, one, other, both = np.bincount(2 * has[0] + has[1], weights, 4)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "doppelhofer-weeks": np.log(both * neither / (one * other)),
            "ley-steel": both / (one + other),
            "yule": (both * neither - one * other) / (both * neither + one * other),
        }


@pytest.mark.parametrize("case", ["bic", "few listed", "mallows", "logit"], indirect=True)
def test_jointness(case):
    res, _, weights = case
    for first, second in itertools.permutations(TERMS, 2):
        for measure, expected in measures(weights, first, second).items():
            assert_allclose(res.jointness(measure).loc[first, second], expected, rtol=1e-6)
    assert np.isnan(np.diag(res.jointness())).all()


def test_jointness_of_terms_beyond_doubt(sample):
    data = pd.concat([sample] * 30).assign(y=lambda d: d.a + d.b + 0.01 * d.e)
    bic = {label: smf.ols(f"y ~ c + {label}", data).fit().bic for label in ("1", "a", "b", "a + b")}
    table = from_formula("y ~ a + b + c", data, keep="c").fit().jointness()
    assert list(table) == ["a", "b"]
    assert_allclose(table.loc["a", "b"], (bic["a"] + bic["b"] - bic["1"] - bic["a + b"]) / 2)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(80, 14)) + rng.normal(size=(80, 1))).add_prefix("x")
    data["y"] = data.to_numpy()[:, :6] @ [1.5, 1.5, 0.3, 0.3, 0.2, 0.2] + rng.normal(size=80)
    return from_formula("y ~ . + x2:x3", data, candidates=ma.AllSubsets(exclusive=["x4", "x5"]))


def test_after_sampling_a_pair_is_right_or_nan(wide):
    exact, sampled = (wide.fit("aic", search=s).jointness() for s in ("enumerate", "mcmc"))
    assert np.isfinite(exact.loc["x0", "x1"]) and np.isnan(sampled.loc["x0", "x1"])
    assert (sampled.loc["x2", "x2:x3"], sampled.loc["x4", "x5"]) == (np.inf, -np.inf)
    resolved = np.isfinite(sampled.to_numpy())
    assert resolved.sum() > 60
    assert_allclose(sampled.to_numpy()[resolved], exact.to_numpy()[resolved], atol=0.4)


def test_where_all_are_too_many_it_says_so(wide, monkeypatch):
    whole = wide.fit("aic", retain=50)
    exact, bounds = whole.jointness().to_numpy(), whole.extreme_bounds()
    monkeypatch.setattr(coverage, "_MOST", 1000)
    res = wide.fit("aic", retain=50)
    with pytest.warns(InferenceWarning, match="only 50 of 15,360 candidates"):
        assert not (res.extreme_bounds()["lower"] < bounds["lower"] - 1e-9).any()
    assert len(table := res.specifications("x0")) == 50 and "50 of 15,360" in str(table)
    known = ~np.isnan(found := res.jointness().to_numpy())
    assert known.sum() > 150 and not known[0, 1]
    assert_allclose(found[known], exact[known], atol=1e-4)


@pytest.mark.filterwarnings("ignore::modelavg.exceptions.ConvergenceWarning")
def test_a_guided_search_makes_no_more_fits(wide):
    data = wide.data.assign(y=wide.data.y > 0)
    res = from_formula("y ~ .", data, family="logit").fit(search=ma.Guided(200))
    with pytest.warns(InferenceWarning, match="of 16,384 candidates"):
        res.extreme_bounds()
    res.model_table(), res.specifications("x0"), res.jointness()
    assert res.n_fitted <= 200


def test_after_restrict_the_candidates_are_those_that_stay(sample):
    res = from_formula("y ~ a + b + c", sample).fit().restrict(top=3)
    assert res.specifications("Intercept")["weight"].equals(res.weights)
    assert "all 3 candidates" in str(res.extreme_bounds())


OTHERS = {
    "bma": lambda d: from_formula("y ~ a*b + g", d).fit(ma.BMA("hyper-g")),
    "nested": lambda d: from_formula("y ~ a + b + g", d, candidates="nested").fit("jackknife"),
    "listed": lambda d: ma.ModelAverage.from_formulas(["y ~ a", "y ~ b", "y ~ a + g"], d).fit(
        "equal"
    ),
    "given": lambda d: from_formula("y ~ a + b", d).fit(ma.Fixed({"a": 0.3, "a + b": 0.7})),
    "counts": lambda d: from_formula("k ~ a + b", d, family="negative-binomial").fit("bma"),
    "levels": lambda d: from_formula("g ~ a + b", d, family="multinomial").fit("aic"),
    "elsewhere": lambda d: ma.average([smf.ols(f"y ~ {t}", d).fit() for t in ("a", "b", "a + b")]),
}


@pytest.mark.parametrize("kind", OTHERS)
def test_the_models_add_up_to_the_average(sample, kind):
    res = OTHERS[kind](sample)
    table, name = res.model_table(), res.params.index[-1]
    assert table["weight"].is_monotonic_decreasing
    assert_allclose(table["weight"] @ table[res.params.index].fillna(0), res.params, atol=1e-12)
    own = res.specifications(name)
    mean = own.weight @ own.coef
    assert_allclose(mean, res.params[name])
    assert_allclose(own.weight @ (own.std_err**2 + own.coef**2) - mean**2, res.bse[name] ** 2)
    positive = res.prob_positive
    assert_allclose(res.extreme_bounds()["cdf0"], np.maximum(positive, 1 - positive))
    assert res.plot_jointness().axes and res.plot_specifications(name).axes


@pytest.mark.parametrize("method", [ma.InformationCriterion("aic", dispersion="auto"), "bma"])
@pytest.mark.filterwarnings("ignore:'k' is overdispersed")
def test_the_weights_past_those_listed_are_the_fits_own(sample, method):
    model = from_formula("k ~ a + b + c", sample, family="poisson")
    few, every = (model.fit(method, retain=count).specifications("b") for count in (2, 8))
    pd.testing.assert_frame_equal(few, every)


def test_a_coefficient_that_diverges_is_not_robust(sample):
    data = sample.assign(k=sample.k.clip(upper=3) * (sample.g != "w"))
    with pytest.warns(ModelAverageWarning):
        res = from_formula("k ~ a + g", data, family="poisson").fit()
    assert res.model_table()["g[T.w]"].iloc[0] == -np.inf
    row = res.extreme_bounds().loc["g[T.w]"]
    assert (row.lower, row.upper, row.share_significant) == (-np.inf, np.inf, 0)
    assert np.isnan(row.cdf0) and res.plot_specifications("g[T.w]").axes


def test_names(sample):
    data = sample.assign(weight=sample.a, union=sample.b > 0)
    res = from_formula("y ~ weight + union + g", data).fit()
    assert res.model_table().columns.is_unique and 'Q("weight")' in res.model_table()
    assert res.specifications("union").equals(res.specifications("union[T.True]"))
    with pytest.raises(ValueError, match=r"Did you mean 'g\[T.v\]'"):
        res.specifications("g")
    with pytest.raises(ValueError, match="'ley-steel'"):
        res.jointness("ley")


def test_wals_has_no_models_to_compare(sample):
    res = from_formula("y ~ a + b", sample).fit("wals")
    calls = res.model_table, res.extreme_bounds, res.jointness, lambda: res.specifications("a")
    for call in (
        *calls,
        lambda: res.conf_int(conditional=True),
        lambda: res.bootstrap(2).inclusion,
    ):
        with pytest.raises(AttributeError, match="WALS"):
            call()


@pytest.mark.parametrize("case", ["bic"], indirect=True)
def test_conditional_intervals(case):
    res, fits, weights = case
    own = specifications(fits, weights, "c", 0.1)
    parts = stats.t([fits[label].df_resid for label in own.index], own.coef, own.std_err)

    def excess(x, level):
        return np.average(parts.cdf(x), weights=own.weight) - level

    expected = [optimize.brentq(excess, -5, 5, (level,)) for level in (0.05, 0.95)]
    assert_allclose(res.conf_int(0.1, conditional=True).loc["c"], expected, rtol=1e-6)
    wald = stats.norm(res.conditional_params, res.conditional_bse).interval(0.95)
    assert_allclose(res.conf_int(method="wald", conditional=True).T, wald)
    with pytest.raises(ValueError, match="does not go with"):
        res.conf_int(method="full-model", conditional=True)


@pytest.mark.parametrize("case", ["bic"], indirect=True)
def test_the_plots_show_the_tables(case):
    res = case[0]
    curve, grid = res.plot_specifications("b", labels={"c": "$5 & <c>"}).axes
    own = res.specifications("b").sort_values("coef")
    points = np.vstack([line.get_xydata() for line in curve.lines if line.get_marker() == "o"])
    assert_allclose(points[np.argsort(points[:, 0]), 1], own.coef)
    terms = [text.get_text().replace("$5 & <c>", "c") for text in grid.get_yticklabels()]
    marks = [[term in label.split(" + ") for label in own.index] for term in terms]
    assert sorted(terms) == ["a", "c", "g"]
    assert_allclose(grid.collections[0].get_array(), marks)

    figure, ax = plt.subplots()
    assert res.plot_jointness("yule", ax, top=3) is figure
    rows, columns = (
        [t.get_text() for t in ticks] for ticks in (ax.get_yticklabels(), ax.get_xticklabels())
    )
    expected = res.jointness("yule").loc[rows, columns].where(np.tri(2, dtype=bool))
    assert_allclose(ax.collections[0].get_array().filled(np.nan), expected)
    cells = [text.get_text() for text in res.plot_jointness().axes[0].texts if text.get_text()]
    assert len({len(text.partition(".")[2]) for text in cells if text[-1].isdigit()}) == 1
