"""Effects against statsmodels and a brute-force loop, and under changes that must not matter."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from agreement import ALPHA, Problem, check_quantiles, close, frame
from scipy import special, stats

import modelavg as ma
from modelavg.results import scenarios

FIGURES = ["coef", "std_err", "within", "between"]
SPLINE = "bs(x1, df=4, lower_bound=-9, upper_bound=9)"


@pytest.fixture(scope="module")
def data():
    data, rng = frame(4, 200), np.random.default_rng(4)
    return data.assign(
        z=1 * (rng.random(200) < special.expit(data.signal)),
        k=rng.poisson(np.exp(0.5 + data.signal / 3) * rng.gamma(2, 1 / 2, 200))
        * (rng.random(200) < special.expit(1.5 + data.x2 - data.x2.mean())),
        grade=np.digitize(data.y, [1.5, 2.7]),
        d=1 * (data.h == "u"),
        size=np.exp(data.x3),
    )


def fit(formula, data, method="aic", **options):
    return ma.ModelAverage.from_formula(formula, data, **options).fit(method)


@pytest.mark.parametrize("at", ["overall", "mean", {"x1": 0.5}])
@pytest.mark.parametrize(
    ("family", "theirs", "response"),
    [("logit", smf.logit, "z"), ("probit", smf.probit, "z"), ("poisson", smf.poisson, "k")],
)
def test_one_candidate_agrees_with_statsmodels(data, family, theirs, response, at):
    formula = f"{response} ~ x0 + x1 + d"
    where = {"at": at} if isinstance(at, str) else {"atexog": {2: 0.5}}
    model = theirs(formula, data).fit(disp=False, tol=1e-12)
    want = model.get_margeff(dummy=True, **where).summary_frame().to_numpy()
    ours = fit(formula, data, family=family, keep=["x0", "x1", "d"]).get_margeff(at).summary_frame()
    assert list(ours.index) == ["x0", "x1", "d"] and not ours.between.any()
    # statsmodels' probit takes the expected information for its errors only as a GLM.
    columns = ["coef"] if family == "probit" else ["coef", "std_err", "lower", "upper"]
    close(ours[columns], want[:, [0, 1, 4, 5][: len(columns)]], 1e-6)
    close(ours[["full_coef", "full_lower", "full_upper"]], ours[["coef", "lower", "upper"]])


def brute_force(want, data, scenarios):
    """By model: the sum of `factor` times the mean at changed data, and its variance."""
    loop, value, gradient = want.loop, 0.0, 0.0
    share = loop.precision / loop.precision.sum()
    for factor, changes in scenarios:
        rows = np.asarray(patsy.build_design_matrices([loop.info], data.assign(**changes))[0])
        linear = want.params @ rows.T + loop.offset
        slope = 1 + 0 * linear if loop.family is None else loop.family.link.inverse_deriv(linear)
        value = value + factor * loop.inverse_link(linear) @ share
        gradient = gradient + factor * (slope * share) @ rows
    return value, np.einsum("ki,kij,kj->k", gradient, want.cov, gradient)


CASES = {
    "ols": ("y", None, {"sample_weight": "w", "offset": "o"}, {}),
    "robust": ("y", None, {}, {"cov_type": "HC3"}),
    "logit": ("z", sm.families.Binomial(), {}, {"cov_type": "HC0"}),
    "poisson": ("k", sm.families.Poisson(), {"sample_weight": "w", "offset": "o"}, {}),
}


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("name", CASES)
def test_many_candidates_agree_with_a_loop(data, name, monkeypatch):
    monkeypatch.setattr(scenarios, "_LEAST_ROWS", 120)
    monkeypatch.setattr(scenarios, "_ROOM", 1)  # so that the rows come in pieces
    response, family, options, covariance = CASES[name]
    data = data.assign(y=data[response])
    terms = ["x0", "g", SPLINE, "np.log(size)", "x0:g"]
    drawn = Problem(terms, data, family=family, **options)
    res, want = drawn.model.fit("aic", **covariance), drawn.loop(**covariance).smoothed("aic")
    steps = {"x0": 1e-5, "x1": 1e-5, "size": 1e-7}
    plans = {
        v: [(sign / (2 * h), {v: data[v] + sign * h}) for sign in (1, -1)] for v, h in steps.items()
    }
    plans |= {f"g[T.{level}]": [(1, {"g": level}), (-1, {"g": "a"})] for level in "bc"}
    table = res.get_margeff().summary_frame(ALPHA)
    assert list(table.index) == ["x0", "g[T.b]", "g[T.c]", "x1", "size"]
    loc, var = np.transpose([brute_force(want, data, plans[row]) for row in table.index], (1, 2, 0))
    mean, within, between = want.split(loc, var)
    close(table[FIGURES], np.c_[mean, np.sqrt(within + between), within, between], 1e-6)
    check_quantiles(table[["lower", "upper"]], want, loc, var, 1e-5)
    critical = stats.t.isf(ALPHA / 2, want.df[-1] if name == "ols" else np.inf)
    close(table.full_upper, loc[-1] + critical * np.sqrt(var[-1]), 1e-6)

    curve = res.effect("x1", {"x1": [-1, 0.5], "x0": 0.2}, "g", alpha=ALPHA)
    plans = [[(1, {"g": g, "x1": x, "x0": 0.2})] for g, x in curve.index]
    loc, var = np.transpose([brute_force(want, data, plan) for plan in plans], (1, 2, 0))
    mean, within, between = want.split(loc, var)
    close(curve[FIGURES], np.c_[mean, np.sqrt(within + between), within, between], 1e-7)
    close(curve.full_coef, loc[-1], 1e-7)


@pytest.mark.parametrize("method", ["aic", "bma", "cv", "wals"])
@pytest.mark.parametrize(("response", "family"), [("y", None), ("z", "logit")])
def test_a_curve_at_fixed_values_is_the_prediction(data, response, family, method):
    res = fit(f"{response} ~ x0 * g + x1", data, method, family=family)
    curve = res.effect("x0", {"g": "b", "x1": 1.0})
    assert (curve.index[0], curve.index[-1]) == (data.x0.min(), data.x0.max())
    assert ("full_coef" in curve) == (method != "bma") == ("guaranteed" in curve.attrs["note"])
    prediction = res.get_prediction(pd.DataFrame({"x0": curve.index, "g": "b", "x1": 1.0}))
    want = prediction.summary_frame(method="mixture")
    close(curve[["coef", "std_err", "lower", "upper"]], want.iloc[:, :4], 1e-7)


@pytest.mark.parametrize("at", ["overall", "mean"])
@pytest.mark.parametrize(("response", "family"), [("y", None), ("z", "logit")])
def test_centring_units_and_reference_levels_do_not_matter(data, response, family, at):
    def table(terms, data):
        res = fit(f"{response} ~ {terms}", data, family=family)
        return pickle.loads(pickle.dumps(res)).get_margeff(at).summary_frame()

    want = table("x0 * g + bs(x1, df=4)", data)
    close(table("center(x0) * C(g, Treatment('c')) + bs(x1, df=4)", data), want, 1e-6)
    moved = table("x0 * C(g, Sum) + bs(x1, df=4)", data.assign(x0=data.x0 + 2000, x1=data.x1 * 1e8))
    close(moved[:3], want[:3], 1e-6)
    close(moved.loc["x1", ["coef", "upper"]] * 1e8, want.loc["x1", ["coef", "upper"]], 1e-6)


@pytest.mark.parametrize("method", ["bma", "mallows", "jackknife", "wals", ma.Select("bic")])
def test_a_plain_regressor_has_its_coefficient(data, method):
    model = ma.ModelAverage(data.y, sm.add_constant(data[["x0", "x1", "d"]]).to_numpy())
    res = model.fit(method)
    table = res.get_margeff().summary_frame()
    close(table[["coef", "std_err"]], np.c_[res.params, res.bse][1:])
    close(table[["lower", "upper"]], res.conf_int(method="mixture")[1:])


FAMILIES = {
    "k": [
        "negative-binomial",
        ma.ZeroInflated(inflation="x2 + x0"),
        ma.Mixed("c", family="poisson"),
    ],
    "grade": ["ordinal", "multinomial"],
    "size": [ma.Cox("z"), ma.Quantile(0.3)],
    "z": [ma.Custom(lambda y, x: sm.Probit(y, x).fit(disp=False))],
}


@pytest.mark.parametrize(("response", "family"), [(y, f) for y in FAMILIES for f in FAMILIES[y]])
def test_every_family_agrees_with_its_predictions(data, response, family):
    res = fit(f"{response} ~ x0 + d", data, family=family)
    table = res.get_margeff().summary_frame()

    over_groups = {"random_effects": "average"} if isinstance(family, ma.Mixed) else {}

    def mean(**changes):
        return res.predict(data.assign(**changes), **over_groups).mean()

    slope = (mean(x0=data.x0 + 1e-5) - mean(x0=data.x0 - 1e-5)) / 2e-5
    close(table.coef["x0"], slope, 1e-6)
    close(table.coef["d"], mean(d=1) - mean(d=0), 1e-9, 1)
    at = {"x0": 0.3, "d": 1} | ({"x2": 0.0} if "x2" in table.index else {})
    want = res.get_prediction(pd.DataFrame(at, [0]), **over_groups).summary_frame()
    ours = res.effect("x0", at)[["coef", "std_err", "full_lower", "full_upper"]]
    close(ours, want.iloc[:, :4], 1e-6)
    assert "dy/dx" in res.get_margeff().summary().as_text() and res.plot_effect("x0", by="d", top=2)


def test_a_multinomial_agrees_with_statsmodels(data):
    want = smf.mnlogit("grade ~ x0 + x1", data).fit(disp=False).get_margeff()
    res = fit("grade ~ x0 + x1", data, family="multinomial", keep=["x0", "x1"])
    table = res.get_margeff().summary_frame()
    assert table.index[1] == ("x0", 1)
    close(table[["coef", "std_err"]], np.c_[want.margeff.ravel(), want.margeff_se.ravel()], 1e-6)


def test_absorbed_effects_are_kept_dummies(data):
    options = {"method": "equal", "sample_weight": "w"}
    ours = fit("y ~ x0 * d", data, absorb="c", **options)
    want = fit("y ~ x0 * d + C(c)", data, keep="C(c)", **options)
    close(ours.get_margeff().summary_frame(), want.get_margeff().summary_frame()[:2])
    close(ours.effect("d", by="x0"), want.effect("d", by="x0"))


@pytest.mark.parametrize(
    ("response", "theirs", "family"),
    [("y", smf.ols, None), ("z", smf.logit, "logit"), ("grade", smf.mnlogit, "multinomial")],
)
def test_models_fitted_elsewhere(data, response, theirs, family):
    data = data.assign(third=data.c % 3)
    formulas = [f"{response} ~ {terms}" for terms in ("x0", "x0 * C(third) + np.log(size)")]
    options = {} if family is None else {"disp": False, "tol": 1e-12}
    res = ma.average([theirs(formula, data).fit(**options) for formula in formulas], "equal")
    want = ma.ModelAverage.from_formulas(formulas, data, family=family).fit("equal")
    table = want.get_margeff().summary_frame()
    close(res.get_margeff().summary_frame(), table, 1e-6)
    close(res.effect("third"), want.effect("third"), 1e-6)


def test_a_lag_is_a_variable_of_its_own(data):
    res = fit("y ~ x0 + lag(x0)", data, offset=data.o.to_numpy())
    table = res.get_margeff().summary_frame()
    close(table.coef[["x0", "lag(x0)"]], res.params[1:])


def test_an_exposure_follows_its_variable(data):
    res = fit("k ~ np.log(size)", data, family="poisson", exposure="size", keep="np.log(size)")
    slope = (1 + res.params.iloc[1]) * (res.fittedvalues / data["size"]).mean()
    close(res.get_margeff().summary_frame().coef, [slope], 1e-7)


def test_a_slope_at_zero_of_a_widely_spread_variable(data):
    income = np.exp(10 + data.x3) * data.d
    res = fit("y ~ np.log1p(income)", data.assign(income=income))
    close(res.get_margeff().summary_frame().coef, res.params[1:] * np.mean(1 / (1 + income)), 1e-6)


def test_a_step_is_no_slope(data):
    data = data.assign(age=data.c * 1.0)
    res = fit("y ~ age + I(age >= 5)", data, "equal")
    with pytest.warns(ma.InferenceWarning, match=r"leaves out the steps of 'I\(age >= 5\)'"):
        close(res.get_margeff().summary_frame().coef, [res.params["age"]])
    for term, reason in {"I(age >= 5)": "only by steps", "np.sqrt(age)": "no finite slope"}.items():
        with pytest.warns(ma.InferenceWarning, match=f"'age' is NaN.*{reason}"):
            table = fit(f"z ~ x0 + {term}", data, family="logit").get_margeff().summary_frame()
        assert table.loc["age"].isna().all() and table.loc["x0"].notna().all()


@pytest.mark.filterwarnings("ignore:The likelihood has no maximum")
def test_separation(data):
    empty = data.assign(z=data.z * (data.g != "a"))
    res = fit("z ~ x0 + g", empty, family="logit", keep=["x0", "g"])
    rest = smf.logit("z ~ x0 + g", empty[empty.g != "a"]).fit(disp=False)
    table = res.get_margeff().summary_frame()
    close(table.coef["x0"], rest.get_margeff().margeff[-1] * (empty.g != "a").mean(), 1e-7)
    close(table.coef["g[T.b]"], rest.predict(empty.assign(g="b")).mean(), 1e-7)
    close(res.effect("g").loc["a", ["coef", "lower", "upper"]], [0, 0, 1])
    with pytest.warns(ma.InferenceWarning, match="'x0' is NaN, since it separates"):
        fit("z ~ x0", data.assign(z=1 * (data.x0 > 0)), family="logit").get_margeff()


@pytest.mark.filterwarnings("ignore:The likelihood has no maximum")
def test_hazards_beside_a_level_with_no_events(data):
    res = fit("size ~ x0 + g", data.assign(z=data.z * (data.g != "c")), family=ma.Cox("z"))
    want = [res.predict(data.assign(g=level)).mean() for level in "abc"]
    close(res.effect("g").coef, want, 1e-7)


def test_without_a_full_model(data):
    fits = [smf.ols(formula, data).fit() for formula in ("y ~ x0", "y ~ x1")]
    effects = ma.average(fits).get_margeff()
    assert effects.summary_frame().filter(like="full_").isna().all(axis=None)
    assert "cannot be fitted" in effects.summary().as_text()


def test_the_summary_and_the_plot(data):
    res = fit("z ~ x0 + g", data, family="logit")
    summary = res.get_margeff().summary(labels={"g": "Group", "z": "R&D"})
    assert list(summary.tables[0].index) == ["x0", "Group: b", "Group: c"]
    assert "guaranteed coverage" in " ".join(summary.as_text().split())
    ax, curve = res.plot_effect("x0", top=2).axes[0], res.effect("x0")
    close(ax.lines[-1].get_ydata(), curve.coef)
    by_model = [res.predict(data.assign(x0=x), by_model=True).mean() for x in curve.index[:3]]
    close([line.get_ydata()[:3] for line in ax.lines[:2]], np.transpose(by_model)[:2])
    close(np.array(ax.collections[-1].get_segments())[:, 0, 0], np.sort(data.x0))
    assert [text.get_text() for text in res.plot_effect("g").axes[0].get_xticklabels()] == [*"abc"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.get_margeff("median"), "'overall', 'mean'"),
        (lambda res: res.get_margeff({"g": "q"}), "levels are 'a', 'b', 'c'"),
        (lambda res: res.get_margeff({"size": [1, 2]}), "one value"),
        (lambda res: res.get_margeff({"size": np.nan}), "finite number"),
        (lambda res: res.effect("np.log(size)"), "not a variable.*Did you mean 'size'"),
        (lambda res: res.effect("g", by="g"), "another variable"),
        (lambda res: res.effect("size", {"size": [-1]}), "undefined"),
        (lambda res: res.effect("size", {"size": np.arange(1, 9000)}), "limit"),
    ],
)
def test_refusals(data, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(fit("y ~ np.log(size) + g", data))


def test_what_has_no_effects_is_refused(data):
    with pytest.raises(ValueError, match="no variable"):
        fit("y ~ 1", data).get_margeff()
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit("y ~ x0.rank()", data).get_margeff()
    both = data[["x0", "x1"]].to_numpy()  # noqa: F841
    with pytest.raises(ValueError, match="'both' is a matrix"):
        ma.ModelAverage.from_formula("y ~ both", data).fit().get_margeff()
    family = ma.Custom(lambda y, x: sm.ZeroInflatedPoisson(y, x).fit(disp=False, maxiter=200))
    with pytest.raises(ValueError, match="predict otherwise"):
        fit("k ~ x0", data, family=family).get_margeff()
    with pytest.raises(TypeError, match="no predictions"):
        ma.average([ma.Estimates(pd.Series({"a": 1.0}), np.eye(1))], "equal").get_margeff()


@pytest.mark.parametrize("method", ["equal", ma.Fixed({"1": 0.3, "x1": 0.7})])
def test_instrumental_variables(data, method):
    res = fit("y ~ x0 + x1", data, method, family=ma.IV("x0", "x2 + x3"))
    table = res.get_margeff().summary_frame()
    close(table[["coef", "std_err"]], np.c_[res.params, res.bse][1:])
    close(table[["full_lower", "full_upper"]], res.conf_int()[1:])
    close(res.effect("x0", {"x0": [1.0]}).coef, [res.predict(data.assign(x0=1.0)).mean()])
