"""Each bootstrap draw equals a fresh fit to the same resample."""

import warnings

import numpy as np
import pytest
from agreement import Problem, close, frame, problem
from statsmodels.genmod import families

import modelavg as ma

DRAWS = 4


def fresh_generator():
    """The stream of the first job's draws under `rng=0`."""
    return np.random.default_rng([0, 0])


def new_responses(drawn, kind, groups):
    loop, rng = drawn.loop(), fresh_generator()
    resid, count = loop.full.wresid, groups.max() + 1
    if kind == "wild":
        errors = (2 * rng.integers(2, size=(DRAWS, count)) - 1)[:, groups] * resid
    else:
        errors = np.empty((DRAWS, loop.nobs))
        for row, donors in zip(errors, rng.integers(count, size=(DRAWS, count))):
            for group, donor in enumerate(donors):
                row[groups == group] = resid[groups == donor] - resid.mean()
    return loop.y - loop.full.resid + errors / np.sqrt(loop.weight)


def resamples(data, groups):
    rng, count = fresh_generator(), groups.max() + 1
    for _ in range(DRAWS):
        times = np.bincount(rng.integers(count, size=count), minlength=count)
        rows = np.repeat(np.arange(len(data)), times[groups])
        yield data.iloc[rows].assign(origin=rows)


METHODS = ["aic", "bma", "jackknife", "cv", "mallows", ma.Mallows(0.7), ma.Select("cp"), "equal"]


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("kind", ["wild", "residual"])
def test_draws_about_the_full_model(seed, kind):
    drawn, method = problem(seed), METHODS[seed % len(METHODS)]
    clusters = drawn.data.c.to_numpy() if seed % 3 == 0 else None
    boot = drawn.model.fit(method).bootstrap(DRAWS, kind, clusters)
    responses = new_responses(drawn, kind, np.arange(60) if clusters is None else clusters)
    fits = [drawn.on(drawn.data.assign(y=y)).fit(method) for y in responses]
    want = np.array([fit.params for fit in fits])
    close(boot.inclusion, sum(fit.inclusion for fit in fits) / DRAWS, 1e-6)
    close(boot.draws, want, 1e-7)
    close(boot.bse, want.std(axis=0, ddof=1), 1e-7)
    close(boot.conf_int(0.2), np.quantile(want, [0.1, 0.9], axis=0).T, 1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_pairs(seed):
    drawn, method = problem(seed), METHODS[seed]
    clusters = drawn.data.c.to_numpy() if seed % 3 == 0 and method != "cv" else None
    boot = drawn.model.fit(method).bootstrap(DRAWS, "pairs", clusters)
    want = []
    for data in resamples(drawn.data, np.arange(60) if clusters is None else clusters):
        # The copies of a row are left out together.
        folds = {"jackknife": data.origin.nunique(), "cv": 10}.get(method)
        own = method if folds is None else ma.CrossValidation(folds, clusters="origin")
        want.append(drawn.on(data).fit(own).params)
    close(boot.draws, want, 1e-7)


@pytest.mark.parametrize("candidates", [ma.Nested("forward"), ma.PenalizedPath("mcp"), "all"])
@pytest.mark.parametrize("kind", ["wild", "pairs"])
def test_whatever_depends_on_y_is_done_again(candidates, kind):
    drawn, rows = Problem(["x0", "x1", "x2", "x3", "g"], frame(1), candidates), np.arange(60)
    samples = resamples(drawn.data, rows)
    if kind == "wild":
        samples = (drawn.data.assign(y=y) for y in new_responses(drawn, kind, rows))
    want = [drawn.on(data).fit("aic").restrict(top=2).params for data in samples]
    close(drawn.model.fit("aic").restrict(top=2).bootstrap(DRAWS, kind).draws, want)


def test_glm_pairs_use_the_fits_own_clusters():
    data = frame(2).assign(m=6)
    data["y"] = np.random.default_rng(0).binomial(6, 1 / (1 + np.exp(-data.signal)))
    drawn = Problem(["x0", "g"], data, family=families.Binomial(), trials="m", offset="o")
    res = drawn.model.fit("aic", cov_type="cluster", cov_kwds={"groups": "c"})
    want = [drawn.on(rows).fit("aic").params for rows in resamples(data, data.c.to_numpy())]
    close(res.bootstrap(DRAWS, "pairs").draws, want, 1e-7)
    with pytest.raises(ValueError, match="kind='pairs'"):
        res.bootstrap(kind="wild")


@pytest.mark.parametrize("sigma2", [None, 0.5])
@pytest.mark.parametrize("kind", ["wild", "residual"])
@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x0 + g + x1 + x1:g + x2", {"keep": ["x2"], "sample_weight": "w", "offset": "o"}),
        ("x0 + x1 + g + I(x0 - x1) + x2", {}),  # the last two models are left out
        ("x0 + I(2 * x0) + x1", {"keep": ["x1"]}),
        ("0 + x0 + x1 + x2", {}),
        ("x0", {"keep": ["x0"]}),
    ],
)
@pytest.mark.filterwarnings("ignore::modelavg.CandidateWarning")
def test_the_shortcut_for_nested_mallows(terms, options, kind, sigma2):
    optional = [term for term in terms.split(" + ") if term not in ("0", *options.get("keep", ()))]
    listed = [optional[:k] for k in range(len(optional) + 1)]
    fast, general = (
        ma.ModelAverage.from_formula(f"y ~ {terms}", frame(4), candidates=candidates, **options)
        .fit(ma.Mallows(sigma2))
        .bootstrap(12, kind)
        for candidates in ("nested", listed)
    )
    close(fast.draws, general.draws, 1e-7)


