"""Absorbed effects against linearmodels, against dummies and against first differences."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from linearmodels import PanelOLS
from linearmodels.datasets import wage_panel
from linearmodels.iv import AbsorbingLS
from numpy.testing import assert_allclose

import modelavg as ma

TERMS, FORMULA, BOTH = ["a", "b", "c"], "y ~ a + b + c", ["firm", "year"]
SUBSETS = [list(s) for size in (1, 2, 3) for s in itertools.combinations(TERMS, size)]
BY_FIRM = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
dummies_allowed = pytest.mark.filterwarnings("ignore:The kept terms have")


def panel(firms=24, years=5, balanced=False, seed=0):
    rng, n = np.random.default_rng(seed), firms * years
    data = pd.DataFrame({"firm": np.arange(n) // years + 100, "year": np.arange(n) % years + 1990})
    effects = rng.normal(size=firms).repeat(years) + np.tile(rng.normal(size=years), firms)
    for name in TERMS:
        data[name] = rng.normal(size=n) + effects
    data["w"], data["o"], data["plant"] = (
        rng.uniform(0.5, 2, n),
        rng.normal(size=n),
        rng.integers(4, size=n),
    )
    data["y"] = 0.6 * data["a"] + 0.2 * data["b"] + 2 * effects + rng.normal(size=n)
    kept = np.full(n, True) if balanced else (rng.random(n) < 0.6) | (data["year"] % 2 == 0)
    return data[kept].sample(frac=1, random_state=seed)


@pytest.fixture(scope="module")
def data():
    return panel()


def absorbed(data, absorb=BOTH, formula=FORMULA, **options):
    return ma.ModelAverage.from_formula(formula, data, absorb=absorb, **options)


def first_draw(data):
    """The firms of the first pairs draw under rng=5, each copy with a label of its own."""
    drawn = 100 + np.random.default_rng([5, 0]).integers(24, size=24)
    return pd.concat([data[data["firm"] == firm].assign(firm=k) for k, firm in enumerate(drawn)])


def with_dummies(data, factors=BOTH, keep=(), **options):
    dummies = [f"C({name})" for name in factors]
    formula = " + ".join([FORMULA, *dummies])
    return ma.ModelAverage.from_formula(formula, data, keep=[*keep, *dummies], **options)


@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("factors", [["firm"], BOTH])
def test_each_candidate_agrees_with_panelols(factors, weight, balanced):
    data = panel(balanced=balanced).set_index(BOTH)
    model, years = absorbed(data, factors, sample_weight=weight), len(factors) > 1
    n, firms, counted = len(data), 24, 5 if years else 1
    fits = model.fit(), model.fit(cov_type="HC1"), model.fit(**BY_FIRM)
    for terms in SUBSETS[2::4]:
        theirs = PanelOLS(
            data["y"],
            data[terms],
            weights=data.get(weight),
            entity_effects=True,
            time_effects=years,
        )
        plain, robust, clustered = (fit.submodel(" + ".join(terms)) for fit in fits)
        usual = theirs.fit()
        assert_allclose(plain.params, usual.params, rtol=1e-7)
        assert_allclose(plain.bse, usual.std_errors, rtol=1e-7)
        assert_allclose(plain.pvalues, usual.pvalues, rtol=1e-5, atol=1e-12)
        assert_allclose(plain.rsquared, usual.rsquared, rtol=1e-7)
        assert_allclose(robust.bse, theirs.fit(cov_type="robust").std_errors, rtol=1e-7)
        raw = theirs.fit(
            cov_type="clustered",
            cluster_entity=True,
            debiased=False,
            auto_df=False,
            count_effects=False,
        )
        reghdfe = firms / (firms - 1) * (n - 1) / (n - len(terms) - counted)
        assert_allclose(clustered.cov_params(), reghdfe * raw.cov, rtol=1e-6)


def test_three_factors_agree_with_absorbingls(data):
    factors = [*BOTH, "plant"]
    res = absorbed(data, factors).fit(cov_type="HC0")
    for terms in SUBSETS[2::2]:
        theirs = AbsorbingLS(data["y"], data[terms], absorb=data[factors].astype("category")).fit()
        ours = res.submodel(" + ".join(terms))
        assert_allclose(ours.params, theirs.params, rtol=1e-6)
        assert_allclose(ours.bse, theirs.std_errors, rtol=1e-6)


def test_effects_nested_in_the_clusters_cost_no_degrees_of_freedom():
    data = wage_panel.load().query("year in (1980, 1987)")
    model = absorbed(data, ["nr", "year"], "lwage ~ union + married + hours + expersq")
    res = model.fit(cov_type="cluster", cov_kwds={"groups": "nr"})
    assert round(res.full_model.bse["union"], 3) == 0.055
    assert res.nobs == 1090


METHODS = ["aic", "aicc", "bic", "mallows", "jackknife", ma.Select("cp")]
PRIORS = [ma.BMA(), ma.BMA("hyper-g-n"), ma.BMA("zellner-siow"), ma.BMA("eb-global")]


@pytest.mark.parametrize("method", METHODS + PRIORS, ids=str)
def test_two_periods_give_the_weights_of_first_differences(method):
    data = panel(60, 2, balanced=True).sort_index()
    changes = data.groupby("firm")[["y", *TERMS]].diff().dropna()
    ours = absorbed(data, "firm", FORMULA + " + C(year)", keep=["C(year)"]).fit(method)
    theirs = ma.ModelAverage.from_formula(FORMULA, changes).fit(method)
    assert_allclose(ours.weights, theirs.weights[ours.weights.index], atol=1e-8)
    assert_allclose(ours.params[TERMS], theirs.params[TERMS], atol=1e-8)
    assert_allclose(ours.bse[TERMS], theirs.bse[TERMS], atol=1e-8)


def test_the_criteria_count_the_rows_that_the_effects_leave(data):
    res, rows = absorbed(data).fit("aic"), len(data) - 24 - 4
    fit = smf.ols("y ~ a + b + C(firm) + C(year)", data).fit()
    llf = -rows / 2 * (np.log(2 * np.pi * fit.ssr / rows) + 1)
    expected = [llf, 4 - 2 * llf, 2 * np.log(rows) - 2 * llf]
    assert_allclose(res.models.loc["a + b", ["llf", "aic", "bic"]].astype(float), expected)
    ours = res.submodel("a + b")
    assert_allclose([ours.llf, ours.aic, ours.bic], expected)
    assert (res.nobs, ours.nobs, ours.df_resid) == (len(data), len(data), fit.df_resid)
    assert list(res.params.index) == TERMS
    assert_allclose(
        res.submodel("1").predict(), smf.ols("y ~ C(firm) + C(year)", data).fit().fittedvalues
    )
    assert "firm (24), year (5)" in str(res.summary())


@dummies_allowed
@pytest.mark.parametrize("factors", [["firm"], BOTH])
@pytest.mark.parametrize(
    "method, options",
    [
        ("mallows", {}),
        ("jackknife", {"cov_type": "HC3"}),
        ("equal", {"cov_type": "HC2"}),
        ("equal", {"cov_type": "cluster", "cov_kwds": {"groups": "plant"}}),
        (ma.BMA(50.0), {}),
        (ma.Select("fic", focus="b"), {"cov_type": "HC1"}),
    ],
    ids=str,
)
def test_what_does_not_depend_on_n_agrees_with_dummies(data, factors, method, options):
    given = {"sample_weight": "w", "offset": "o"}
    ours = absorbed(data, factors, **given).fit(method, **options)
    theirs = with_dummies(data, factors, **given).fit(method, **options)
    assert_allclose(ours.weights, theirs.weights[ours.weights.index], atol=1e-7)
    assert_allclose(ours.bse, theirs.bse[TERMS], rtol=1e-6, atol=1e-9)
    assert_allclose(ours.conf_int(), theirs.conf_int().loc[TERMS], rtol=1e-6, atol=1e-9)
    assert_allclose(ours.resid, theirs.resid, atol=1e-7)
    new = data.head(6).assign(a=np.arange(6.0), year=1991)
    assert_allclose(
        ours.predict(new, by_model=True), theirs.predict(new, by_model=True)[ours.weights.index]
    )
    assert_allclose(ours.full_model.predict(new), theirs.full_model.predict(new))
    if not options:
        for pair in [(ours, theirs), (ours.full_model, theirs.full_model)]:
            frames = (fit.get_prediction(new).summary_frame() for fit in pair)
            assert_allclose(*frames, rtol=1e-6)


@dummies_allowed
@pytest.mark.parametrize("clusters", ["firm", "plant"])
def test_leaving_a_cluster_out_estimates_the_effects_again(data, clusters):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
    models = (build(data, sample_weight="w", keep=["c"]) for build in (absorbed, with_dummies))
    with ma.exceptions.silenced():  # of the few plants
        ours, theirs = (model.fit(ma.WaldCriterion(), **options) for model in models)
    assert_allclose(ours.weights, theirs.weights[ours.weights.index], rtol=1e-7)


def test_a_comparison_says_what_each_fit_absorbs(data):
    res = absorbed(data).fit()
    fits = {"pooled": absorbed(data, None).fit(), "within": res, "full": res.full_model}
    assert str(ma.compare(fits)).count("firm (24), year (5)") == 2


@dummies_allowed
def test_plug_in_weights_agree_with_dummies(data):
    ours, theirs = (b(data).fit(ma.PlugIn("b"), cov_type="HC2") for b in (absorbed, with_dummies))
    assert_allclose([ours.criterion, ours.params["b"]], [theirs.criterion, theirs.params["b"]])


@dummies_allowed
def test_wals_agrees_with_dummies(data):
    ours, theirs = (build(data, keep=["a"]).fit("wals") for build in (absorbed, with_dummies))
    assert_allclose(ours.bse, theirs.bse[TERMS])
    assert_allclose(*(fit.get_prediction(data.head()).se_obs for fit in (ours, theirs)))
    assert_allclose(ours.fittedvalues, theirs.fittedvalues)


@dummies_allowed
def test_instruments_agree_with_dummies(data):
    data = data.assign(z=data["a"] + np.random.default_rng(1).normal(size=len(data)) / 2)
    options = {"family": ma.IV(["a"], "z"), "sample_weight": "w", "treatment": []}
    models = absorbed(data, **options), with_dummies(data, **options)
    ours, theirs = (model.fit("aic", cov_type="HC3") for model in models)
    assert_allclose(ours.bse, theirs.bse[TERMS])
    new = data.head().assign(a=np.arange(5.0))
    assert_allclose(ours.predict(new), theirs.predict(new))
    draws = absorbed(data, **options).fit().bootstrap(2, "pairs", rng=5).draws
    assert_allclose(draws.iloc[0], absorbed(first_draw(data), **options).fit().params)


def test_kept_terms_may_be_under_the_g_prior(data):
    shrunk = absorbed(data, keep=["a"]).fit(ma.BMA(kept="g"))
    listed = [["a"], ["a", "b"], ["a", "c"], ["a", "b", "c"]]
    same = absorbed(data, candidates=listed).fit("bma")
    assert_allclose(shrunk.params, same.params)
    assert_allclose(shrunk.bse, same.bse)


class ByFirm:
    """Three folds of whole firms."""

    def __init__(self, data):
        self.fold = data["firm"].to_numpy() % 3

    def split(self, exog):
        return [(np.flatnonzero(self.fold != k), np.flatnonzero(self.fold == k)) for k in range(3)]


def test_folds_of_whole_firms_predict_the_variation_within_new_firms(data):
    loss = 0.0
    for train, test in ByFirm(data).split(None):
        train, test = data.iloc[train], data.iloc[test]
        fit = smf.wls("y ~ a + b + c + C(firm) + C(year)", train, weights=train["w"]).fit()
        errors = test["y"] - fit.predict(test.assign(firm=train["firm"].iloc[0]))
        loss += smf.wls("e ~ C(firm)", test.assign(e=errors), weights=test["w"]).fit().ssr
    model = absorbed(data, sample_weight="w", candidates=[TERMS])
    assert_allclose(model.fit(ma.CrossValidation(ByFirm(data))).criterion, loss)
    table = ma.evaluate(model, ["bic"], ByFirm(data)).table
    assert_allclose(table["loss"], loss / data["w"].sum())


def test_folds_are_by_the_largest_factor_unless_clusters_are_given():
    data = panel(8, 4, balanced=True)
    model = absorbed(data, ["year", "firm"])
    by_firm = model.fit(ma.CrossValidation(4, clusters="firm"))
    assert model.fit(ma.CrossValidation(4)).criterion == by_firm.criterion
    by_row = model.fit(ma.CrossValidation(len(data), clusters=np.arange(len(data))))
    assert_allclose(by_row.criterion, model.fit("jackknife").criterion)
    with pytest.raises(ValueError, match="only 8 clusters. By default they are the model's groups"):
        model.fit("cv")
    with pytest.warns(ma.InferenceWarning, match="there are only 8"):
        model.fit().bootstrap(2)


@pytest.mark.parametrize("method", ["bic", "bma"])
def test_a_firm_that_is_drawn_twice_is_two_firms(data, method):
    draws = absorbed(data).fit(method).bootstrap(2, "pairs", rng=5).draws
    assert_allclose(draws.iloc[0], absorbed(first_draw(data)).fit(method).params)


@dummies_allowed
@pytest.mark.parametrize("candidates, method", [("nested", "mallows"), ("all", "jackknife")])
def test_wild_and_pairs_draws_agree_with_dummies(data, candidates, method):
    options = {"candidates": candidates, "sample_weight": "w"}
    ours, theirs = absorbed(data, **options).fit(method), with_dummies(data, **options).fit(method)
    draws = theirs.bootstrap(4, "wild", clusters="firm").draws[TERMS]
    assert_allclose(ours.bootstrap(4, "wild").draws, draws, atol=1e-7)
    if method == "jackknife":
        with pytest.warns(ma.InferenceWarning, match="Some resamples cannot estimate"):
            draws = theirs.bootstrap(2, "pairs", clusters="firm").draws[TERMS]
        assert_allclose(ours.bootstrap(2, "pairs").draws, draws, atol=1e-7)


def test_cross_validation_in_a_wild_draw_sees_that_draw(data):
    model = absorbed(data)
    res = model.fit(ma.CrossValidation(3))
    signs = 2.0 * np.random.default_rng([0, 0]).integers(2, size=(2, 24))[0] - 1
    resid = res.full_model.resid
    drawn = data.assign(y=data["y"] - resid + signs[data["firm"] - 100] * resid)
    expected = absorbed(drawn).fit(ma.CrossValidation(3)).params
    assert_allclose(res.bootstrap(2, "wild").draws.iloc[0], expected, atol=1e-8)


def test_every_way_to_give_the_factors(data):
    expected = absorbed(data).fit().bse
    x, y, labels = sm.add_constant(data[TERMS]), data["y"], data[BOTH]
    texts = data.assign(firm=data["firm"].map("f{}".format), year=data["year"].astype("category"))
    formulas = ["y ~ 1", *(f"y ~ {' + '.join(terms)}" for terms in SUBSETS)]
    models = [
        absorbed(texts),
        absorbed(data.set_index(BOTH)),
        absorbed(data, formula="y ~ 0 + a + b + c"),
        absorbed(data[["y", *TERMS, *BOTH]], formula="y ~ ."),
        ma.ModelAverage.from_formulas(formulas, data, absorb=BOTH),
        ma.ModelAverage(y, data[TERMS + BOTH], absorb=BOTH),
        ma.ModelAverage(y, x, absorb=labels),
        ma.ModelAverage(y.to_numpy(), x.to_numpy(), absorb=labels.to_numpy()),
        ma.ModelAverage(y, x, absorb=[labels["firm"], labels["year"].tolist()]),
    ]
    for model in models:
        assert_allclose(model.fit().bse, expected)
    cells = data.assign(cell=data["plant"] * 10_000 + data["year"])
    crossed = absorbed(data, ["firm", ["plant", "year"]]).fit()
    assert_allclose(crossed.bse, absorbed(cells, ["firm", "cell"]).fit().bse)


def test_units_and_origins_change_nothing(data):
    moved = data.assign(y=data["y"] * 1e8, a=data["a"] + 1e6, b=data["b"] * 1e-8, w=data["w"] * 10)
    ours, usual = (absorbed(d, sample_weight="w").fit("aic") for d in (moved, data))
    assert_allclose(ours.weights, usual.weights, rtol=1e-6)
    assert_allclose(ours.predict(moved) / 1e8, usual.predict(data), atol=1e-7)


def test_terms_that_the_effects_explain(data):
    more = data.assign(size=data["firm"] * 1e5, age=data["year"] - data["firm"] / 7)
    with pytest.warns(ma.DataWarning, match="Dropped 'size', 'age': explained by the absorbed"):
        res = absorbed(more, formula=FORMULA + " + size + age").fit()
    assert_allclose(res.predict(more), absorbed(data).fit().fittedvalues)
    with pytest.warns(ma.DataWarning, match="unlike any in the sample in 'age'"):
        res.predict(more.assign(age=0))
    with pytest.warns(ma.CandidateWarning):
        twins = absorbed(more.assign(d=more["a"] + more["age"]), formula="y ~ a + d").fit()
    assert twins.n_models == 3
    with pytest.raises(ValueError, match="explain every regressor"):
        absorbed(more, formula="y ~ size")
    with pytest.raises(ValueError, match="explain 'age' completely"):
        absorbed(more, formula="age ~ a")


def test_singletons_and_missing_labels_are_dropped(data):
    extra = data.head(3).assign(firm=[900, 901, np.nan]).set_axis([-1, -2, -3])
    res = absorbed(pd.concat([data, extra])).fit(**BY_FIRM)
    assert_allclose(res.bse, absorbed(data).fit(**BY_FIRM).bse)
    assert res.nobs == len(data) and "Dropped 2 rows alone" in str(res.summary())
    with pytest.warns(ma.DataWarning, match="such as singletons"):
        assert res.predict(extra).isna().all()
    with pytest.raises(ValueError, match="No rows are left"):
        absorbed(data, np.arange(len(data)))


def test_predictions_need_known_levels(data):
    res = pickle.loads(pickle.dumps(absorbed(data).fit()))
    assert_allclose(res.predict(data.head(1)), res.fittedvalues.head(1))
    assert res.predict(data.head(0)).empty
    with pytest.raises(ValueError, match=r"'firm' has levels .* not in the sample: 7\."):
        res.predict(data.assign(firm=7))
    with pytest.raises(ValueError, match="effect of 'year', so the new rows need"):
        res.predict(data.drop(columns="year"))
    apart = data.assign(year=data["year"] + 10 * (data["firm"] < 112))
    with pytest.warns(ma.DataWarning, match="no chain"):
        found = absorbed(apart).fit().predict(data.head(2).assign(firm=[100, 120], year=1990))
    assert found.isna().tolist() == [True, False]


def test_many_kept_dummies_point_to_absorb(data):
    with pytest.warns(ma.InferenceWarning, match=r"23 dummies .* absorb="):
        with_dummies(data, ["firm"])
    with_dummies(data, ["year"])


def test_what_is_not_defined_is_refused(data, monkeypatch):
    with pytest.raises(ValueError, match="absorb goes only with least squares"):
        absorbed(data, family="gamma")
    with pytest.raises(ValueError, match="Did you mean 'firm'"):
        absorbed(data, ["frim", "year"])
    with pytest.raises(TypeError, match="absorb takes"):
        absorbed(data, True)
    monkeypatch.setattr("modelavg.engines.absorbed_effects.MAX_CROSSED_LEVELS", 4)
    with pytest.raises(ValueError, match="the limit is 4. Use 'cv'"):
        absorbed(data).fit("jackknife")
    assert "cluster" in str(absorbed(data).fit(**BY_FIRM).summary())


@pytest.mark.parametrize("criterion", ["aicc", "bic"])
def test_submodels_average_as_they_did_in_their_model(data, criterion):
    res = absorbed(data, keep=["a"]).fit(criterion)
    again = ma.average({label: res.submodel(label) for label in res.weights.index}, criterion)
    assert_allclose(again.weights[res.weights.index], res.weights)
    assert_allclose(again.bse[res.params.index], res.bse)
    assert "firm (24), year (5)" in str(again.summary())


def test_a_comparison_names_the_effects_of_linearmodels_as_it_does_ours(data):
    theirs = PanelOLS.from_formula(FORMULA + " + EntityEffects + TimeEffects", data.set_index(BOTH))
    fits = {"theirs": theirs.fit(cov_type="clustered"), "ours": absorbed(data).fit(**BY_FIRM)}
    text = str(ma.compare(fits))
    assert text.count("firm (24), year (5)") == 2
    assert text.count("cluster") == 1
