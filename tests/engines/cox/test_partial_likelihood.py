"""Cox's partial likelihood, against statsmodels and against a loop over the events."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from modelavg.engines.cox.curves import Baseline
from modelavg.engines.cox.partial_likelihood import PartialLikelihood
from modelavg.engines.cox.risk_sets import RiskSets, latest_first
from modelavg.engines.cox.risk_sums import RunningSums
from modelavg.engines.spells import Spells
from modelavg.numerics.newton import Outcome
from modelavg.numerics.ties import TimeGrid

INDEX = np.array([[0, 1], [0, 2], [1, 2]])
PARAMS = np.array([[0.3, -0.2], [0.0, 0.5], [-1.0, 0.1]])


def sample(seed, n=60):
    """Heavy ties, entries at others' event times, and a stratum with no events."""
    rng = np.random.default_rng(seed)
    time, strata = rng.integers(1, 12, n).astype(float), rng.integers(0, 4, n)
    return {
        "x": rng.normal(size=(n, 3)),
        "time": time,
        "event": (rng.random(n) < 0.7) & (strata != 2),
        "strata": strata,
        "entry": np.where(rng.random(n) < 0.5, time - rng.integers(1, 5, n), -np.inf),
        "weight": rng.uniform(0.5, 2, n),
        "offset": rng.normal(size=n),
    }


def likelihood(x, time, event, strata, entry, weight, offset):
    return PartialLikelihood(x, RiskSets(time, event, strata, entry), weight, offset)


def log_hazards(eta, time, event, strata, entry, weight, **_):
    """For each event: its stratum, time and weight, and the log of its risk set's total."""
    for stratum, now in sorted(set(zip(strata[event], time[event]))):
        at_risk = (strata == stratum) & (entry < now) & (time >= now)
        tied = at_risk & event & (time == now)
        for place in range(tied.sum()):
            share = (weight * (1 - tied * place / tied.sum()))[at_risk]
            yield stratum, now, weight[tied].mean(), logsumexp(eta[at_risk], b=share)


def efron(columns, params, data):
    eta = data["x"][:, columns] @ params + data["offset"]
    totals = sum(weight * log for *_, weight, log in log_hazards(eta, **data))
    return (data["weight"] * eta)[data["event"]].sum() - totals


def slope(function, at, step=1e-5):
    return (
        np.array([function(at + h) - function(at - h) for h in step * np.eye(len(at))]) / 2 / step
    )


@pytest.mark.parametrize("nested", [False, "one stratum", "strata", "few ties", "heavy ties"])
@pytest.mark.parametrize("seed", range(4))
def test_value_and_derivatives_agree_with_a_loop_over_events(seed, nested):
    data = sample(seed)
    if nested:  # in half of these, all the rows of the last risk set are events
        data["entry"][:] = -np.inf
        data["event"] |= (data["time"] == 11) & bool(seed % 2)
        data["strata"] //= {"one stratum": 4, "heavy ties": 2}.get(nested, 1)
        data["time"] //= 6 if nested == "heavy ties" else 1
        data["time"] += (nested == "few ties") * np.arange(60) % 7 / 10
        order = latest_first(data["time"], data["event"], data["strata"])
        data = {name: values[order] for name, values in data.items()}
        assert isinstance(likelihood(**data).risk_sets._sums, RunningSums)
    ours = likelihood(**data)
    at = ours.derivatives(INDEX, PARAMS)
    assert_allclose(at.value, [efron(*model, data) for model in zip(INDEX, PARAMS)])
    assert_allclose(at.gradient[2], slope(lambda b: efron(INDEX[2], b, data), PARAMS[2]), 1e-6)
    curvature = slope(lambda b: ours.derivatives(INDEX[2:], b[None]).gradient[0], PARAMS[2])
    assert_allclose(at.hessian[2], curvature, 1e-6)


@pytest.mark.parametrize("gap", [80, 8000])
def test_hazards_far_apart_lose_no_digits(gap):
    data = sample(0)
    near = likelihood(**data | {"offset": 60.0 * (data["entry"] > 4)})
    data["offset"] = gap * (data["strata"] == 0) + 60.0 * (data["entry"] > 4)
    far = likelihood(**data)
    at = far.derivatives(INDEX, PARAMS)
    assert_allclose(at.value, [efron(*model, data) for model in zip(INDEX, PARAMS)], 1e-12)
    assert_allclose(at.hessian, near.derivatives(INDEX, PARAMS).hessian, 1e-9)
    assert_allclose(*(own.score_residuals(INDEX, PARAMS) for own in (far, near)), atol=1e-9)


