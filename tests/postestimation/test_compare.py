"""`compare` shows each fit's own numbers, in the right row and column."""

import io
import pickle
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import modelavg as ma


@pytest.fixture(scope="module")
def model(sample):
    return ma.ModelAverage.from_formula("y ~ a + b + g + e", sample)


@pytest.fixture(scope="module")
def fits(sample, model):
    return {
        "OLS": smf.ols("y ~ c + a", sample).fit(cov_type="HC1"),
        "pick": model.fit(ma.Select("bic")),
        "BMA": model.fit("bma"),
        "full": model.fit().full_model,
    }


def line(summary, start):
    return next(row for row in str(summary).splitlines() if row.startswith(start)).split()


def test_frames_hold_each_fits_numbers(fits):
    found = ma.compare(fits)
    for name, fit in fits.items():
        assert found.params[name].dropna().to_dict() == fit.params.to_dict()
        assert found.bse[name].dropna().to_dict() == fit.bse.to_dict()
    assert list(found.inclusion) == list(found.weights) == ["pick", "BMA"]
    assert found.inclusion["BMA"].to_dict() == fits["BMA"].inclusion.to_dict()
    assert found.weights["BMA"].to_dict() == fits["BMA"].weights.to_dict()
    assert sorted(found.weights["pick"]) == [0] * 15 + [1]


def test_a_weight_that_was_not_retained_is_unknown(model):
    weights = ma.compare({"all": model.fit("aic"), "few": model.fit("aic", retain=3)}).weights
    assert weights.count().tolist() == [16, 3]


def test_what_a_fit_leaves_out_is_blank_in_the_table_and_the_plot(fits):
    found = ma.compare(fits)
    assert fits["pick"].inclusion["e"] == 0
    assert line(found, "a ")[1:] == [f"{fit.params['a']:.4f}" for fit in fits.values()]
    assert line(found, "c ")[1:] == [f"{fits['OLS'].params['c']:.4f}"]
    assert len(line(found, "e ")[1:]) == 2
    assert f"({fits['OLS'].bse['c']:.4f})" in str(found)
    drawn = found.plot().axes[0].lines[1].get_xdata()
    assert_allclose(drawn[np.isfinite(drawn)], fits["pick"].params.iloc[1:].loc[lambda b: b != 0])


def test_labels_order_and_weights(fits):
    summary = ma.compare(fits).summary(2, {"g": "Group", "y": "Wage"}, ["g"], top=2)
    text = str(summary)
    assert text.index("Wage") < text.index("Group: v") < text.index("Intercept")
    assert line(summary, "Intercept")[1] == f"{fits['OLS'].params['Intercept']:.2f}"
    assert len(summary.tables) == len(ma.compare(fits).summary(inclusion=False).tables) + 2
    with pytest.raises(ValueError, match="order names 'h'"):
        ma.compare(fits).summary(order=["h"])


def test_other_kinds_of_fit(sample, fits):
    exog = sm.add_constant(sample[["a"]])
    others = {
        "frame": sm.OLS(sample["y"], exog).fit(),
        "logit": smf.logit("z ~ a", sample).fit(disp=0),
        "mixed": smf.mixedlm("y ~ a", sample, groups="id").fit(),
        "average": ma.average([smf.ols("y ~ a", sample).fit()]),
    }
    found = ma.compare(others)
    assert list(found.params.index) == ["Intercept", "a"]
    assert_allclose(found.params, np.transpose([fit.params.iloc[:2] for fit in others.values()]))
    assert line(found, "Dep. Variable")[2:] == ["y", "z", "y", "y"]


@pytest.mark.filterwarnings("ignore:The kept terms have")
def test_many_fixed_effects_fold_into_one_row(sample):
    data = sample.assign(firm=np.arange(len(sample)) % 40)
    effects = ma.ModelAverage.from_formula("y ~ a + C(firm)", data, keep=["C(firm)"]).fit()
    found = ma.compare({"pooled": smf.ols("y ~ a", data).fit(), "effects": effects})
    assert line(found, "C(firm)") == ["C(firm)", "no", "yes"]
    assert len(found.params) == 41


def test_names_stay_text_and_survive_pickling(fits):
    found = pickle.loads(pickle.dumps(ma.compare({"<b>R&D_1": fits["BMA"]})))
    assert "&lt;b&gt;R&amp;D_1" in found._repr_html_()
    assert r"R\&D\_1" in found.as_latex()


def test_refusals(model, fits):
    with pytest.raises(TypeError, match="dict from name"):
        ma.compare(list(fits.values()))
    with pytest.raises(TypeError, match="is a ModelAverage"):
        ma.compare({"model": model})
    with pytest.raises(ValueError, match="empty"):
        ma.compare({})


