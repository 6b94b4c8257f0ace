"""The linear mixed model against its likelihood written out with an n by n covariance."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

from modelavg.engines.gaussian import group_products
from modelavg.engines.gaussian.linear_mixed import LinearMixed

STRUCTURES = [
    "intercept",
    "slope",
    "two slopes",
    "crossed",
    "nested",
    "three factors",
    "three levels",
    "nested slope",
]


class Problem:
    def __init__(self, structure, n=120, seed=0):
        rng = np.random.default_rng(seed)
        self.x = np.column_stack([np.ones(n), rng.normal(size=(n, 4)) + [3, 0, 0, 0]])
        first = np.append(rng.integers(15, size=n - 1), 15)  # the last group has one row
        second, third = rng.integers(6, size=n), rng.integers(4, size=n)
        others = {"crossed": [second], "nested": [first // 3], "three factors": [second, third]}
        others |= {"three levels": [first // 4, first // 2], "nested slope": [first // 3]}
        self.groups = [first, *others.get(structure, [])]
        self.z = self.x[:, : {"slope": 2, "nested slope": 2, "two slopes": 3}.get(structure, 1)]
        self.weight = rng.uniform(0.5, 2, n)
        self.y = self.x @ [1, 0.5, 0, -1, 0.2] + rng.normal(size=n) / np.sqrt(self.weight)
        self.y += np.sum(
            (self.z - self.z.mean(0) + 1) * rng.normal(size=(16, 3))[first, : self.q], 1
        )
        self.y += sum(
            1.5 * rng.normal(size=max(6, codes.max() + 1))[codes] for codes in self.groups[1:]
        )

    @property
    def q(self):
        return self.z.shape[1]

    def model(self):
        return LinearMixed(self.x, self.y, self.groups, self.z, self.weight)

    def random_part(self, variances):
        """Z and the covariance of the random effects."""
        lower, d = np.tril_indices(self.q), np.zeros((self.q, self.q))
        d[lower] = d.T[lower] = variances[: len(lower[0])]
        dummies = [np.eye(codes.max() + 1)[codes] for codes in self.groups]
        z = np.hstack(
            [np.einsum("ig,iq->igq", dummies[0], self.z).reshape(len(self.y), -1)] + dummies[1:]
        )
        rest = np.repeat(variances[len(lower[0]) : -1], [part.shape[1] for part in dummies[1:]])
        cov = np.diag(np.append(np.zeros(16 * self.q), rest))
        cov[: 16 * self.q, : 16 * self.q] = np.kron(np.eye(16), d)
        return z, cov

    def gls(self, variances, columns):
        z, d = self.random_part(variances)
        v, x = z @ d @ z.T + np.diag(variances[-1] / self.weight), self.x[:, columns]
        solved = np.linalg.solve(v, np.column_stack([x, self.y]))
        cov = np.linalg.inv(x.T @ solved[:, :-1])
        coefs = cov @ x.T @ solved[:, -1]
        resid, weighted = self.y - x @ coefs, solved @ np.append(-coefs, 1)
        llf = -(np.linalg.slogdet(2 * np.pi * v)[1] + resid @ weighted) / 2
        return llf, coefs, cov, d @ z.T @ weighted


@pytest.mark.parametrize("structure", STRUCTURES)
def test_fits_are_maxima_of_the_full_likelihood(structure):
    problem = Problem(structure)
    index, model = np.array([[0, 1, 2], [0, 1, 3]]), problem.model()
    fits = model.fit(index)
    k = fits.params.shape[1] - 3
    for columns, params, cov, llf in zip(index, *fits):
        value, coefs, coefs_cov, effects = problem.gls(params[:k], columns)
        assert_allclose(llf, value, atol=1e-8)
        assert_allclose(params[k:], coefs, atol=1e-9)
        assert_allclose(cov[k:, k:], coefs_cov, atol=1e-10)
        padded = np.zeros((1, 5))
        padded[0, columns] = coefs
        found = model.random_effects(params[None, :k], padded)
        assert_allclose(np.concatenate([part.ravel() for part in found]), effects, atol=1e-8)

    def profile(distance):
        return problem.gls(params[:k] + np.linalg.cholesky(cov[:k, :k]) @ distance, columns)[0]

    assert_allclose(approx_fprime(np.zeros(k), profile, 1e-3, centered=True), 0, atol=1e-4)
    assert_allclose(approx_hess3(np.zeros(k), profile, 1e-3), -np.eye(k), atol=1e-3)


@pytest.mark.parametrize("structure", ["intercept", "slope"])
def test_agrees_with_mixedlm(structure):
    problem = Problem(structure)
    problem.weight[:] = 1
    params, _, llf = (part[0] for part in problem.model().fit(np.arange(5)[None]))
    theirs = sm.MixedLM(problem.y, problem.x, problem.groups[0], problem.z).fit(
        reml=False, gtol=1e-7
    )
    variances = [*theirs.cov_re[np.tril_indices(problem.q)], theirs.scale]
    assert_allclose(llf, theirs.llf, atol=1e-6)
    assert_allclose(params, [*variances, *theirs.fe_params], rtol=2e-3)


@pytest.mark.parametrize("structure", ["intercept", "slope", "crossed"])
def test_variances_of_zero_give_least_squares(structure):
    problem = Problem(structure)
    size = len(problem.model().fit(np.array([[0]])).params[0]) - 1
    z = np.column_stack([problem.random_part(np.ones(size))[0], problem.x])
    root = np.sqrt(problem.weight)
    problem.y += (
        problem.x[:, 1] - z @ np.linalg.lstsq(root[:, None] * z, root * problem.y, 1e-10)[0]
    )
    params, _, llf = (part[0] for part in problem.model().fit(np.array([[0, 1]])))
    plain = sm.WLS(problem.y, problem.x[:, :2], problem.weight).fit()
    assert not params[: size - 1].any()
    assert_allclose(llf, plain.llf, atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_perfectly_correlated_effects_are_found(seed):
    problem = Problem("slope", seed=seed)
    problem.y = Problem("intercept", seed=seed).y
    params, _, llf = (part[0] for part in problem.model().fit(np.array([[0, 1, 3]])))

    def loss(t):
        variances = np.array([t[0] ** 2, t[0] * t[1], t[1] ** 2 + t[2] ** 2, np.exp(t[3])])
        return -problem.gls(variances, [0, 1, 3])[0]

    assert_allclose(llf, -minimize(loss, [1, 0.1, 0.3, 0]).fun, atol=1e-5)


def test_the_higher_of_two_modes_is_found():
    # Two large groups alike and a few single rows far apart: modes at 0 and at a large variance.
    groups, x = np.append(np.repeat([0, 1], 30), [2, 3]), np.ones((62, 1))
    ratios = np.append(0, np.geomspace(1e-3, 100, 300))
    for gap, at_zero in [(2.9, True), (3.0, False)]:
        y = np.append(np.tile([-1.0, 1.0], 30), [-gap, gap])
        fits = LinearMixed(x, y, [groups], x, np.ones(62)).fit(np.array([[0]]))
        profile = []
        for ratio in ratios:
            h = np.eye(62) + ratio * (groups[:, None] == groups)
            scale = y @ np.linalg.solve(h, y) / 62
            profile.append(-(np.linalg.slogdet(2 * np.pi * scale * h)[1] + 62) / 2)
        rises = np.diff(profile) > 0
        assert not rises[0] and rises.any()
        assert_allclose(fits.llf, max(profile), atol=1e-3)
        assert (fits.params[0, 0] == 0) == at_zero


@pytest.mark.parametrize("structure", ["slope", "crossed"])
def test_the_table_of_products_only_saves_time(structure, monkeypatch):
    problem, index = Problem(structure), np.array([[0, 1, 4], [0, 1, 2]])
    with_table = problem.model().fit(index)
    monkeypatch.setattr(group_products, "_MAX_TABLE", 0)
    for ours, theirs in zip(problem.model().fit(index), with_table):
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("structure", ["intercept", "slope", "crossed", "nested"])
def test_collinear_columns_and_a_close_fit_lose_no_precision(structure):
    problem, index = Problem(structure), np.arange(5)[None]
    before = problem.model().fit(index)
    problem.x = problem.x.copy()
    problem.x[:, 4] = problem.x[:, 3] + 1e-7 * problem.x[:, 4]
    problem.y = problem.y + 1e7 * problem.x[:, 2]
    after = problem.model().fit(index)
    assert_allclose(after.llf, before.llf, atol=1e-6)
    assert_allclose(after.params[:, :-5], before.params[:, :-5], rtol=1e-5)


def test_groups_may_differ_far_more_than_their_rows_until_nothing_is_left_within():
    groups, x, rng = np.repeat(np.arange(10), 4), np.ones((40, 1)), np.random.default_rng(0)
    means, noise = rng.normal(size=10)[groups], rng.normal(size=40)
    y = (means + 1e-4 * noise).reshape(10, 4)
    fits = LinearMixed(x, y.ravel(), [groups], x, np.ones(40)).fit(np.array([[0]]))
    within = y.var(axis=1, ddof=1).mean()
    assert_allclose(fits.params[0, :2], [y.mean(axis=1).var() - within / 4, within], rtol=1e-5)
    assert np.isnan(LinearMixed(x, means, [groups], x, np.ones(40)).fit(np.array([[0]])).llf)
