"""The averaging estimators against scikit-learn's own voting, checks and tools."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

pytest.importorskip("sklearn")

from sklearn.datasets import load_diabetes, load_iris
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

from modelavg.learners.averaging import AveragingClassifier, AveragingRegressor

X, Y = load_diabetes(return_X_y=True, as_frame=True)
FLOWERS, CODES = load_iris(return_X_y=True)
FLOWERS, SPECIES = FLOWERS[:, :2], np.array(["setosa", "versicolor", "virginica"])[CODES]


def regressors():
    tree = DecisionTreeRegressor(max_depth=3, random_state=0)
    return [("ols", LinearRegression()), ("tree", tree), ("knn", KNeighborsRegressor())]


def classifiers():
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    return [
        ("logit", LogisticRegression(solver="newton-cholesky")),
        ("tree", tree),
        ("bayes", GaussianNB()),
    ]


def best_on_simplex(errors):
    gram = errors.T @ errors / np.mean(errors**2) / len(errors)
    count = len(gram)
    return minimize(
        lambda w: w @ gram @ w,
        np.full(count, 1 / count),
        bounds=[(0, 1)] * count,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-13,
    ).x


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        AveragingRegressor([Ridge(), regressors()[1][1]]),
        AveragingRegressor([Ridge(), regressors()[1][1]], weights="cv", cv=2),
        AveragingClassifier(classifiers()[:2], voting="hard"),
        AveragingClassifier(classifiers()[:2], weights="cv", cv=2),
    ],
)
def test_scikit_learns_checks(estimator):
    check_estimator(estimator)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("equal", None), ([3, 1, 0], [3, 1, 0]), ({"knn": 1, "ols": 2, "tree": 4}, [2, 4, 1])],
)
def test_given_weights_agree_with_scikit_learns_voting(ours, theirs):
    expected = VotingRegressor(regressors(), weights=theirs).fit(X, Y).predict(X)
    assert_allclose(AveragingRegressor(regressors(), weights=ours).fit(X, Y).predict(X), expected)


@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize("weights", [[1, 1, 1], [1, 3, 2]])
def test_votes_agree_with_scikit_learns(voting, weights):
    ours = AveragingClassifier(classifiers(), voting=voting, weights=weights).fit(FLOWERS, SPECIES)
    theirs = VotingClassifier(classifiers(), voting=voting, weights=weights).fit(FLOWERS, SPECIES)
    assert_array_equal(ours.predict(FLOWERS), theirs.predict(FLOWERS))
    assert hasattr(ours, "predict_proba") == (voting == "soft")
    if voting == "soft":
        assert_allclose(ours.predict_proba(FLOWERS), theirs.predict_proba(FLOWERS))


@pytest.mark.parametrize("groups", [None, np.arange(len(Y)) % 17])
def test_cross_validated_weights_minimise_the_squared_error(groups):
    cv = 5 if groups is None else GroupKFold(5)
    errors = np.column_stack(
        [Y - cross_val_predict(m, X, Y, cv=cv, groups=groups) for _, m in regressors()]
    )
    fit = AveragingRegressor(regressors(), weights="cv").fit(X, Y, groups=groups)
    assert_allclose(fit.weights_, best_on_simplex(errors), atol=1e-5)
    assert_allclose(fit.cv_loss_, (errors**2).mean(axis=0))


@pytest.mark.filterwarnings("ignore:.*class")
def test_cross_validated_weights_minimise_the_brier_score_when_a_fold_lacks_a_class():
    y = np.where(np.arange(150) == 70, "rare", SPECIES)
    truth = pd.get_dummies(y).to_numpy(float)
    held_out = [
        cross_val_predict(m, FLOWERS, y, method="predict_proba") for _, m in classifiers()[:2]
    ]
    errors = np.column_stack([(truth - p).ravel() for p in held_out])
    fit = AveragingClassifier(classifiers()[:2], weights="cv").fit(FLOWERS, y)
    assert_allclose(fit.weights_, best_on_simplex(errors), atol=1e-5)


def test_sample_weights_weigh_the_loss_and_folds_need_not_cover_the_rows():
    weight, cv = np.random.default_rng(0).integers(0, 4, len(Y)), TimeSeriesSplit(3)
    errors = [
        np.concatenate(
            [
                np.sqrt(weight[b])
                * (Y[b] - m.fit(X.iloc[a], Y[a], sample_weight=weight[a]).predict(X.iloc[b]))
                for a, b in cv.split(X)
            ]
        )
        for _, m in regressors()[:2]
    ]
    fit = AveragingRegressor(regressors()[:2], weights="cv", cv=cv).fit(X, Y, weight)
    assert_allclose(fit.weights_, best_on_simplex(np.column_stack(errors)), atol=1e-5)


@pytest.mark.parametrize("nested", [False, True])
def test_a_pipelines_sample_weights_act_as_repeated_rows(nested):
    steps = make_pipeline(StandardScaler(), "passthrough", Ridge(300))
    learner = make_pipeline(FunctionTransformer(), steps) if nested else steps
    weight = np.random.default_rng(0).integers(1, 4, len(Y))
    rows = np.repeat(np.arange(len(Y)), weight)
    weighted = AveragingRegressor([learner]).fit(X, Y, weight)
    assert_allclose(weighted.predict(X), learner.fit(X.iloc[rows], Y[rows]).predict(X))
    assert AveragingRegressor([learner, Ridge()], weights="cv").fit(X, Y, weight).cv_loss_.all()


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_a_precomputed_kernel_gives_what_its_features_do(container):
    def scores(kernel, data):
        learners = [KernelRidge(alpha, kernel=kernel) for alpha in (1e-4, 1)]
        average = AveragingRegressor(learners, weights="cv")
        outer = cross_val_predict(average, np.asarray(data), Y, cv=3)
        return [*average.fit(data, Y).cv_loss_, *outer]

    kernel = container(X.to_numpy() @ X.to_numpy().T)
    assert_allclose(scores("precomputed", kernel), scores("linear", X), rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"cv": None}, {"cv": 3}])
def test_a_learner_that_memorises_groups_gains_nothing(options):
    groups = np.tile(np.arange(30), 5)
    y = np.random.default_rng(0).normal(size=30)[groups]
    average = AveragingRegressor([KNeighborsRegressor(1)], weights="cv", **options)
    assert average.fit(groups[:, None], y).cv_loss_.iloc[0] == 0
    assert average.fit(groups[:, None], y, groups=groups).cv_loss_.iloc[0] > y.var()


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_a_splitter_that_cuts_groups_is_refused():
    average = AveragingRegressor([Ridge()], weights="cv", cv=TimeSeriesSplit(3))
    with pytest.raises(ValueError, match="both sides of a fold"):
        average.fit(X, Y, groups=np.arange(len(Y)) % 17)


def test_spread_is_the_weighted_standard_deviation():
    constants = [DummyRegressor(strategy="constant", constant=c) for c in (0, 4)]
    fit = AveragingRegressor(constants, weights=[3, 1]).fit(X, Y)
    assert_allclose(fit.predict_spread(X[:2]), np.sqrt(0.75 * 1 + 0.25 * 9))
    assert fit.predict_by_learner(X[7:8]).to_dict() == {
        "dummyregressor-1": {7: 0},
        "dummyregressor-2": {7: 4},
    }
    vote = AveragingClassifier(classifiers()).fit(FLOWERS, SPECIES)
    each = [m.fit(FLOWERS, SPECIES).predict_proba(FLOWERS) for _, m in classifiers()]
    assert_allclose(vote.predict_spread(FLOWERS), np.std(each, axis=0), atol=1e-12)


def test_a_pipeline_in_a_grid_search_reaches_the_learners():
    average = AveragingRegressor({"ridge": Ridge(), "other": DummyRegressor()})
    grid = {
        "averagingregressor__ridge__alpha": [1e6, 1.0],
        "averagingregressor__other": [DummyRegressor(), LinearRegression()],
    }
    search = GridSearchCV(make_pipeline(StandardScaler(), average), grid, cv=3).fit(X, Y)
    best = search.best_estimator_[-1].named_estimators_
    assert best.ridge.alpha == 1.0
    assert isinstance(best.other, LinearRegression)
    with pytest.raises(ValueError, match="rigde"):
        average.set_params(rigde__alpha=1)


def test_a_classifier_of_text_pipelines_in_a_grid_search():
    texts, y = ["good fine", "bad poor", "good", "poor"] * 5, [1, 0, 1, 0] * 5
    learners = [
        make_pipeline(CountVectorizer(), m) for m in (MultinomialNB(), LogisticRegression())
    ]
    grid = {"voting": ["soft", "hard"], "weights": ["equal", "cv"]}
    search = GridSearchCV(AveragingClassifier(learners, cv=2), grid, cv=2, error_score="raise")
    assert search.fit(texts, y).predict(["bad", "fine"]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (AveragingRegressor([]), "empty"),
        (AveragingRegressor(Ridge()), "list or dict"),
        (AveragingRegressor([("a", Ridge)]), "instance"),
        (AveragingRegressor([("a", Ridge()), ("a", Ridge())]), "distinct"),
        (AveragingRegressor({"cv": Ridge()}), "named 'cv'"),
        (AveragingRegressor(classifiers()), "Use AveragingClassifier"),
        (AveragingRegressor(regressors(), weights="equl"), "Did you mean 'equal'"),
        (AveragingRegressor(regressors(), weights=[1, 2]), "Give 3 numbers"),
        (AveragingRegressor(regressors(), weights=[1, 2, -1]), "holds -1"),
        (AveragingRegressor(regressors(), weights={"ols": 1}), "one weight for each"),
        (AveragingClassifier(regressors()), "Use AveragingRegressor"),
        (AveragingClassifier([LinearSVC()]), "'linearsvc' has no predict_proba"),
        (AveragingClassifier(classifiers(), voting="sotf"), "Did you mean 'soft'"),
    ],
)
def test_bad_options_are_named(estimator, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator.fit(FLOWERS, CODES)


def test_without_scikit_learn_the_message_has_the_command():
    code = "import sys; sys.modules['sklearn'] = None; import modelavg.learners.averaging"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[learners]"' in run.stderr
