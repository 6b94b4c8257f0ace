"""Absorbed effects against least squares on their dummies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from modelavg.numerics import fixed_effects
from modelavg.numerics.fixed_effects import FixedEffects, singletons

ROWS = np.arange(120)
UNIT, YEAR = ROWS // 6, np.random.default_rng(0).integers(4, size=120)
LAYOUTS = {
    "one": [UNIT],
    "two": [YEAR, UNIT],
    "nested": [UNIT // 5, UNIT],
    "disconnected": [UNIT, YEAR + 4 * (UNIT >= 10)],
    "three": [UNIT, YEAR, ROWS % 5],
    "singletons": [np.where(ROWS < 4, 20 + ROWS, UNIT), YEAR],
    "one level": [UNIT, 0 * ROWS],
}


def dummies(codes):
    return np.hstack([np.eye(column.max() + 1)[column] for column in codes.T])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_agrees_with_dummies(layout, weighted):
    rng, codes = np.random.default_rng(1), np.column_stack(LAYOUTS[layout])
    weight, units = rng.uniform(0.2, 5, 120) if weighted else None, np.array([1e-9, 1, 1e9])
    x, d = (rng.normal(size=(120, 3)) + 100) * units, dummies(codes)
    root = np.sqrt(weight)[:, None] if weighted else 1
    fitted = d @ np.linalg.lstsq(root * d, root * x, rcond=1e-10)[0]
    absorbed = FixedEffects(codes, weight)
    assert absorbed.df == np.linalg.matrix_rank(d)
    assert_allclose(absorbed.residuals(x.T) / units, (x - fitted) / units, atol=1e-10)
    assert_allclose(absorbed.at(codes, absorbed.effects(x.T)), fitted, rtol=1e-11)
    leverage = np.diag(root * d @ np.linalg.pinv(root * d, 1e-10))
    assert_allclose(absorbed.variance(codes) * (weight if weighted else 1), leverage, rtol=1e-9)


def test_levels_that_no_rows_connect_are_not_identified():
    absorbed = FixedEffects(np.column_stack(LAYOUTS["disconnected"]), None)
    sums = absorbed.at(np.array([[0, 3], [0, 4], [19, 4]]), absorbed.null_vector)[:, 0]
    assert (abs(sums) < 1e-9).tolist() == [True, False, True]


def test_effects_nested_in_clusters_cost_no_degrees_of_freedom():
    absorbed = FixedEffects(np.column_stack(LAYOUTS["two"]), None)
    costs = [absorbed.df_given(ways) for ways in ([ROWS % 7], [UNIT // 2], [YEAR], [UNIT, YEAR])]
    assert costs == [23, 4, 20, 1]


def test_dropping_a_singleton_can_make_another():
    codes = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [2, 1], [2, 2]])
    assert singletons(codes).tolist() == [False] * 4 + [True] * 2
    assert singletons(np.column_stack([ROWS, 0 * ROWS])).all()


@pytest.mark.parametrize("weighted", [False, True])
def test_levels_linked_only_in_a_chain(weighted):
    """Alternating projections crawl here, and with weights pyhdfe has nothing faster."""
    rng, rows = np.random.default_rng(0), np.arange(600)
    codes, x = np.column_stack([rows // 6, (rows + 1) // 6 % 100]), rng.normal(size=600)
    weight = rng.uniform(0.2, 5, 600) if weighted else None
    root, d = np.sqrt(weight) if weighted else np.ones(600), dummies(codes)
    fitted = d @ np.linalg.lstsq(root[:, None] * d, root * x, rcond=1e-10)[0]
    assert_allclose(FixedEffects(codes, weight).residuals([x])[:, 0], x - fitted, atol=1e-10)


def test_effects_that_do_not_settle_are_refused(monkeypatch):
    monkeypatch.setattr(fixed_effects, "_LSMR_STEPS", 2)
    with pytest.raises(ValueError, match="did not settle"):
        FixedEffects(np.column_stack(LAYOUTS["three"]), None).effects([np.sin(ROWS)])
