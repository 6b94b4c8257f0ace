"""A candidate whose likelihood has no maximum keeps the weight and the predictions of its limit."""

import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from agreement import close, frame
from scipy import special, stats

import modelavg as ma

pytestmark = pytest.mark.filterwarnings("ignore:The likelihood has no maximum")
COUNTS = np.array([3, 5, 4, 6, 2, 7, 5, 4, 3, 6])
SUBSETS = ["1", "x0", "x1", "g", "x0 + x1", "x0 + g", "x1 + g", "x0 + x1 + g"]


def fit(formula, data, family, method="aic", keep=(), **options):
    return ma.ModelAverage.from_formula(formula, data, family=family, keep=keep).fit(
        method, **options
    )


@pytest.mark.parametrize(
    ("levels", "divergent"), [("ab", ["Intercept", "habitat[T.b]"]), ("ba", ["habitat[T.b]"])]
)
def test_a_habitat_with_no_counts(levels, divergent):
    data = pd.DataFrame({"y": np.r_[[0] * 10, COUNTS], "habitat": np.repeat(list(levels), 10)})
    with pytest.warns(ma.ConvergenceWarning, match=f"habitat is '{levels[0]}'"):
        res = fit("y ~ habitat", data, "poisson", "aicc")
    close(res.models.llf["habitat"], stats.poisson.logpmf(COUNTS, 4.5).sum())
    close(res.inclusion["habitat"], 1, 1e-11)
    close(res.fittedvalues, np.repeat([0, 4.5], 10), 1e-11)
    for values in (res.params, res.bse, res.conf_int()[0], res.conf_int(method="mixture")[1],
                   res.bse_buckland, res.prob_positive, res.full_model.params):  # fmt: skip
        assert list(values.index[values.isna()]) == divergent
    table = res.get_prediction(data.iloc[[0, -1]]).summary_frame()
    close(table.mean_se**2, [0, 0.45])
    close(table.iloc[0].filter(like="_ci_"), [0, np.inf, 0, 0])
    assert f"habitat is '{levels[0]}'" in " ".join(res.summary().as_text().split())
    if levels == "ab":  # both coefficients diverge, but not their sum
        total = res.linear_combination("Intercept + habitat[T.b]")
        close(total[["coef", "std_err"]], [[np.log(4.5), 45**-0.5]])


@pytest.fixture(scope="module")
def rare():
    """A logit in which the level z has a single row."""
    data = frame(3, 120)
    chance = special.expit(data.signal + 2 * (data.g == "b") - 1)
    data["y"] = 1 * (np.random.default_rng(3).random(120) < chance)
    data.loc[data.index[0], ["g", "y"]] = "z", 1
    return data


@pytest.mark.parametrize("link", [sm.families.links.Logit, sm.families.links.Probit])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize("keep", [(), ("g",)])
def test_a_level_with_one_row_is_the_fit_without_that_row(rare, link, cov_type, keep):
    family, labels = sm.families.Binomial(link()), [s for s in SUBSETS if "g" in s or not keep]
    with pytest.warns(ma.ConvergenceWarning, match=r"g is 'z'.*NaN: 'g\[T.z\]'\."):
        res = fit("y ~ x0 + x1 + g", rare, family, keep=keep, cov_type=cov_type)
    fits = [
        smf.glm(f"y ~ {s}", rare.iloc[1:] if "g" in s else rare, family=family).fit(
            tol=1e-12, cov_type=cov_type
        )
        for s in labels
    ]
    weights = oracle.normalised(-np.array([f.aic / 2 + ("g" in s) for f, s in zip(fits, labels)]))
    close(res.weights.sort_values(), np.sort(weights), 1e-7)
    names = fits[-1].params.index
    params, errors = (
        np.array([getattr(f, part).reindex(names, fill_value=0) for f in fits])
        for part in ("params", "bse")
    )
    close(res.params[names], weights @ params, 1e-6)
    close(res.bse[names] ** 2, weights @ (errors**2 + (params - weights @ params) ** 2), 1e-6)
    close(res.conf_int().loc[names], fits[-1].conf_int(), 1e-6)
    close(res.predict(rare[1:]), weights @ [f.predict(rare[1:]) for f in fits], 1e-6)
    limit = [1 if "g" in s else f.fittedvalues.iloc[0] for f, s in zip(fits, labels)]
    close(pickle.loads(pickle.dumps(res)).predict(rare[:1]), [weights @ limit], 1e-7)
    cov = res.cov_params()
    assert cov["g[T.z]"].isna().all() and cov.loc[names, names].notna().all(axis=None)


@pytest.mark.parametrize(
    "method", ["bic", "equal", "cv", ma.Select("aic"), ma.Select("aic", stepwise="forward")]
)
def test_complete_separation(rare, method):
    data = rare.assign(tell=rare.y + rare.x3 / 100)
    with pytest.warns(ma.ConvergenceWarning, match="120 rows improves without end along 'tell'"):
        res = fit("y ~ x0 + tell", data, "logit", method)
    assert res.inclusion["tell"] >= (0.5 if method == "equal" else 1 - 1e-6)
    assert np.isnan(res.params["tell"])
    close(res.submodel("tell").predict(data), data.y, 1e-12)
    assert res.submodel("tell").llf == pytest.approx(0, abs=1e-9)


def test_sampling_keeps_a_separated_term(rare):
    data = rare.assign(y=rare.y * (rare.g != "a"))
    exact, sampled = (
        fit("y ~ x0 + x1 + x2 + x3 + h + g", data, "logit", search=search)
        for search in ("enumerate", ma.MCMC(4000))
    )
    close(sampled.inclusion, exact.inclusion, 0.02, 1)
    assert sampled.params.isna().equals(exact.params.isna())


def test_a_cell_of_an_interaction_is_named(rare):
    data = rare[1:].assign(y=lambda d: d.y * ((d.g != "b") | (d.h != "u")))
    with pytest.warns(ma.ConvergenceWarning, match="where g is 'b' and h is 'u'\\."):
        fit("y ~ g * h", data, "logit")


@pytest.mark.filterwarnings("error")
def test_a_separated_candidate_with_no_weight_spoils_nothing(rare):
    model = ma.ModelAverage.from_formula("y ~ g", rare, family="logit", candidates="nested")
    assert model.fit(ma.Fixed([1, 0])).params.notna().all()
