"""Ratios, standardised coefficients, and the choice of columns and blocks."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import modelavg as ma

links = sm.families.links


def fit(data, formula="y ~ a + b + c + g", method="bic", **options):
    return ma.ModelAverage.from_formula(formula, data, **options).fit(method)


@pytest.mark.parametrize(
    ("response", "family", "heading"),
    [
        ("z", "logit", "odds ratio"),
        ("z", sm.families.Binomial(links.CLogLog()), "hazard ratio"),
        ("k", "poisson", "rate ratio"),
        ("p", sm.families.Gamma(links.Log()), "mean ratio"),
    ],
)
def test_eform_names_the_familys_ratio(sample, response, family, heading):
    res = fit(sample, f"{response} ~ a + b", "aic", family=family)
    averaged, full = res.summary(eform=True, alpha=0.1).tables[:2]
    assert_allclose(averaged[heading], np.exp(res.params))
    assert_allclose(averaged["std err"], np.exp(res.params) * res.bse)
    assert_allclose(averaged["within var"] + averaged["between var"], averaged["std err"] ** 2)
    assert_allclose(full[heading], np.exp(res.full_model.params), rtol=1e-6)
    assert_allclose(full.iloc[:, 2:], np.exp(res.full_model.conf_int(0.1)), rtol=1e-5)


def test_one_binary_regressor_gives_the_cross_product_ratio(sample):
    (a, b), (c, d) = pd.crosstab(sample["a"] > 0, sample["z"]).to_numpy()
    for link, heading, ratio in (
        (links.Logit(), "odds ratio", a * d / (b * c)),
        (links.Log(), "risk ratio", d / (c + d) / (b / (a + b))),
    ):
        res = fit(sample, "z ~ I(a > 0)", keep="I(a > 0)", family=sm.families.Binomial(link))
        assert res.summary(eform=True).tables[0][heading].iloc[1] == pytest.approx(ratio)


def test_a_probit_has_no_ratio(sample):
    with pytest.raises(ValueError, match=r"eform=True needs.*probit"):
        fit(sample, "z ~ a", family="probit").summary(eform=True)


@pytest.mark.parametrize("method", ["bma", "mallows"])
def test_standardising_is_fitting_standardised_data(sample, method):
    scaled = sample[["y", "a", "b", "c"]] * [30, 1e-3, 1e4, 1] + 5
    found = fit(scaled, "y ~ .", method).summary(standardize=True).tables
    expected = fit(scaled / scaled.std(), "y ~ .", method).summary().tables
    for ours, theirs in zip(found[:2], expected):
        pd.testing.assert_frame_equal(ours, theirs.drop("Intercept"), atol=1e-9)


def test_a_logits_standardised_odds_ratios_are_per_standard_deviation(sample):
    found = fit(sample, "z ~ a + b", family="logit").summary(eform=True, standardize=True)
    scaled = sample.assign(a=sample["a"] / sample["a"].std(), b=sample["b"] / sample["b"].std())
    expected = np.exp(fit(scaled, "z ~ a + b", family="logit").params[["a", "b"]])
    assert_allclose(found.tables[0]["odds ratio"], expected)


def test_a_tobit_is_not_standardised_by_the_spread_that_censoring_leaves(sample):
    data = sample.assign(y=sample["y"].clip(sample["y"].quantile(0.7)))
    res = fit(data, "y ~ a", keep="a", family=ma.Tobit(data["y"].min()))
    slope = res.summary(standardize=True).tables[0].loc["a", "coef"]
    assert slope == pytest.approx(res.params["a"] * data["a"].std())


def test_weighted_standardising_makes_one_slope_the_weighted_correlation(sample):
    res = fit(sample, "y ~ a", keep="a", sample_weight="w")
    cov = np.cov(sample["y"], sample["a"], aweights=sample["w"])
    slope = res.summary(standardize=True).tables[0].loc["a", "coef"]
    assert slope == pytest.approx(cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]))


def test_one_call_gives_one_tabular(sample):
    res = fit(sample, method="bma")
    summary = res.summary(columns=["inclusion", "coef", "std err"], blocks=["coefficients"])
    assert summary.as_latex().count(r"\begin{tabular}") == 1
    assert "Notes" not in str(summary)
    read = pd.read_csv(io.StringIO(summary.as_csv()), index_col=0)
    assert list(read) == ["inclusion", "coef", "std err"]
    assert_allclose(read[["coef", "std err"]].T, [res.params, res.bse])


def test_intervals_beside_the_average_are_its_own_and_say_so(sample):
    res = fit(sample)
    columns = ["coef", "lower", "upper", "full_coef", "full_lower", "full_upper"]
    summary = res.summary(columns=columns, blocks=["coefficients", "notes"])
    (table,) = summary.tables
    assert_allclose(table[["[0.025", "0.975]"]], res.conf_int(method="mixture"))
    assert_allclose(table[["full [0.025", "full 0.975]"]], res.full_model.conf_int())
    assert "only the full model's have guaranteed" in " ".join(str(summary).split())


def test_a_term_with_next_to_no_weight_does_not_turn_a_table_to_exponents(sample):
    res = fit(sample, "y ~ a + c", ma.Fixed({"a": 1, "a + c": 1e-30}))
    assert 0 < res.bse["c"] < 1e-12
    assert "e-" not in str(res.summary(columns=["coef", "std_err"], blocks="coefficients"))


def test_bare_results_show_the_summary_in_a_notebook(sample):
    res = fit(sample)
    assert res._repr_html_() == res.summary().as_html()


def test_standardised_plots_are_those_of_standardised_data(sample):
    scaled = sample[["y", "a", "b", "c"]] * [30, 1e-3, 1e4, 1] + 5
    raw, unit = fit(scaled, "y ~ .", "aic"), fit(scaled / scaled.std(), "y ~ .", "aic")
    ours, theirs = (
        res.plot_coefficients(standardize=flag).axes[0]
        for res, flag in ((raw, True), (unit, False))
    )
    for found, expected in zip(ours.collections, theirs.collections, strict=True):
        assert_allclose(found.get_segments(), expected.get_segments(), atol=1e-9)
    assert [text.get_text() for text in ours.texts] == [text.get_text() for text in theirs.texts]
    assert ours.get_xlabel() == "Standardised coefficient"
    ours, theirs = raw.plot_posterior("b", standardize=True), unit.plot_posterior("b")
    assert_allclose(ours.axes[0].lines[0].get_xydata(), theirs.axes[0].lines[0].get_xydata(), 1e-5)
    ours, theirs = raw.plot_variance(standardize=True).axes[0], unit.plot_variance().axes[0]
    assert [text.get_text() for text in ours.texts] == [text.get_text() for text in theirs.texts]


def test_a_forest_plot_has_the_ratios_on_a_logarithmic_axis(sample):
    res = fit(sample, "k ~ a + b + c", "bma", family="negative-binomial")
    ax = res.plot_coefficients(eform=True).axes[0]
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "Rate ratio")
    assert_allclose(ax.lines[0].get_xdata(), np.exp(res.params[1:]))
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], np.exp(res.conf_int()[1:]))


@pytest.mark.parametrize(
    ("formula", "family", "heading"),
    [
        ("k ~ a", ma.ZeroInflated(inflation="b"), "ratio"),
        ("tries ~ a", "ordinal", "odds ratio"),
        ("g ~ a", "multinomial", "odds ratio"),
        ("z ~ a", ma.Mixed("id", family="logit"), "odds ratio"),
        ("k ~ a", ma.Mixed("id", family="poisson"), "rate ratio"),
        ("p ~ a", ma.Cox("z"), "hazard ratio"),
        ("y ~ a", ma.Quantile(0.5), None),
        ("y ~ a", ma.Mixed("id"), None),
        ("tries ~ a", ma.Ordinal("probit"), None),
    ],
    ids=str,
)
def test_every_family_has_its_ratio_and_is_standardised_by_its_columns(
    sample, formula, family, heading
):
    data = sample.assign(k=sample["k"] * (sample["c"] < 0.5), a=7 * sample["a"], b=sample["b"] / 3)
    res, std = fit(data, formula, "aic", family=family), data[["a", "b", "y"]].std()
    table = res.summary(standardize=True).tables[0]
    expected = res.params[table.index] * std[table.index.str[-1]].to_numpy()
    assert_allclose(table["coef"], expected / (std["y"] if formula[0] == "y" else 1))
    if heading is None:
        with pytest.raises(ValueError, match="eform=True needs"):
            res.summary(eform=True)
    else:
        assert_allclose(res.summary(eform=True).tables[0][heading], np.exp(res.params))
        has_intercept = res.params.index.str.endswith("Intercept").any()
        assert ("intercept's" in str(res.summary(eform=True))) == has_intercept


def test_a_posterior_takes_labels(sample):
    res = ma.ModelAverage.from_formula("y ~ a + g", sample).fit("bma")
    figure = res.plot_posterior("g[T.v]", labels={"g": "Group"})
    assert figure.axes[0].get_xlabel().startswith("Group")


@pytest.mark.parametrize(
    ("formula", "labels", "row"),
    [
        ("y ~ a * g", {"a": "Age", "g": "Group"}, "Age x Group: v"),
        ("y ~ g * a", {"g": "Group"}, "Group x a: v"),
        ("y ~ g * a", {"g": "Group", "g:a": "Slope"}, "Slope: v"),
        ("y ~ g * I(b > 0)", {"g": "Group", "I(b > 0)": "High"}, "Group x High: v, True"),
        ("y ~ a * Q('b:c')", {"a": "Age", "Q('b:c')": "Ratio"}, "Age x Ratio"),
    ],
)
def test_an_interaction_takes_the_labels_of_its_factors(sample, formula, labels, row):
    res = ma.ModelAverage.from_formula(formula, sample.assign(**{"b:c": sample["b"]})).fit()
    assert row in res.summary(labels=labels).tables[0].index
    assert row in ma.compare({"BIC": res}).summary(labels=labels).as_csv()


def test_a_treatment_that_is_a_factor_takes_its_label(sample):
    res = ma.ModelAverage.from_formula("y ~ g + a", sample, treatment="g").fit()
    assert res.summary(labels={"g": "Group"}).tables[0].index[0] == "Group: v: average"


def test_survival_curves_take_labels_and_a_comparison_shows_strata(sample):
    data = sample.assign(time=np.exp(sample["y"]), event=1)
    fits = {
        name: ma.ModelAverage.from_formula("time ~ a", data, family=family).fit()
        for name, family in {"one": ma.Cox("event"), "each": ma.Cox("event", strata="g")}.items()
    }
    (ax,) = fits["one"].plot_survival({"a": [0, 1]}, labels={"time": "Days", "a": "Dose"}).axes
    assert ax.get_xlabel().startswith("Days")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["Dose = 0", "Dose = 1"]
    assert "No. Strata 3" in " ".join(str(ma.compare(fits).summary()).split())