@pytest.fixture(scope="module")
def priors(model):
    sizes = {"uniform": ma.Uniform(), "beta-binomial": ma.BetaBinomial(), "dilution": ma.Dilution()}
    return {
        f"{g}, {name}": model.fit(ma.BMA(g, model_prior=prior))
        for g in ("uip", "ric", "eb-local")
        for name, prior in sizes.items()
    }


def test_nine_priors_make_one_table_and_one_figure(priors):
    found, first = ma.compare(priors), next(iter(priors.values()))
    summary = found.summary(2, columns=["inclusion"], order="inclusion")
    expected = pd.DataFrame({name: fit.inclusion for name, fit in priors.items()})
    expected = expected.loc[first.inclusion.sort_values(ascending=False).index]
    (table,) = summary.tables
    assert list(table.index) == list(expected.index)
    assert_allclose(table.astype(float), expected)
    assert summary.as_latex().count(r"\begin{tabular}") == 1
    for call in (found.plot, lambda kind: found.plot(kind, ax=plt.subplots()[1])):
        ax = call("inclusion").axes[0]
        assert [text.get_text() for text in ax.get_yticklabels()] == list(expected.index)
        assert_allclose([marks.get_xdata() for marks in ax.lines[:9]], expected.T)


def test_each_fit_gets_the_columns_that_it_has(fits):
    summary = ma.compare(fits).summary(columns=["inclusion", "coef", "pvalue"])
    read = pd.read_csv(io.StringIO(summary.as_csv().split("\n\n")[0]), index_col=0)
    assert list(read)[:4] == ["OLS: coef", "OLS: p-value", "pick: inclusion", "pick: coef"]
    for name in ("OLS", "full"):
        pvalues = fits[name].pvalues
        assert_allclose(read.loc[pvalues.index, f"{name}: p-value"].astype(float), pvalues)
    assert float(read.loc["g[T.w]", "BMA: inclusion"]) == pytest.approx(fits["BMA"].inclusion["g"])
    assert read.loc["e", "pick: inclusion"] == 0 and pd.isna(read.loc["e", "pick: coef"])
    with pytest.raises(ValueError, match="None of the fits has 'inclusion'"):
        ma.compare({"OLS": fits["OLS"]}).summary(columns=["inclusion"])


def test_panel_instrumented_and_cox_fits(sample):
    linearmodels = pytest.importorskip("linearmodels")
    panel = sample.assign(t=np.arange(len(sample)) // 20).set_index(["id", "t"])
    within = linearmodels.PanelOLS.from_formula("y ~ 1 + a + EntityEffects", panel)
    fits = {
        "within": within.fit(cov_type="clustered", cluster_entity=True),
        "IV": linearmodels.IV2SLS.from_formula("y ~ 1 + b + [a ~ c + k]", sample).fit(),
    }
    cox = smf.phreg("p ~ a + b", sample, status=sample["z"]).fit()
    found = ma.compare({**fits, "Cox": cox})
    pvalues = found.summary(columns=["pvalue"]).tables[0]
    for name, fit in fits.items():
        assert found.params[name].dropna().to_dict() == fit.params.to_dict()
        assert_allclose(found.bse.loc[fit.params.index, name], fit.std_errors)
        assert_allclose(pvalues.loc[fit.params.index, name].astype(float), fit.pvalues, atol=1e-12)
    assert_allclose(found.params.loc[["a", "b"], "Cox"], cox.params)
    assert_allclose(found.bse.loc[["a", "b"], "Cox"], cox.bse)


def test_ratios_and_standardised_coefficients_of_our_fits_and_of_others(sample):
    average = ma.ModelAverage.from_formula("z ~ a + b", sample, family="logit").fit("aic")
    logit = smf.logit("z ~ a + b", sample).fit(disp=0)
    cox = smf.phreg("p ~ a + b", sample, status=sample["z"]).fit()
    found = ma.compare({"average": average, "logit": logit, "Cox": cox})
    summary = found.summary(eform=True, standardize=True)
    expected = np.exp(found.params.drop("Intercept").mul(sample[["a", "b"]].std(), axis=0))
    assert_allclose(summary.tables[0].astype(float), expected)
    assert " ".join(line(summary, "Estimates")[1:]) == "odds ratio odds ratio hazard ratio"
    ax = found.plot(eform=True, standardize=True).axes[0]
    assert_allclose([marks.get_xdata() for marks in ax.lines[:3]], expected.T)
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "Standardised odds ratio or hazard ratio")
    with pytest.raises(ValueError, match=r"eform=True needs.*OLS"):
        ma.compare({"OLS": smf.ols("y ~ a", sample).fit()}).summary(eform=True)


