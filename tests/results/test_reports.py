"""The reports of real fits: their figures against the results', and names that stay text."""

import re
import shutil
import subprocess
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.text import Text
from numpy.testing import assert_allclose
from wcwidth import wcswidth

import modelavg as ma

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")

# Read as markup, each would run, vanish or stop the typesetting with an error.
MARKUP = ["<script>x</script>", r"$\nosuch$", r"\nosuch{", "a|b", "*a_b*", "R&D 50% #1", "[a](b)"]
PLOTS = ["weights", "inclusion", "models", "coefficients", "variance", "convergence"]
TAGS = {"div", "span", "p", "strong", "table", "caption", "thead", "tbody", "tr", "th", "td"}


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 7))).add_prefix("x")
    frame["g"], frame["firm"] = rng.choice(list("abc"), 300), np.arange(300) % 100
    return frame.assign(y=frame.x0 + 0.1 * frame.x1 + rng.normal(size=300))


def model_of(data, formula="y ~ x0 + x1 + I(x2**2) + C(g)", **options):
    return ma.ModelAverage.from_formula(formula, data, **options)


def words(summary):
    return " ".join(str(summary).split())


@pytest.fixture(scope="module")
def marked(data):
    exog = sm.add_constant(data.iloc[:, :7].set_axis(MARKUP, axis=1))
    model = ma.ModelAverage(data.y.rename(MARKUP[0] + "y"), exog, keep=MARKUP[:3])
    return model.fit("bma", search=ma.MCMC(4000, chains=16))


@pytest.fixture(scope="module", params=["columns", "labels", "levels", "models"])
def summary(request, data, marked):
    if request.param == "columns":
        return marked.summary()
    if request.param == "labels":
        labels = {f"x{i}": name for i, name in enumerate(MARKUP)} | {"y": MARKUP[0]}
        model = model_of(data, "y ~ . - g - firm", candidates="nested", keep=["x0", "x1", "x2"])
        return model.fit("mallows").summary(labels=labels)
    if request.param == "levels":
        return model_of(data.assign(g=np.resize(MARKUP, 300)), "y ~ 0 + g + x0").fit().summary()
    formulas = {name: f"y ~ x{i}" for i, name in enumerate(MARKUP)}
    return ma.ModelAverage.from_formulas(formulas, data).fit("equal").summary(top=7)


def check_page(source):
    tags, runs, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = runs.append
    parser.feed(source)
    assert tags <= TAGS
    assert all(name in "".join(runs) for name in MARKUP)


def test_markup_stays_text_in_plain_text(summary):
    assert all(name in str(summary) for name in MARKUP)
    assert max(map(wcswidth, str(summary).splitlines())) <= 80


def test_markup_stays_text_in_html(summary):
    check_page(summary.as_html())


def test_markup_stays_text_in_markdown(summary):
    markdown_it = pytest.importorskip("markdown_it")
    check_page(markdown_it.MarkdownIt().enable("table").render(summary.as_markdown()))


def test_markup_stays_text_in_latex(summary):
    source = summary.as_latex().split("\n", 1)[1]
    assert r"\nosuch" not in source
    assert not re.search(r"(?<!\\)[%#_]|[<>|]", source)
    bare = re.sub(r"\\[{}]", "", source)
    assert bare.count("{") == bare.count("}")


