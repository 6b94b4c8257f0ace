"""Branch and bound against enumeration, and on the spaces that enumeration cannot reach."""

import numpy as np
import pandas as pd
import pytest
from agreement import close, shared_file

import modelavg as ma
from modelavg.search import branch_bound, chains, sampling, selection
from modelavg.search.branch_bound import best_subsets
from modelavg.search.modes import hill_climb

PRIORS = [
    ma.Uniform(),
    ma.BetaBinomial(),
    ma.Bernoulli(0.8),
    ma.Dilution(ma.BetaBinomial(1, 3), power=0.5),
]
CONSTRAINTS = [
    {},
    {"min_size": 6},
    {"max_size": 4},
    {"exclusive": [["x0", "x1", "g"]], "requires": {"x2": ["x7"]}},
    {"together": [["x3", "x4"]], "heredity": False},
]


def random_model(seed):
    """Factors, interactions and constraints, and in turn near-copies and exact dependence."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(60, 9)) + rng.normal(size=(60, 1))).add_prefix("x")
    data["g"], data["h"] = rng.choice(list("abc"), 60), rng.choice(list("uvwx"), 60)
    hidden = rng.normal(size=60)
    data["x8"] = data.x5 + data.x6 + [1, 1e-3, 1e-7, 0][seed % 4] * hidden
    data["x1"] = data.x0 + [1, 1e-2, 1e-9][seed % 3] * rng.normal(size=60)
    signal = data[["x0", "x2", "x3"]] @ rng.normal(size=3) / 2 + (data.g == "a") * data.x2
    data["y"] = (signal + hidden * rng.random() + rng.normal(size=60)) * 10.0 ** (seed % 7 - 3)
    rules = CONSTRAINTS[seed % 5]
    formula = "y ~ . + x3:x4" + " + x2:g" * rules.get("heredity", True)
    return ma.ModelAverage.from_formula(formula, data, candidates=ma.AllSubsets(**rules))


@pytest.fixture
def always_branch(monkeypatch):
    """With no start and small batches, so that the bound does all the work."""
    monkeypatch.setattr(selection, "_BRANCH_FROM", 0)
    monkeypatch.setattr(selection, "node_budget", lambda space, work: 10**6)
    monkeypatch.setattr(branch_bound, "_BATCH", 2**12)
    start = selection.local_maxima
    monkeypatch.setattr(
        selection, "local_maxima", lambda target, rng: target.scored(start(target, rng).members[:0])
    )


@pytest.mark.filterwarnings("ignore::modelavg.CandidateWarning")
@pytest.mark.parametrize("seed", range(24))
def test_selection_agrees_with_enumeration(always_branch, seed):
    model, prior = random_model(seed), PRIORS[seed // 2 % 4]
    method = ma.Select(["bic", "aicc"][seed % 2], model_prior=prior)
    method = ma.Select("cp") if seed % 6 == 1 else method
    found, exact = model.fit(method), model.fit(method, search="enumerate")
    assert (found.diagnostics["search"], found.optimality_gap) == ("branch-and-bound", 0)
    close(found.criterion, exact.criterion, 1e-9)
    assert found.n_models == exact.n_models


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_filip(always_branch, criterion):
    y, x = np.loadtxt(shared_file("nist/Filip.dat"), skiprows=60).T
    model = ma.ModelAverage(y, np.vander(x, 11, increasing=True))
    found, exact = (model.fit(ma.Select(criterion), search=s) for s in ("auto", "enumerate"))
    assert found.diagnostics["search"] == "branch-and-bound"
    assert found.weights.index[0] == exact.weights.index[0]


@pytest.fixture
def blind_sampler(monkeypatch):
    """Lists of sampled models with gaps in them, which only the proof can fill."""

    whole = sampling._best_models

    def every_other(target, seeds, known, *rest):
        best = whole(target, seeds, known, *rest)
        return best if len(known) else type(best)(*(part[1::2] for part in best))

    monkeypatch.setattr(sampling, "_best_models", every_other)


@pytest.mark.filterwarnings("ignore::modelavg.ModelAverageWarning")
@pytest.mark.parametrize("seed", range(5))
def test_sampled_weights_list_the_proven_best(blind_sampler, monkeypatch, seed):
    monkeypatch.setattr(sampling, "_WORK_PER_DRAW", 100 * (seed % 2))  # at once, or when read
    g = ["uip", "hyper-g", "eb-local", "zellner-siow", "bric"][seed]
    model, method = random_model(5 * seed + seed % 2), ma.BMA(g, model_prior=PRIORS[seed % 4])
    sampled, exact = model.fit(method, search=ma.MCMC(2000, chains=32)), model.fit(method)
    close(sampled.models["delta"][:5], exact.models["delta"][:5], 1e-6)
    assert "are proven to be the best" in " ".join(sampled.summary().as_text().split())
    for cut in ({"top": 40}, {"delta": 5}):
        ours, theirs = sampled.restrict(**cut), exact.restrict(**cut)
        close(ours.weights, theirs.weights, 1e-6)
        assert "not proven" not in " ".join(ours.summary().as_text().split())


def test_a_late_proof_tells_of_a_missed_mode(monkeypatch):
    rng = np.random.default_rng(0)
    data, hidden = pd.DataFrame(rng.normal(size=(200, 14))).add_prefix("x"), rng.normal(size=200)
    data["x11"] = data.iloc[:, :11].sum(axis=1) + 0.02 * hidden
    model = ma.ModelAverage.from_formula("y ~ .", data.assign(y=hidden + rng.normal(size=200)))

    def near_the_empty_model(scorer, moves, *_):
        return hill_climb(scorer, moves, np.zeros((1, len(moves.widths)), dtype=bool))

    monkeypatch.setattr(chains, "find_modes", near_the_empty_model)
    monkeypatch.setattr(sampling, "_WORK_PER_DRAW", 0)
    res = model.fit(search=ma.MCMC(8000), retain=20)
    with pytest.warns(ma.ConvergenceWarning, match="heavy models that the chains missed"):
        assert not res.diagnostics["converged"]
    assert res.weights.index[0] == model.fit().weights.index[0]
    close(res.weights.sum(), 1)


@pytest.mark.parametrize(
    ("file", "formula", "size", "rss"),
    [
        ("fls.csv", "y ~ .", 22, 0.00126176694039),  # in rational arithmetic
        ("hedge_alphas_meta.csv", "alpha_w ~ . - study_id", 10, 177.57210525),
    ],
)
def test_the_best_model_of_real_data(file, formula, size, rss):
    model = ma.ModelAverage.from_formula(formula, pd.read_csv(shared_file(f"data/{file}")))
    res = model.fit(ma.Select("bic"))
    assert (res.models["size"].item(), res.optimality_gap) == (size, 0)
    close(res.ssr, rss, 1e-10)


@pytest.mark.filterwarnings("ignore:The full model cannot be fitted")
@pytest.mark.parametrize(("rows", "candidates"), [(400, "all"), (60, ma.AllSubsets(max_size=12))])
def test_past_its_budget_it_says_that_the_model_is_not_proven(rows, candidates):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 150))).add_prefix("x")
    data["y"] = 2 * (data.x3 - data.x77) + rng.normal(size=rows)
    model = ma.ModelAverage.from_formula("y ~ .", data, candidates=candidates)
    res = model.fit(ma.Select(model_prior=ma.Bernoulli(0.02)))
    assert res.weights.index[0] == "x3 + x77"
    assert np.isnan(res.optimality_gap)
    assert "not proven" in " ".join(res.summary().as_text().split())


def test_a_wider_model_may_score_higher_at_the_same_fit():
    """As under the robust prior on g, when the columns nearly use up the rows."""
    rng = np.random.default_rng(0)
    orthogonal = np.linalg.qr(np.c_[np.ones(42), rng.normal(size=(42, 40))])[0][:, 1:]
    data = pd.DataFrame(orthogonal).add_prefix("x")
    data["x39"] += 0.01 * rng.normal(size=42)
    candidates = ma.AllSubsets(2, max_size=2, together=[list(data)[:28], list(data)[28:38]])
    model = ma.ModelAverage.from_formula("x39 ~ .", data, candidates=candidates)
    target = model.fit(ma.BMA("robust"), search=ma.MCMC(200, chains=8))._average.weights.prove.args[
        0
    ]
    every = target.scored(target.space.all_models().members).best()
    best = best_subsets(target, target.scored(every.members[1:2]), budget=10**4)
    assert best.proven
    close(best.subsets.scores, every.scores[:1])


@pytest.mark.filterwarnings("ignore::modelavg.ModelAverageWarning")
def test_without_a_start_or_a_proof_it_climbs(always_branch, monkeypatch):
    monkeypatch.setattr(selection, "node_budget", lambda space, work: 0)
    model, method = random_model(0), ma.Select(model_prior=ma.Bernoulli(0.8))
    found = model.fit(method, search="local")
    assert np.isnan(found.optimality_gap)
    assert found.weights.index[0] == model.fit(method, search="enumerate").weights.index[0]