def test_pooled_imputations_and_a_rule_without_model_weights(sample, model):
    sets = [sample.assign(b=np.roll(sample["b"], shift)) for shift in (0, 1)]
    pooled = ma.pool(ma.ModelAverage.from_formula("y ~ a + b", data).fit() for data in sets)
    fits = {"pooled": pooled, "WALS": model.fit("wals")}
    (table,) = ma.compare(fits).summary(columns=["coef", "std_err", "inclusion"]).tables
    for name, fit in fits.items():
        assert table[name, "coef"].dropna().to_dict() == fit.params.to_dict()
        assert table[name, "std err"].dropna().to_dict() == fit.bse.to_dict()
    assert table.loc["b", ("pooled", "inclusion")] == pytest.approx(pooled.inclusion["b"])
    assert ("WALS", "inclusion") not in table


def test_sampled_fits_are_named_as_approximate(model, fits):
    found = ma.compare({"exact": fits["BMA"], "rough": model.fit("bma", search="mcmc")})
    assert "models of 'rough' were sampled" in " ".join(str(found).split())
    assert "sampled" not in str(ma.compare(fits))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + g", {"absorb": "id"}),
        ("p ~ a + g", {"family": ma.Cox("z")}),
        ("k ~ a + g", {"family": "negative-binomial"}),
    ],
)
def test_a_submodel_stands_beside_its_average_on_the_same_scale(sample, formula, options):
    res = ma.ModelAverage.from_formula(formula, sample, **options).fit(ma.Fixed({"g": 1}))
    found = ma.compare({"average": res, "alone": res.submodel("g")})
    assert line(found, "Dep. Variable:")[2] == formula[0]
    table = found.summary(standardize=True).tables[0].drop("a").astype(float)
    assert_allclose(table["alone"], table["average"], rtol=1e-6)


def test_one_table_says_whose_errors_are_robust(fits):
    table = ma.compare(fits)
    text = " ".join(str(table.summary(columns=["coef", "std_err"])).split())
    assert "Covariance: HC1 for 'OLS'; nonrobust for 'pick', 'full'; posterior for 'BMA'." in text
    assert "Covariance" not in str(table.summary(columns=["inclusion"]))


def test_weights_from_a_local_search_are_named():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 13))).add_prefix("x")
    model = ma.ModelAverage.from_formula("x0 ~ .", data)
    fits = {"exact": model.fit("mallows"), "near": model.fit("mallows", search="local")}
    assert "weights of 'near' come from a local" in " ".join(str(ma.compare(fits)).split())


def test_an_average_of_fits_without_their_data():
    given = [ma.Estimates({"dose": dose}, [[0.04]]) for dose in (0.2, 0.4)]
    table = ma.compare({"average": ma.average(given, "equal")})
    assert_allclose(table.params, 0.3)
    with pytest.raises(ValueError, match="standardize=True needs a column"):
        table.summary(standardize=True)