def typeset(source, folder):
    """The text of the PDF, in a document with only the packages that the source asks for."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("no TeX")
    packages = re.match(r"% Needs (\S+)\.\n", source)[1]
    start = r"\documentclass{article}" + packages + r"\begin{document}"
    (folder / "t.tex").write_text(f"{start}\n{source}\\end{{document}}")
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "t"], cwd=folder)
    assert b"Overfull" not in log
    return subprocess.check_output(["pdftotext", "-layout", "t.pdf", "-"], cwd=folder).decode()


def test_the_latex_compiles_within_the_margins_and_reads_back(summary, tmp_path):
    text = typeset(summary.as_latex(), tmp_path)
    # The default font draws an underscore as a rule, which is not read back.
    assert all(name in text for name in MARKUP if "_" not in name)


@pytest.mark.parametrize("longtable", [None, True])
@pytest.mark.filterwarnings("ignore:The kept terms have")
def test_a_long_latex_table_keeps_every_row_and_repeats_its_heading(data, longtable, tmp_path):
    res = model_of(data, "y ~ x0 + C(firm)", keep=["C(firm)"]).fit()
    text = typeset(res.summary(order=["C(firm)"]).as_latex(longtable=longtable), tmp_path)
    assert re.findall(r"\[T\.(\d+)\]", text) == 2 * [str(firm) for firm in range(1, 100)]
    assert all("std err" in page for page in text.split("\f") if "[T." in page)


def test_markup_stays_text_in_a_comparison(marked, tmp_path):
    comparison = ma.compare({MARKUP[0]: marked, MARKUP[1]: marked.full_model})
    check_page(comparison.as_html())
    text = typeset(comparison.as_latex(longtable=True), tmp_path)
    assert all(name in text for name in MARKUP if "_" not in name)
    figure = comparison.plot()
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == MARKUP[:2]


def test_markup_stays_text_in_evaluations_and_forecasts(data):
    evaluation = ma.evaluate(model_of(data, "y ~ x0"), dict.fromkeys(MARKUP, "aic"), cv=2)
    forecasts = ma.ForecastCombination(data.y, data.iloc[:, :7].set_axis(MARKUP, axis=1))
    check_page(evaluation.as_html())
    check_page(forecasts.fit("equal").summary().as_html())
    for figure in (
        evaluation.plot(),
        forecasts.fit("equal").plot_weights(),
        forecasts.rolling("inverse-mse").plot_weights(),
    ):
        figure.draw_without_rendering()
        assert set(MARKUP) <= {text.get_text() for text in figure.findobj(Text)}


def test_a_long_nested_model_is_named_by_its_ends(data):
    order = [f"x{i}" for i in (3, 1, 6, 0, 5, 4, 2)]
    model = model_of(data, "y ~ . - g - firm", candidates=ma.Nested(order))
    summary = model.fit(ma.Fixed([0, 0, 0.25, 0, 0, 0, 0, 0.75])).summary(labels={"x2": "Last"})
    assert list(summary.tables[2].index) == ["x3 + ... + Last", "x1 + x3"]
    assert "order: x3, x1, x6, x0, x5, x4, Last." in words(summary)


def test_the_gap_reads_the_same_in_any_units(data):
    for scale in (1e-9, 1e9):
        res = model_of(data.assign(y=scale * data.y)).fit("mallows")
        assert "Optimality gap: 0 to rounding" in words(res.summary())


@pytest.mark.parametrize("plot", [*PLOTS, "posterior"])
def test_markup_stays_text_in_plots(marked, plot):
    name = MARKUP[3 if plot in ("weights", "convergence") else 1]
    figure = getattr(marked, f"plot_{plot}")(*[name] * (plot == "posterior"))
    figure.draw_without_rendering()
    texts = [text for text in figure.findobj(Text) if name in text.get_text()]
    assert texts
    assert not any(text.get_parse_math() or text.get_usetex() for text in texts)


@pytest.mark.parametrize("conditional", [False, True])
@pytest.mark.parametrize("method", ["aicc", "bma", "jackknife"])
def test_the_tables_hold_the_results_figures(data, method, conditional):
    res = model_of(data).fit(method)
    averaged, interval, models = res.summary(alpha=0.1, top=3, conditional=conditional).tables
    assert_allclose(averaged["coef"], res.conditional_params if conditional else res.params)
    error = averaged["spread" if method == "jackknife" else "std err"]
    assert_allclose(error, res.conditional_bse if conditional else res.bse)
    assert_allclose(averaged["within var"] + averaged["between var"], error**2)
    assert averaged.loc["x1", "inclusion"] == pytest.approx(res.inclusion["x1"])
    assert_allclose(models["weight"], res.weights.nlargest(3))
    expected = res.conf_int(0.1).loc["x1"]
    if method == "bma" and conditional:
        expected = res.posterior("x1", conditional=True).ppf([0.05, 0.95])
    assert_allclose(interval.loc["x1", ["[0.05", "0.95]"]], expected)


def test_the_table_of_models_has_statsmodels_criterion(data):
    models = model_of(data).fit("bic").summary().tables[2]
    for label, row in models.iterrows():
        fit = smf.ols(f"y ~ {label}", data).fit()
        assert_allclose(row[["params", "log-lik", "BIC"]], [len(fit.params), fit.llf, fit.bic])


@pytest.mark.parametrize(
    ("method", "phrase"),
    [
        ("aic", "delta is -2 log"),
        ("bma", "log BF is the log Bayes factor"),
        ("mallows", "Cp is the model's"),
        ("jackknife", "LOO error is the model's"),
        ("cv", "CV error is the model's"),
        ("equal", "size counts"),
        (ma.Select("aicc"), "ignore that choice"),
    ],
)
def test_the_notes_explain_the_columns(data, method, phrase):
    assert phrase in words(model_of(data).fit(method).summary())


def test_labels_and_order(data):
    res = model_of(data, keep=["x0"]).fit()
    labels = {"g": "Group", "I(x2**2)": "Square", "x0": "First", "y": "Outcome"}
    summary = res.summary(labels=labels, order=["x1", "g"], top=0)
    rows = ["x1", "Group: b", "Group: c", "Intercept", "First", "Square"]
    assert [list(table.index) for table in summary.tables] == [rows, rows]
    assert summary.tables[0].loc["Group: c", "coef"] == res.params["C(g)[T.c]"]
    assert "Dep. Variable: Outcome" in words(summary)
    assert "In every model: First." in words(summary)
    assert res.summary(order="inclusion").tables[0]["inclusion"].round(9).is_monotonic_decreasing


@pytest.mark.parametrize(
    "option",
    [
        *({"labels": value} for value in ({"x9": "a"}, ["a"])),
        *({"order": value} for value in (["x9"], "x0", {"x0"})),
        *({"top": -1}, {"alpha": 95}, {"digits": 1.5}, {"conditional": "no"}),
        *({"eform": value} for value in (True, "yes")),
        *({"columns": value} for value in (["mean"], [], {"coef"}, 3)),
        *({"standardize": 1}, {"blocks": ["weights"]}, {"blocks": "models", "columns": "coef"}),
    ],
)
def test_a_bad_option_is_named(data, option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        model_of(data).fit().summary(**option)


@pytest.mark.filterwarnings("ignore:The kept terms have")
def test_kept_fixed_effects_fold_unless_asked_for(data):
    res = model_of(data, "y ~ x0 + x1 + C(firm)", keep=["C(firm)"]).fit()
    assert list(res.summary().tables[0].index) == ["Intercept", "C(firm) (99 columns)", "x0", "x1"]
    assert len(res.summary(order=["C(firm)"]).tables[0]) == 102
    assert [t.get_text() for t in res.plot_models().axes[0].get_yticklabels()] == ["x0", "x1"]


@pytest.mark.filterwarnings("ignore:The kept terms have")
def test_kept_dummy_columns_fold(data):
    dummies = pd.get_dummies(data.firm, prefix="firm", dtype=float)
    res = ma.ModelAverage(data.y, dummies.join(data[["x0"]]), keep=list(dummies)).fit()
    assert "x0" in res.summary().tables[0].index
    assert len(res.summary().tables[0]) <= 3
    assert "In every model: firm_*." in words(res.summary())


def test_the_model_map_has_each_models_own_signs(data):
    res = model_of(data, "y ~ x1 + x2 + x3").fit("aic")
    ax = res.plot_models().axes[0]
    names, mesh = [text.get_text() for text in ax.get_yticklabels()], ax.collections[0]
    fits = [smf.ols(f"y ~ {label}", data).fit() for label in res.weights.index]
    signs = [np.sign(fit.params.reindex(names, fill_value=0)) for fit in fits]
    assert_allclose(mesh.get_array().T, signs)
    assert_allclose(np.diff(mesh.get_coordinates()[0, :, 0]), res.weights)


@pytest.mark.parametrize("plot", ["inclusion", "models", "coefficients", "variance"])
def test_plots_take_the_summarys_labels(data, plot):
    draw = getattr(model_of(data).fit("bma"), f"plot_{plot}")
    labels = {"x0": r"$\nosuch$", "I(x2**2)": r"$\nosuch$", "g": "Group", "y": "Outcome"}
    figure = draw(labels=labels)
    figure.canvas.draw()
    rows = sorted(text.get_text() for text in figure.axes[0].get_yticklabels())
    groups = ["Group"] if plot == "inclusion" else ["Group: b", "Group: c"]
    assert rows == [r"$\nosuch$", r"$\nosuch$", *groups, "x1"]
    with pytest.raises(ValueError, match="labels names 'x9'"):
        draw(labels={"x9": "Nothing"})
