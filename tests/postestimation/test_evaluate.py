"""`evaluate`, against a plain loop that builds a new model on each fold's rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import xlogy
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import modelavg as ma

SIDE = "e + c + b + g + a"
FOLDS = KFold(3, shuffle=True, random_state=0)
METHODS = {"bic": "bic", "bma": "bma", "mma": "mallows", "jma": "jackknife", "cv": "cv"}
METHODS["stepwise"] = ma.Select("aic", stepwise="forward")


def build(data, response="y", **options):
    return ma.ModelAverage.from_formula(f"{response} ~ {SIDE}", data, **options)


def loop(data, methods, splits, make=build):
    parts = []
    for train, test in splits:
        model, new = make(data.iloc[train]), data.iloc[test]
        parts.append(pd.DataFrame({k: model.fit(m).predict(new) for k, m in methods.items()}))
    return pd.concat(parts)


def check_table(found, losses, weights=None, groups=None):
    """A difference and its error are those of a regression on a constant."""
    weights = np.ones(len(losses)) if weights is None else weights[losses.index]
    groups = losses.index if groups is None else groups[losses.index]
    loss = losses.apply(np.average, weights=weights)
    assert_allclose(found.table["loss"], loss, rtol=1e-6)
    assert found.best == loss.idxmin()
    for name in losses.columns.drop(found.best):
        fit = sm.WLS(losses[name] - losses[found.best], np.ones(len(losses)), weights)
        fit = fit.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(groups)[0]})
        row = found.table.loc[name, ["difference", "difference_se"]]
        assert_allclose(row, [fit.params.iloc[0], fit.bse.iloc[0]], rtol=1e-5, atol=1e-9)


def squares(data, predictions):
    return predictions.sub(data["y"][predictions.index].to_numpy(), axis=0) ** 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"candidates": ma.Nested(order="forward")},
        {"candidates": ma.Nested(order="correlation"), "keep": ["g"]},
        {"candidates": ma.PenalizedPath("lasso")},
        {"candidates": "nested", "sample_weight": "w", "offset": "logw"},
    ],
    ids=str,
)
def test_agrees_with_a_loop(sample, options):
    methods = {k: m for k, m in METHODS.items() if k != "stepwise" or not options}
    found = ma.evaluate(build(sample, **options), methods, FOLDS, progress=False)
    expected = loop(sample, methods, FOLDS.split(sample), lambda d: build(d, **options))
    assert_allclose(found.predictions.loc[expected.index], expected, atol=1e-7)
    check_table(found, squares(sample, expected), sample.get(options.get("sample_weight")))


@pytest.mark.parametrize("candidates", [ma.Nested(order="forward"), ma.PenalizedPath("scad")])
def test_a_rows_outcome_never_reaches_its_own_prediction(sample, candidates):
    test = sample.index[next(FOLDS.split(sample))[1]]
    changed = sample.copy()
    changed.loc[test, "y"] += 50 * changed.loc[test, "e"]
    before, after = (
        ma.evaluate(build(data, candidates=candidates), ["aic", "jma"], FOLDS).predictions
        for data in (sample, changed)
    )
    assert_allclose(after.loc[test], before.loc[test], atol=1e-10)
    assert abs(after - before).drop(test).to_numpy().mean() > 1


def poisson_deviance(y, mean):
    return 2 * (xlogy(y, y / mean) - y + mean)


def binomial_deviance(y, mean):
    return 2 * (xlogy(y, y / mean) + xlogy(1 - y, (1 - y) / (1 - mean)))


@pytest.mark.parametrize(
    ("response", "options", "deviance"),
    [
        ("z", {"family": sm.families.Binomial()}, binomial_deviance),
        ("wins", {"family": sm.families.Binomial(), "trials": "tries"}, binomial_deviance),
        ("k", {"family": sm.families.Poisson(), "offset": "logw"}, poisson_deviance),
    ],
)
def test_a_glms_loss_is_its_deviance(sample, response, options, deviance):
    methods = {"aic": "aic", "pick": ma.Select("bic"), "cv": ma.CrossValidation(3)}
    trials = sample.get(options.get("trials"))
    if trials is not None:  # statsmodels leaves the trials behind in a family that it has used
        smf.glm("wins + I(tries - wins) ~ a", sample, family=options["family"]).fit()
    options = options | {"keep": ["a", "g"]}
    found = ma.evaluate(build(sample, response, **options), methods, FOLDS)
    means = loop(sample, methods, FOLDS.split(sample), lambda d: build(d, response, **options))
    y = (sample[response] / (1 if trials is None else trials))[means.index]
    check_table(found, means.apply(lambda mean: deviance(y, mean)), trials)


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_clusters_stay_whole_and_give_the_errors(sample):
    data = sample.copy()
    data.loc[data.index[[3, 50]], "b"] = np.nan
    methods, rest = {"bic": "bic", "cv": ma.CrossValidation(4, clusters="id")}, data.dropna()
    # With a fold for each cluster, the random assignment does not matter.
    data["site"], rest = data["id"] % 4, rest.assign(site=rest["id"] % 4)
    expected = loop(rest, methods, GroupKFold(4).split(rest, groups=rest["site"]))
    for cv, clusters in [(4, "site"), (GroupKFold(4), data["site"].to_numpy())]:
        found = ma.evaluate(build(data), methods, cv, clusters)
        check_table(found, squares(rest, expected), groups=rest["site"])
    with pytest.raises(ValueError, match="both sides"):
        ma.evaluate(build(data), methods, FOLDS, "site")


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), ShuffleSplit(4, test_size=0.4, random_state=0)])
def test_splitters_that_test_a_row_never_or_twice(sample, cv):
    methods = {"aic": "aic", "equal": "equal"}
    found = ma.evaluate(build(sample), methods, cv)
    check_table(found, squares(sample, loop(sample, methods, cv.split(sample))))


def test_n_folds_of_one_formula_give_press(sample):
    data = sample.iloc[:25]
    found = ma.evaluate(ma.ModelAverage.from_formulas(["y ~ a + b"], data), ["bic"], 25)
    press = smf.ols("y ~ a + b", data).fit().get_influence().resid_press
    assert_allclose(found.losses["bic"], press**2)


def test_mean_size(sample):
    found = ma.evaluate(build(sample, keep=["a"]), ["equal"], 2)
    assert_allclose(found.table["mean_size"], 2)


def test_only_the_seed_changes_the_folds(sample):
    first, parallel, other = (
        ma.evaluate(build(sample), ["bic", "cv"], 3, progress=False, **options).table
        for options in ({}, {"n_jobs": 2}, {"rng": 1})
    )
    pd.testing.assert_frame_equal(first, parallel, check_exact=True)
    assert (first["loss"] != other["loss"]).all()


def test_a_level_that_training_never_saw_is_left_out(sample):
    data = sample.copy()
    data.loc[data.index[5], "g"] = "rare"
    with pytest.warns(ma.DataWarning, match="Left out 1 of 120"):
        found = ma.evaluate(build(data), ["bic"], 3)
    assert found.predictions.index.equals(data.index.delete(5))
    with pytest.raises(ValueError, match="No test row can be predicted"):
        ma.evaluate(build(sample), ["bic"], 3, "g")


def test_reports(sample):
    methods = ["equal", ma.Select("bic"), ma.Select("aic", stepwise="both"), ma.BMA(g=4)]
    found = pickle.loads(pickle.dumps(ma.evaluate(build(sample), methods, 3)))
    assert list(found.table.index) == ["equal", "select bic", "select aic, both", "BMA(g=4)"]
    for text in (str(found), found._repr_html_(), found.as_latex(), found.as_markdown()):
        assert all(f"{loss:.4f}" in text for loss in found.table["loss"])
    assert f"{found.table['loss'].min():.6f}" in str(found.summary(6))
    assert_allclose(found.plot().axes[0].lines[0].get_xdata(), np.sort(found.table["difference"]))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["bic"], "list or a dict"),
        ([[]], "empty"),
        ([["bic", "bic"]], "twice"),
        ([["malows"]], "mallows"),
        ([["bic"], 1], "cv"),
        ([["bic"], 500], "only 120 rows"),
        ([["bic"], 3, "firm"], "firm"),
    ],
)
def test_refusals(sample, arguments, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        ma.evaluate(build(sample), *arguments)


def test_refuses_results_in_place_of_a_model(sample):
    with pytest.raises(TypeError, match="before its fit"):
        ma.evaluate(build(sample).fit(), ["bic"])


def test_the_log_score_of_one_regression_is_its_t_density(sample):
    model = build(sample, keep=SIDE.split(" + "), sample_weight="w")
    found = ma.evaluate(model, ["aic"], FOLDS, loss="log-score")
    for train, test in FOLDS.split(sample):
        old, new = sample.iloc[train], sample.iloc[test]
        fit = smf.wls(f"y ~ {SIDE}", old, weights=old["w"]).fit()
        at = fit.get_prediction(new, weights=new["w"].to_numpy())
        expected = -stats.t.logpdf(new["y"], fit.df_resid, at.predicted_mean, at.se_obs)
        assert_allclose(found.losses["aic"][new.index], expected)
    assert "mean log score" in str(found)


@pytest.mark.parametrize(
    ("response", "method", "options"),
    [("y", "bma", {}), ("k", "aic", {"family": "poisson", "offset": "logw"})],
)
def test_the_log_score_is_that_of_the_predictive_distribution(sample, response, method, options):
    found = ma.evaluate(build(sample, response, **options), [method], FOLDS, loss="log-score")
    for train, test in FOLDS.split(sample):
        res, new = build(sample.iloc[train], response, **options).fit(method), sample.iloc[test]
        expected = -res.get_prediction(new).dist.logpdf(new[response])
        assert_allclose(found.losses[method][new.index], expected, rtol=1e-6)


def test_an_unknown_loss_is_refused(sample):
    with pytest.raises(ValueError, match="Did you mean 'log-score'"):
        ma.evaluate(build(sample), ["bic"], loss="logscore")


@pytest.mark.parametrize("horizon", [1, 3])
def test_a_benchmark_gives_the_test_of_the_same_predictions_as_forecasts(sample, horizon):
    data = sample.reset_index(drop=True)
    data.loc[[70, 71, 90], "b"] = np.nan  # the lags count the rows that are dropped
    splitter = TimeSeriesSplit(4)
    model, methods = ma.ModelAverage.from_formula("y ~ a + b + c", data), ["aic", "bic", "mallows"]
    found = ma.evaluate(model, methods, splitter, benchmark="bic", horizon=horizon)
    forecasts = found.predictions.reindex(data.index)
    combination = ma.ForecastCombination(data["y"].where(forecasts["bic"].notna()), forecasts)
    expected = combination.fit().accuracy(benchmark="bic", horizon=horizon)
    columns = ["relative_mse", "dm", "dm_pvalue"]
    assert_allclose(found.table[columns], expected.loc[methods, columns])
    assert f"{found.table.loc['aic', 'dm_pvalue']:.4f}" in str(found)


def test_with_clusters_the_test_is_a_t_test_of_their_weighted_losses(sample):
    model = ma.ModelAverage.from_formula("z ~ a + b", sample, family="logit", sample_weight="w")
    methods = {"average": "aic", "pick": ma.Select("bic")}
    found = ma.evaluate(model, methods, 3, "id", benchmark=ma.Select("bic"))
    sums = found.losses.mul(sample["w"], axis=0).groupby(sample["id"]).sum()
    row, squares = found.table.loc["average"], found.predictions.sub(sample["z"], axis=0) ** 2
    assert_allclose(row[["dm", "dm_pvalue"]], stats.ttest_rel(sums["average"], sums["pick"])[:2])
    assert_allclose(row["relative_mse"], np.divide(*sample["w"] @ squares))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"benchmark": "bma"}, "'bma' is not one of the names 'aic', 'bic'"),
        ({"horizon": 0}, "at least 1"),
        ({"benchmark": "aic", "horizon": 2}, "oldest first"),
        ({"benchmark": "aic", "horizon": 2, "clusters": "id"}, "is for one series"),
    ],
)
def test_a_test_that_is_not_defined_is_refused(sample, options, message):
    with pytest.raises(ValueError, match=message):
        ma.evaluate(ma.ModelAverage.from_formula("y ~ a", sample), ["aic", "bic"], **options)


def dated(sample):
    return sample.set_axis(pd.period_range("2000-01", periods=len(sample), freq="M"))


@pytest.mark.parametrize("horizon", [None, 3])
def test_a_dated_series_is_predicted_from_its_past(sample, horizon):
    data, methods, gap = dated(sample), {"aic": "aic", "cv": "cv"}, (horizon or 1) - 1
    splits = [(np.arange(start - gap), np.arange(start, start + 20)) for start in (60, 80, 100)]
    expected = loop(data, methods, splits)
    found = ma.evaluate(build(data.sample(frac=1, random_state=0)), methods, 3, horizon=horizon)
    assert_allclose(found.predictions.sort_index(), expected, atol=1e-7)
    check_table(found, squares(data, expected))


@pytest.mark.parametrize(
    ("formula", "options", "arguments"),
    [
        ("y ~ lag(y) + a", {}, {}),
        ("y ~ b.shift(1).fillna(0) + a", {}, {}),
        ("y ~ a + b", {}, {"horizon": 1}),
        ("y ~ lag(y, unit=None) + a", {}, {"clusters": "season"}),
        ("y ~ lag(y, unit=season) + a", {"absorb": "season"}, {"horizon": 2}),
        ("y ~ lag(y, unit=season) + a", {"family": ma.Mixed("season")}, {}),
    ],
)
def test_the_future_never_reaches_a_prediction(sample, formula, options, arguments):
    data = sample.reset_index(drop=True).assign(season=np.arange(120) % 6)
    before, after = (
        ma.evaluate(ma.ModelAverage.from_formula(formula, d, **options), ["aic"], 3, **arguments)
        for d in (data, data.assign(y=data["y"] + 5 * data["a"] * (data.index >= 90)))
    )
    assert_allclose(after.predictions.loc[:89], before.predictions.loc[:89])
    assert (after.predictions != before.predictions).iloc[-1].all() and "later half" in str(after)


def test_a_splitter_that_trains_on_the_future_warns(sample):
    ma.evaluate(build(dated(sample)), ["aic"], TimeSeriesSplit(3))
    with pytest.warns(ma.InferenceWarning, match="later than some it tests"):
        ma.evaluate(build(dated(sample)[::-1]), ["aic"], TimeSeriesSplit(3))


def test_cross_validated_weights_use_blocks_of_time(sample):
    expected = build(sample).fit(ma.CrossValidation(KFold(4)))
    found = build(dated(sample).sample(frac=1, random_state=0)).fit(ma.CrossValidation(4))
    assert_allclose(found.params, expected.params, atol=1e-8)


def test_the_auc_has_delongs_paired_error(sample):
    found = ma.evaluate(build(sample, "z", family="logit"), ["equal", "aic"], FOLDS, loss="auc")
    y, table = sample["z"] == 1, found.table
    assert_allclose(table["auc"], [roc_auc_score(y, p) for _, p in found.predictions.items()])
    assert found.best == table["auc"].idxmax()
    cases, controls = found.predictions[y].to_numpy(), found.predictions[~y].to_numpy()
    gaps = np.diff(np.sign(cases[:, None] - controls) / 2)[..., 0]
    variance = gaps.mean(1).var() / len(cases) + gaps.mean(0).var() / len(controls)
    worse = table.drop(found.best).iloc[0]
    assert_allclose(worse["difference"], abs(gaps.mean()))
    assert_allclose(worse["difference_se"], np.sqrt(variance * 120 / 119))
    assert_allclose(found.plot().axes[0].lines[0].get_xdata(), [0, worse["difference"]])
    assert f"{table['auc'].max():.4f}" in str(found)


@pytest.mark.parametrize(("loss", "score"), [("auc", roc_auc_score), ("brier", brier_score_loss)])
def test_trials_are_scored_one_by_one(sample, loss, score):
    model = build(sample, "wins", family="logit", trials="tries")
    found = ma.evaluate(model, ["aic"], FOLDS, loss=loss)
    counts = np.r_[sample["tries"] - sample["wins"], sample["wins"]]
    y, predicted = np.repeat([0, 1], 120), np.tile(found.predictions["aic"], 2)
    assert_allclose(found.table[loss], score(y.repeat(counts), predicted.repeat(counts)))


def test_the_brier_score_of_categories_and_their_calibration(sample):
    model = ma.ModelAverage.from_formula("g ~ a + b", sample, family="multinomial")
    found = pickle.loads(pickle.dumps(ma.evaluate(model, ["aic", "bic"], FOLDS, loss="brier")))
    errors = found.predictions["aic"] - pd.get_dummies(sample["g"])
    assert_allclose(found.table.loc["aic", "brier"], (errors**2).sum(axis=1).mean())
    points = found.plot_calibration().axes[0].lines[0].get_xydata()
    assert_allclose(points.mean(axis=0), 1 / sample["g"].nunique(), atol=0.01)


def test_calibration_draws_the_observed_shares(sample):
    found = ma.evaluate(build(sample, "z", family="logit"), ["aic"], FOLDS)
    points = found.plot_calibration().axes[0].lines[0].get_xydata()
    predicted = found.predictions["aic"]
    bins = pd.qcut(predicted, len(points), labels=False)
    assert_allclose(points, pd.concat([predicted, sample["z"]], axis=1).groupby(bins).mean())


def test_the_c_index_counts_the_pairs_at_risk_together(sample):
    time = np.ceil(4 * np.exp(sample["y"] / sample["y"].std() / 2))
    data = sample.assign(time=time, start=np.floor(time * sample["w"].rank() / 200))
    family = ma.Cox("z", strata="g", entry="start")
    options = {"family": family, "sample_weight": "w", "weight_type": "sampling"}
    model = ma.ModelAverage.from_formula("time ~ a + b + c", data, **options)
    found = ma.evaluate(model, ["equal", ma.Fixed({"c": 1})], FOLDS, loss="c-index")
    t, event, start, g, w = (data[name].to_numpy() for name in ("time", "z", "start", "g", "w"))
    outlives = (t > t[:, None]) | (t == t[:, None]) & (event == 0)
    pairs = (event[:, None] == 1) & outlives & (start < t[:, None]) & (g == g[:, None])
    hazards = found.predictions.to_numpy().T
    right = (np.sign(hazards[:, :, None] - hazards[:, None]) + 1) / 2

    def c_index(w):
        return (right * pairs) @ w @ w / (pairs @ w @ w)

    assert_allclose(found.table["c-index"], c_index(w))
    influence = [np.diff(c_index(w * (1 + 1e-7 * row)) - c_index(w)) / 1e-7 for row in np.eye(120)]
    error = np.linalg.norm(influence) * np.sqrt(120 / 119)
    assert_allclose(found.table["difference_se"].max(), error, rtol=1e-5)


@pytest.mark.parametrize("loss", ["auc", "brier"])
def test_scores_of_probabilities_refuse_other_responses(sample, loss):
    with pytest.raises(ValueError, match="needs a binary.*'c-index'"):
        ma.evaluate(build(sample), ["bic"], 3, loss=loss)
    with pytest.raises(ValueError, match="needs predicted probabilities"):
        ma.evaluate(build(sample), ["bic"], 3, loss="c-index").plot_calibration()


def test_crossed_factors_are_scored_by_row_in_folds_of_the_largest():
    rng = np.random.default_rng(0)
    g, h, (x, noise) = np.arange(120) // 10, np.arange(120) % 5, rng.normal(size=(2, 120))
    data = pd.DataFrame({"g": g, "h": h, "x": x, "y": x + np.sin(g) + np.cos(h) + noise})

    def model_of(rows):
        return ma.ModelAverage.from_formula("y ~ x + (1 | g) + (1 | h)", rows, keep=["x"])

    with pytest.raises(ValueError, match="crossed groups.*Use loss='log-score'"):
        ma.evaluate(model_of(data), ["aic"], 12)
    evaluation = ma.evaluate(model_of(data), ["aic"], 12, loss="log-score")
    assert "share their groups of 'h' with" in " ".join(str(evaluation).split())
    for group in (0, 7):
        res, test = model_of(data[g != group]).fit("aic"), data[g == group]
        exog = sm.add_constant(test["x"]).to_numpy()
        variance = res.family_params["coef"].sum() + np.diag(
            exog @ res.cov_params().values @ exog.T
        )
        expected = -stats.norm.logpdf(test["y"], exog @ res.params, np.sqrt(variance))
        assert_allclose(evaluation.losses["aic"][test.index], expected, rtol=1e-6)