@pytest.mark.parametrize("rare", ["a", "z"])
@pytest.mark.parametrize("keep", [(), ["f"]])
def test_a_level_that_is_not_drawn(rare, keep):
    data = frame(5).assign(f=[rare] * 2 + ["m", "n"] * 29)
    res = ma.ModelAverage.from_formula("y ~ f + x0", data, keep=keep).fit("aic")
    with pytest.warns(ma.InferenceWarning, match="rare level"):
        draws = res.bootstrap(25, "pairs").draws
    rng = fresh_generator()
    absent = np.array([rng.integers(60, size=60).min() > 1 for _ in range(25)])
    assert absent.any()
    # Without the reference level, neither the intercept nor any contrast means what it did.
    lost = ["f[T.z]"] if rare == "z" else ["Intercept", "f[T.m]", "f[T.n]"]
    assert (draws.isna().to_numpy() == np.outer(absent, draws.columns.isin(lost))).all()


def test_the_seed_alone_decides_the_draws():
    res = problem(4).model.fit("jackknife")
    first = res.bootstrap(30, rng=5).draws
    assert first.equals(res.bootstrap(30, rng=5).draws)
    assert not first.duplicated().any()
    assert not np.isin(first.Intercept, res.bootstrap(30, rng=6).draws.Intercept).any()


def test_one_model_gets_its_sandwich_errors():
    model = ma.ModelAverage.from_formula(
        "y ~ x0 + g", frame(0), keep=["x0", "g"], candidates="nested"
    )
    res = model.fit("mallows", cov_type="HC0")
    # 4,000 draws leave a relative error of about 1.1%.
    close(res.bootstrap(4000).bse, res.bse, 0.025, res.bse)


def test_draws_that_fail_are_counted():
    data = frame(0, 30).assign(rare=[1, 1] + [0] * 28)
    res = ma.ModelAverage.from_formula("y ~ rare", data, candidates=ma.AllSubsets(min_size=1)).fit()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = len(res.bootstrap(25, "pairs").draws)
    (warning,) = caught
    assert f"Left out {25 - count} of 25 draws" in str(warning.message)


def test_a_separated_draw_leaves_its_coefficient_blank():
    data = frame(0, 30).assign(y=[1, 1] + [0] * 28)
    res = ma.ModelAverage.from_formula("y ~ 1", data, family=families.Binomial()).fit()
    with pytest.warns(ma.InferenceWarning, match="cannot estimate 'Intercept'"):
        draws = res.bootstrap(25, "pairs").draws.Intercept
    assert len(draws) == 25 and draws.isna().any()
    events = 30 / (1 + np.exp(-draws.dropna()))
    close(events, events.round())


def test_clusters_follow_the_rows_that_were_dropped():
    data = frame(0)
    data.iloc[[3, 7], 0] = np.nan
    gaps, clean = (ma.ModelAverage.from_formula("y ~ x0", d).fit() for d in (data, data.dropna()))
    want = clean.bootstrap(DRAWS, clusters=data.dropna().c).draws
    for clusters in (data.c, data.c.to_numpy(), data.dropna().c, data.c.astype(str).str.zfill(2)):
        close(gaps.bootstrap(DRAWS, clusters=clusters).draws, want)
    with pytest.raises(ValueError, match="index"):
        gaps.bootstrap(DRAWS, clusters=data.c.sort_index())


def test_inclusion_frequencies_count_the_draws_that_chose_a_term(sample):
    def chosen(data):
        model = ma.ModelAverage.from_formula("y ~ a + b + c + g", data, keep="c")
        return model.fit(ma.Select("aic"))

    want = sum(chosen(data).inclusion for data in resamples(sample, np.arange(120))) / DRAWS
    assert chosen(sample).bootstrap(DRAWS, "pairs").inclusion.equals(want)
    assert want["c"] == 1 and want.between(0, 1, inclusive="neither").any()


def test_nested_mallows_has_inclusion_frequencies_from_its_batch(sample):
    def mallows(data):
        model = ma.ModelAverage.from_formula(
            "y ~ c + a + g + b", data, candidates="nested", keep="c"
        )
        return model.fit("mallows")

    full, signs = (
        mallows(sample).full_model,
        2 * fresh_generator().integers(2, size=(DRAWS, 120)) - 1,
    )
    fits = [mallows(sample.assign(y=full.fittedvalues + own * full.resid)) for own in signs]
    close(mallows(sample).bootstrap(DRAWS).inclusion, sum(f.inclusion for f in fits) / DRAWS, 1e-6)
