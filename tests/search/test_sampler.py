"""The sampler against enumeration, on spaces small enough for both."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from agreement import close, frame, shared_file

import modelavg as ma
from modelavg.search import chains
from modelavg.search.modes import hill_climb

HARD_SPACES = str(Path(__file__).parents[2] / "benchmarks" / "hard_spaces.py")
NUMBERS = " + ".join(f"x{j}" for j in range(9))
RULES = ma.AllSubsets(
    min_size=2,
    max_size=6,
    together=[["x3", "x4"]],
    exclusive=[["x1", "x5"]],
    requires={"x2": ["x7"]},
)
CHANCES = {f"x{j}": (j + 1) / 10 for j in range(9)}
CASES = {
    "plain": (NUMBERS, {}, "bic"),
    "near-copies": (f"{NUMBERS} + strong + twin", {}, "bma"),
    "heredity": (f"{NUMBERS} + g*h + x0:g + x0:x1", {"keep": ["x8"], "sample_weight": "w"}, "aic"),
    "constraints": (f"{NUMBERS} + g + strong + twin", {"candidates": RULES}, "aicc"),
    "one size": (NUMBERS, {"candidates": ma.AllSubsets(min_size=3, max_size=3)}, "bma"),
    "hyper-g": (f"{NUMBERS} + g", {}, ma.BMA("hyper-g", model_prior=ma.BetaBinomial())),
    "dilution": (f"{NUMBERS} + strong + twin", {}, ma.BMA(model_prior=ma.Dilution())),
    "by term": (NUMBERS, {}, ma.BMA("eb-local", model_prior=ma.Bernoulli(CHANCES))),
    "logit": (NUMBERS, {"family": sm.families.Binomial()}, "aic"),
}
cases = pytest.mark.parametrize("name", CASES)


@cache
def case(name):
    (right, options, method), data = CASES[name], frame(3, 120, 9)
    noise = np.random.default_rng(1).normal(size=(2, len(data)))
    data = data.assign(strong=noise[0], twin=noise[0] + 0.01 * noise[1], y=data.y + noise[0])
    left = "I(y > 2)" if "family" in options else "y"
    model = ma.ModelAverage.from_formula(f"{left} ~ {right}", data, **options)
    return model, method, model.fit(method, search="enumerate")


@cases
def test_agrees_with_enumeration(name):
    model, method, exact = case(name)
    res = model.fit(method, search="mcmc", retain=20)
    assert res.diagnostics["search"] == "mcmc" and res.diagnostics["converged"]
    assert res.n_models == exact.n_models and res.inclusion_se.max() < 0.01
    assert (abs(res.inclusion - exact.inclusion) <= 4 * res.inclusion_se + 1e-4).all()
    close(res.size_distribution(), exact.size_distribution(), 0.02, 1)
    # A rarer coefficient is known only to within the error of its inclusion, checked above.
    common = exact.params / exact.conditional_params > 1e-3
    scale = exact.bse[common].to_numpy()
    close(res.params[common], exact.params[common], 0.04, scale)
    close(res.bse[common], exact.bse[common], 0.04, scale)
    ends = (fit.conf_int(0.2, "mixture")[common] for fit in (res, exact))
    close(*ends, 0.1, scale[:, None])


@cases
@pytest.mark.filterwarnings("ignore::modelavg.ConvergenceWarning")
def test_the_best_models_are_exact_even_after_a_short_run(name):
    model, method, exact = case(name)
    res = model.fit(method, search=ma.MCMC(100, chains=4), retain=60).restrict(top=60)
    want = exact.restrict(top=60)
    assert list(res.weights.index) == list(want.weights.index)
    close(res.weights, want.weights)
    close(res.params, want.params)
    close(res.bse, want.bse)


@pytest.mark.parametrize("name", ["near-copies", "constraints"])
@pytest.mark.filterwarnings("ignore::modelavg.ConvergenceWarning")
def test_two_standard_errors_cover_the_exact_inclusion(name):
    model, method, exact = case(name)
    doubtful, search = exact.inclusion.between(0.01, 0.99), ma.MCMC(8000, chains=64)
    fits = [model.fit(method, search=search, rng=seed) for seed in range(25)]
    z = np.array([((res.inclusion - exact.inclusion) / res.inclusion_se)[doubtful] for res in fits])
    assert z.size >= 200 and 0.9 < np.mean(abs(z) < 2) < 0.99 and 0.8 < z.std() < 1.2


def rival_pairs():
    """Either pair explains y, and each of the four alone explains next to nothing."""
    rng = np.random.default_rng(0)
    u, v, signal, noise = rng.normal(size=(4, 300))
    data = pd.DataFrame({"a": 30 * u + signal, "b": u, "c": 30 * v + signal, "d": v})
    data += 1e-3 * rng.normal(size=data.shape)
    data["y"] = signal + noise
    return ma.ModelAverage.from_formula("y ~ .", data, candidates=ma.AllSubsets(max_size=2))


def test_chains_jump_between_modes():
    model = rival_pairs()
    close(model.fit("bma", search="mcmc").inclusion, model.fit("bma").inclusion, 0.01, 1)


def test_chains_that_disagree_are_told(monkeypatch):
    monkeypatch.setattr(chains, "jumps_between", lambda *_: None)
    with pytest.warns(ma.ConvergenceWarning, match="chains disagree on 'a'"):
        res = rival_pairs().fit("bma", search=ma.MCMC(20_000))
    assert not res.diagnostics["converged"] and "chains disagree" in res.summary().as_text()


def total_beside_its_parts(parts):
    rng = np.random.default_rng(0)
    data, z = pd.DataFrame(rng.normal(size=(200, 60))).add_prefix("x"), rng.normal(size=200)
    data[f"x{parts}"] = data.iloc[:, :parts].sum(axis=1) + 0.02 * z
    return data.assign(y=z + rng.normal(size=200))


@pytest.mark.parametrize("parts", [7, 11])
def test_a_total_beside_its_parts_among_sixty_terms(parts):
    data = total_beside_its_parts(parts)
    res = ma.ModelAverage.from_formula("y ~ .", data).fit(retain=100)
    alone = sm.OLS(data.y, sm.add_constant(data.iloc[:, : parts + 1])).fit()
    assert res.diagnostics["converged"] and res.inclusion.iloc[: parts + 1].min() > 0.999
    close(res.params["x0"], alone.params["x0"], 0.5, alone.bse["x0"])


@pytest.mark.parametrize("retain", [20, 5000])
def test_chains_that_agree_but_contradict_the_scores_are_told(monkeypatch, retain):
    def near_the_empty_model(scorer, moves, *_):
        return hill_climb(scorer, moves, np.zeros((1, len(moves.widths)), dtype=bool))

    monkeypatch.setattr(chains, "find_modes", near_the_empty_model)
    data = total_beside_its_parts(11).iloc[:, [*range(14), -1]]
    with pytest.warns(ma.ConvergenceWarning, match="contradict the best models' exact scores"):
        res = ma.ModelAverage.from_formula("y ~ .", data).fit(search=ma.MCMC(8000), retain=retain)
    assert not res.diagnostics["converged"] and res.diagnostics["max_rhat"] < 1.1


@pytest.mark.parametrize(
    "name",
    ["total of 12, even", "three-way, dominant", "rival groups, exclusive", "budget shares"],
)
def test_hard_spaces(name):
    errors, _, converged = runpy.run_path(HARD_SPACES)["compare"](name, 0)
    assert converged and errors.max() < 0.02


@pytest.mark.parametrize("rules", [{}, {"max_size": 2}])
def test_a_term_that_is_never_visited_has_an_estimate_and_an_error(rules):
    data = frame(0, 200, 9)
    data["y"] = 3 * data.x0 + 3 * data.x1 + np.random.default_rng(0).normal(size=200)
    formula, rare = f"y ~ {NUMBERS}" + " + x2:x3" * (not rules), ma.Bernoulli(1e-7)
    model = ma.ModelAverage.from_formula(formula, data, candidates=ma.AllSubsets(**rules))
    method = ma.InformationCriterion("bic", model_prior=rare)
    res, exact = model.fit(method, search=ma.MCMC(2000), retain=1), model.fit(method)
    assert (res.bse > 0).all() and (res.inclusion_se > 1e-5).all()
    close(np.log(res.inclusion), np.log(exact.inclusion), 2.5, 1)
    if not rules:
        close(res.conditional_params, exact.conditional_params, 0.05, exact.conditional_bse)


def test_a_few_chains_make_no_more_steps_than_many():
    assert chains._lengths(ma.MCMC(chains=4), 41) == chains._lengths(ma.MCMC(chains=128), 41)


def test_replicates_give_the_error_of_joint_inclusion():
    model, method, exact = case("near-copies")
    truth, z = exact._average.weights.joint_inclusion(), []
    for seed in range(4):
        found = model.fit(
            method, search=ma.MCMC(20_000, chains=64), retain=5, rng=seed
        )._average.weights
        members = found.support.models.members
        joint = np.array([(members.T * own) @ members for own in found.replicates()])
        errors = joint.std(axis=0, ddof=1) / np.sqrt(len(joint))
        doubtful = abs(truth - 0.5) < 0.49
        z.append((found.joint_inclusion() - truth)[doubtful] / errors[doubtful])
    assert 0.7 < np.concatenate(z).std() < 1.5


@pytest.mark.parametrize("terms", [26, 60])
def test_more_listed_models_than_memory_holds_are_refused(terms):
    data = total_beside_its_parts(7).iloc[:, [*range(terms), -1]]
    with pytest.raises(ValueError, match=r"retain=1,000,000,000 would list .* limit"):
        ma.ModelAverage.from_formula("y ~ .", data).fit(retain=10**9)
    assert len(ma.ModelAverage.from_formula("y ~ x0 + x1", data).fit(retain=10**9).weights) == 4


def test_many_chains_do_not_hide_that_each_is_too_short():
    model, method, _ = case("near-copies")
    with pytest.warns(ma.ConvergenceWarning, match="chains disagree"):
        res = model.fit(method, search=ma.MCMC(200_000, chains=20_000, burn=0))
    assert res.inclusion_se.max() < 0.005


def test_more_terms_than_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 130))).add_prefix("x")
    data = data.assign(y=data.x3 - data.x64 + data.x129 + rng.normal(size=80))
    res = ma.ModelAverage.from_formula("y ~ .", data).fit(ma.BMA(model_prior=ma.BetaBinomial()))
    assert res.diagnostics["search"] == "mcmc" and res.median_model == ["x3", "x64", "x129"]


def test_a_meta_analysis_is_the_same_from_two_seeds():
    data = pd.read_csv(shared_file("data/hedge_alphas_meta.csv"))
    model = ma.ModelAverage.from_formula("alpha_w ~ . - study_id", data)
    one, two = (model.fit(ma.BMA(model_prior=ma.BetaBinomial()), rng=seed) for seed in (0, 1))
    close(one.restrict(top=5000).inclusion, two.restrict(top=5000).inclusion, 1e-9)
    errors = np.hypot(one.inclusion_se, two.inclusion_se)
    assert (abs(one.inclusion - two.inclusion) < 4 * errors + 1e-4).all()


@pytest.mark.filterwarnings("ignore:.*linearly dependent")
@pytest.mark.parametrize(("rows", "noise"), [(200, 1e-8), (2000, 1e-6)])
def test_a_nearly_exact_fit_does_not_draw_the_chains_to_dependent_columns(rows, noise):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 8))).add_prefix("x").eval("x3 = x0 + x1")
    data["y"] = data.iloc[:, :5].sum(axis=1) + noise * rng.normal(size=rows)
    model = ma.ModelAverage.from_formula("y ~ .", data)
    sampled = model.fit("bic", search="mcmc", rng=0)
    assert sampled.diagnostics["converged"]
    assert (sampled.inclusion - model.fit("bic").inclusion).abs().max() < 0.02