def test_fits_agree_with_statsmodels():
    data = sample(1, 120) | {"weight": np.ones(120)}
    fits = likelihood(**data).fit(INDEX)
    # PHReg has a row at risk at its entry time too.
    others = {"entry": np.maximum(data["entry"] + 0.5, 0), "ties": "efron"}
    others |= {"strata": data["strata"], "offset": data["offset"], "status": data["event"]}
    for k, columns in enumerate(INDEX):
        theirs = sm.PHReg(data["time"], data["x"][:, columns], **others).fit()
        assert_allclose(fits.params[k], theirs.params, 1e-6)
        assert_allclose(fits.cov[k], theirs.cov_params(), atol=1e-6 * theirs.bse.prod())
        assert_allclose(fits.value[k], theirs.llf)


def test_a_score_residual_is_the_gradients_slope_in_the_rows_log_weight():
    data = sample(2, 30)

    def gradient(log_weight):
        return likelihood(**data | {"weight": np.exp(log_weight)}).derivatives(INDEX, PARAMS)[1]

    expected = slope(gradient, np.log(data["weight"])).transpose(1, 2, 0)
    assert_allclose(likelihood(**data).score_residuals(INDEX, PARAMS), expected, atol=1e-8)


def test_baseline_hazard_sums_the_events_so_far():
    data = sample(3)
    strata, times = np.arange(4), np.array([0.5, 3, 9, 6.5])
    eta = data["x"][:, INDEX[0]] @ PARAMS[0] + data["offset"]
    events = list(log_hazards(eta, **data))
    expected = [
        sum(w * np.exp(-log) for s, t, w, log in events if s == stratum and t <= time)
        for stratum in strata
        for time in times
    ]
    spells = Spells(
        *(data[k] for k in ("time", "event", "strata", "entry")), TimeGrid.of(data["time"])
    )
    baseline = Baseline(likelihood(**data), spells)
    logs = baseline.log_table(eta[None])[0, baseline.positions(strata[:, None], times)]
    assert_allclose(np.exp(logs.ravel()), expected)


def test_a_level_with_no_events_has_the_likelihood_of_the_other_rows():
    data = sample(4, 100)
    level = ~data["event"] & (np.arange(100) < 40)
    data["x"][:, 0] = level - level.mean()
    fit = likelihood(**data).fit(INDEX[:1])
    limit = likelihood(**{name: part[~level] for name, part in data.items()}).fit(np.array([[1]]))
    assert fit.outcome[0] == Outcome.DIVERGED
    assert_allclose(fit.value, limit.value, 1e-10)
    assert_allclose([fit.params[0, 1], fit.cov[0, 1, 1]], [limit.params[0, 0], limit.cov[0, 0, 0]])


def test_the_model_with_no_columns():
    data, none = sample(5), np.zeros((1, 0), dtype=int)
    assert_allclose(likelihood(**data).fit(none).value, efron(none[0], np.zeros(0), data))


@pytest.mark.parametrize("seed", range(12))
def test_with_few_events_a_wider_model_is_never_worse(seed):
    """Most of these reach a limit, where the Hessian is little more than rounding error."""
    data = sample(seed, 25) | {"entry": np.full(25, -np.inf), "time": np.arange(25.0)}
    data["x"] = np.column_stack([data["x"], np.eye(25)[:, 5:8]])
    data["event"] &= np.arange(25) % 3 == 0
    data["x"] = RiskSets(data["time"], data["event"], data["strata"], data["entry"]).within(
        data["x"]
    )
    rank = [np.linalg.matrix_rank(data["x"][:, :k]) for k in range(1, 7)]
    columns = np.flatnonzero(np.diff(rank, prepend=0))
    values = [likelihood(**data).fit(columns[None, :k]).value[0] for k in range(len(columns) + 1)]
    assert (np.diff(values) > -1e-6).all()


@pytest.mark.parametrize("strength", [0.3, 3])
def test_a_large_batch_gives_what_each_model_does_alone(strength):
    """It starts from the full model, which is a poor guide when a strong term is left out."""
    data, rng = sample(6, 200), np.random.default_rng(0)
    data["x"] = rng.normal(size=(200, 5))
    data |= {"time": rng.exponential(np.exp(-strength * data["x"][:, 0])), "entry": np.zeros(200)}
    ours, index = likelihood(**data), np.transpose(np.triu_indices(5, 1))
    together, alone = ours.fit(index), [ours.fit(own[None]) for own in index]
    for name in ("params", "value", "cov"):
        expected = np.concatenate([getattr(fit, name) for fit in alone])
        assert_allclose(getattr(together, name), expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("levels", [20, 700, 10**6])
def test_running_totals_agree_with_the_blocks_on_many_rows(levels):
    data = sample(7, 6001) | {"entry": np.full(6001, -np.inf)}
    data["time"] = np.random.default_rng(0).integers(levels, size=6001).astype(float)
    order = latest_first(data["time"], data["event"], data["strata"])
    running = likelihood(**{name: values[order] for name, values in data.items()})
    for pair in zip(
        running.derivatives(INDEX, PARAMS), likelihood(**data).derivatives(INDEX, PARAMS)
    ):
        assert_allclose(*pair, rtol=1e-9)