def test_tables_count_the_clusters_that_are_left_in_the_sample(sample):
    data = sample.assign(a=sample["a"].where(sample["id"] != 3), year=np.arange(120) // 10)
    model = ma.ModelAverage.from_formula("y ~ a + b", data, missing="drop")
    one, two = (
        model.fit(ma.Fixed({"a + b": 1}), cov_type="cluster", cov_kwds={"groups": groups})
        for groups in ("id", ["id", "year"])
    )

    def text(results):
        return " ".join(str(results.summary()).split())

    for results in (one, one.get_margeff(), ma.pool([one, one])):
        assert "No. Clusters: 19 " in text(results)
    logit = smf.logit("z ~ b", data).fit(cov_type="cluster", cov_kwds={"groups": data["year"]})
    fits = {"one": one.full_model, "two": two, "theirs": logit}
    assert "No. Clusters 19 19 and 12 12 " in text(ma.compare(fits))
    assert "Clusters" not in text(model.fit())


def test_keep_and_drop_choose_rows_and_say_who_has_controls(fits):
    table = ma.compare(fits)
    kept = table.summary(keep=["c", "a"], labels={"b": "Bee"})
    assert list(kept.tables[0].index) == ["c", "a"] and list(kept.tables[1].index) == ["a"]
    assert fits["pick"].median_model == ["a"]
    assert line(kept, "Controls") == ["Controls", "no", "no", "yes", "yes"]
    assert "Controls: 'g', 'Bee', 'e'." in " ".join(str(kept).split())
    rest = [name for name in table.params.index if not name.startswith(("g[", "Intercept"))]
    assert list(table.summary(drop=["g", "Intercept"]).tables[0].index) == rest
    assert "Controls" not in str(table.summary(drop="Intercept"))
    with pytest.raises(ValueError, match="keep names 'z'"):
        table.summary(keep=["z"])
    with pytest.raises(ValueError, match="no row"):
        table.summary(keep="a", drop="a")


@pytest.mark.parametrize("columns", [None, ["coef", "std_err"]])
def test_only_single_models_get_stars(fits, columns):
    levels = [0.5, 1e-2, 1e-6]
    summary = ma.compare(fits).summary(stars=levels, columns=columns, inclusion=False)
    counts = {
        name: (fits[name].pvalues.to_numpy()[:, None] < levels).sum(1) for name in ("OLS", "full")
    }
    rows = summary.as_csv().split("\n\n")[-2]
    read = pd.read_csv(io.StringIO(rows), index_col=0).filter(like="stars").fillna("")
    assert [re.split("[ :]", heading)[0] for heading in read] == list(counts)
    for heading, (name, count) in zip(read, counts.items()):
        assert list(read.loc[fits[name].params.index, heading].str.len()) == list(count)
    assert str(summary).split("Notes:")[0].count("*") == sum(map(sum, counts.values()))
    assert "$^{***}$" in summary.as_latex() and "***</td>" in summary.as_html()
    with pytest.raises(ValueError, match="between 0 and 1"):
        ma.compare(fits).summary(stars=[5])


def test_the_criteria_are_those_of_statsmodels(fits):
    summary, pick = ma.compare(fits).summary(criteria=True), fits["pick"]
    singles = [fits["OLS"], pick.submodel(pick.weights.idxmax())]
    singles += [fits["BMA"].submodel(fits["BMA"].weights.idxmax()), fits["full"]]
    for heading, name in {"Log-Likelihood": "llf", "AIC": "aic", "BIC": "bic"}.items():
        shown = np.array(line(summary, heading)[1:], dtype=float)
        assert_allclose(shown, [getattr(fit, name) for fit in singles], atol=1e-4)


def test_maketables_reads_an_average_and_shows_no_p_values(sample):
    maketables = pytest.importorskip("maketables")
    model = ma.ModelAverage.from_formula("y ~ a + b", sample, absorb="g")
    bic, mallows = model.fit("bic"), model.fit("mallows")
    table = maketables.ETable([bic, mallows], coef_fmt="b:.3f* (se:.3f) inclusion:.2f").df
    cells = table.droplevel(0).set_axis(["bic", "mallows"], axis=1)
    assert cells.bic["a"] == f"{bic.params['a']:.3f} ({bic.bse['a']:.3f}) {bic.inclusion['a']:.2f}"
    assert cells.mallows["a"].startswith(f"{mallows.params['a']:.3f} (-)")
    assert list(cells.loc["Weights"]) == ["smoothed BIC", "Mallows"]
    assert list(cells.loc["g"]) == ["x", "x"] and cells.bic["Observations"] == str(bic.nobs)
    assert_allclose(mallows.__maketables_coef_table__["spread"], mallows.bse)


@pytest.mark.filterwarnings("ignore::modelavg.ModelAverageWarning")
def test_a_hurdles_logit_shares_no_row_with_that_of_extra_zeros(sample):
    data = sample.assign(k=(sample["k"] + 2).mask(np.arange(len(sample)) % 4 == 0, 0))
    hurdle, inflated = (
        ma.ModelAverage.from_formula("k ~ a", data, family=family(inflation="b")).fit("aic")
        for family in (ma.Hurdle, ma.ZeroInflated)
    )
    table = ma.compare({"H": hurdle, "full": hurdle.full_model, "ZI": inflated})
    assert table.params.loc["hurdle_b", "H"] == hurdle.params["inflate_b"]
    assert table.params.loc["hurdle_b", "full"] == hurdle.full_model.params["inflate_b"]
    assert table.params.loc["inflate_b"].dropna().to_dict() == {"ZI": inflated.params["inflate_b"]}
    assert table.inclusion.loc["hurdle_b", "H"] == hurdle.inclusion["inflate_b"]
    assert table.weights.loc["a + hurdle_b", "H"] == hurdle.weights["a + inflate_b"]
    text = " ".join(str(table.summary(eform=True, keep=["hurdle_b"])).split())
    assert text.count("A ratio is exp") == 1 and "'hurdle_b'" in text
    assert "inflate_b" in ma.compare({"H": hurdle}).params.index
