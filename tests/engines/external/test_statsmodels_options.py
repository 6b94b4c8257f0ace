"""What a statsmodels fit was told, and how it ended, reach the average."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

import modelavg as ma

POISSON, GAMMA = sm.families.Poisson(), sm.families.Gamma(sm.families.links.Log())
MODELS = {
    "OLS": lambda d, **k: smf.ols("y ~ a", d, **k),
    "WLS": lambda d, **k: smf.wls("y ~ a", d, **k),
    "QuantReg": lambda d, **k: smf.quantreg("y ~ a", d, **k),
    "RLM": lambda d, **k: smf.rlm("y ~ a", d, **k),
    "GLM": lambda d, **k: smf.glm("k ~ a", d, family=POISSON, **k),
    "GEE": lambda d, **k: smf.gee("k ~ a", "id", d, family=POISSON, **k),
    "Logit": lambda d, **k: smf.logit("z ~ a", d, **k),
    "MNLogit": lambda d, **k: smf.mnlogit("z ~ a", d, **k),
    "Poisson": lambda d, **k: smf.poisson("k ~ a", d, **k),
    "ZIP": lambda d, **k: sm.ZeroInflatedPoisson.from_formula("k ~ a", d, **k),
    "beta": lambda d, **k: BetaModel.from_formula("I(p / (4 + p)) ~ a", d, **k),
    "ordinal": lambda d, **k: OrderedModel(d["tries"] // 3, d[["a"]], **k),
    "Cox": lambda d, **k: smf.phreg("p ~ a", d, **k),
    "conditional": lambda d, **k: ConditionalLogit(d["z"], d[["a"]], groups=d["id"], **k),
}


def quietly(fit):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return fit()


@pytest.mark.parametrize("kind", MODELS)
def test_an_option_is_refused_if_and_only_if_the_fit_ignored_it(sample, kind):
    plain, values = (
        quietly(lambda: MODELS[kind](sample).fit()),
        sample["tries"].to_numpy() % 2 + 1.0,
    )
    for option in ("offset", "exposure", "weights", "freq_weights", "var_weights"):
        fit = quietly(lambda: MODELS[kind](sample, **{option: values}).fit())  # noqa: B023
        if np.allclose(fit.params, plain.params):
            with pytest.raises(ValueError, match=f"'{option}', which .* does not use"):
                ma.average([fit], "equal")
        else:
            assert quietly(lambda: ma.average([fit], "equal")).n_models == 1  # noqa: B023


def test_a_fixed_scale_is_neither_estimated_nor_counted(sample):
    y, p, w, sides = sample["y"], sample["p"], sample["w"], ("a", "a + b")
    normal = [smf.glm(f"y ~ {side}", sample, var_weights=w).fit(scale=1.0) for side in sides]
    known = {"cov_type": "fixed scale", "cov_kwds": {"scale": 1.0}}
    wls = [smf.wls(f"y ~ {side}", sample, weights=w).fit(**known) for side in sides]
    gamma = [smf.glm(f"p ~ {side}", sample, family=GAMMA).fit(scale=1.0) for side in sides]
    for fits, density in [
        (normal, lambda mean: stats.norm(mean, w**-0.5).logpdf(y)),
        (wls, lambda mean: stats.norm(mean, w**-0.5).logpdf(y)),
        (gamma, lambda mean: stats.expon(scale=mean).logpdf(p)),
    ]:
        llf, k = np.array([density(fit.fittedvalues).sum() for fit in fits]), np.array([2, 3])
        results = ma.average(fits, "aicc")
        assert_allclose(results.models["aicc"], 2 * k * 120 / (119 - k) - 2 * llf)
        assert_allclose(results.sigma2, 1)


STOPPED = {
    **{
        kind: lambda d, steps, kind=kind: MODELS[kind](d).fit(maxiter=steps)
        for kind in ("GLM", "Logit", "ZIP", "beta", "ordinal", "conditional")
    },
    "QuantReg": lambda d, steps: MODELS["QuantReg"](d).fit(max_iter=steps + 1),
    "RLM": lambda d, steps: MODELS["RLM"](d.assign(y=d["y"] ** 3)).fit(maxiter=steps + 1),
    "Cox": lambda d, steps: MODELS["Cox"](d).fit(start_params=[1.0], maxiter=steps),
    "hurdle": lambda d, steps: HurdleCountModel.from_formula("k ~ a", d).fit(maxiter=steps),
    "mixed": lambda d, steps: smf.mixedlm("y ~ a", d, groups="id").fit(
        reml=False, maxiter=steps, method="bfgs"
    ),
    "ARIMA": lambda d, steps: sm.tsa.ARIMA(d["y"].to_numpy().cumsum(), order=(1, 0, 0)).fit(
        method="statespace" if steps > 1 else "yule_walker"
    ),
    "ETS": lambda d, steps: (
        ETSModel(d["y"].to_numpy().cumsum()).fit(disp=0)
        if steps > 1
        else ETSModel(d["y"].to_numpy().cumsum()).smooth([0.5, 0.0])
    ),
}


@pytest.mark.parametrize("kind", STOPPED)
def test_a_fit_that_is_not_at_its_maximum_is_named(sample, kind):
    early, late = (quietly(lambda: STOPPED[kind](sample, steps)) for steps in (1, 500))  # noqa: B023
    with pytest.warns(ma.ConvergenceWarning) as caught:
        ma.average({"early": early}, "equal")
    assert "'early' did not converge" in str(caught[0].message)
    assert "did not converge" not in str(quietly(lambda: ma.average([late], "equal").summary()))


@pytest.fixture
def sites():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(120, 3)), columns=["a", "b", "y"])
    site = np.arange(120) // 20
    return data.assign(site=site, treated=site % 2, y=data["y"] + rng.normal(size=6)[site])


def _by_site(kind, formula, data):
    if kind == "mixed":
        return smf.mixedlm(formula, data, groups="site").fit(reml=False)
    if kind == "clustered":
        return smf.ols(formula, data).fit(cov_type="cluster", cov_kwds={"groups": data["site"]})
    panel = data.set_index(["site", data.index % 20])
    model = pytest.importorskip("linearmodels").PooledOLS.from_formula(formula, panel)
    return model.fit(cov_type="clustered", cluster_entity=True)


@pytest.mark.filterwarnings("ignore::modelavg.InferenceWarning")
@pytest.mark.parametrize("kind", ["mixed", "clustered", "panel"])
@pytest.mark.parametrize("method", ["full-model", "mixture"])
def test_every_interval_counts_the_sites(sites, kind, method):
    fits = [_by_site(kind, f"y ~ 1 + treated{more}", sites) for more in ("", " + a")]
    results = ma.average(fits, ma.Fixed([0, 1]))
    # Six sites, less the intercept and the treatment.
    margin = stats.t.isf(0.025, 4) * np.sqrt(5 / 4) * results.bse["treated"]
    ends = results.conf_int(method=method).loc["treated"]
    assert_allclose(ends, fits[1].params["treated"] + np.array([-margin, margin]), rtol=1e-6)


def test_columns_that_are_dependent_in_single_precision_are_refused(sites):
    data = sites.astype("float32").eval("total = a + b").assign(year=1990.0 + sites.index % 30)
    small, dependent = (smf.ols(f"y ~ {side}", data).fit() for side in ("a", "a + b + total"))
    with pytest.raises(ValueError, match="linearly dependent"):
        ma.average([small, dependent])
    curved = smf.ols("y ~ a + b + year + I(year**2)", data).fit()
    assert ma.average([small, curved]).n_models == 2


def test_a_term_may_read_the_response_only_as_a_lag(sites):
    data = sites.assign(time=np.exp(sites["y"]))
    hazards = [smf.phreg(f"time ~ {side}", data).fit() for side in ("a", "a + a:np.log(time)")]
    with pytest.raises(ValueError, match="reads the response"):
        ma.average(hazards)
    lagged = [smf.ols(f"y ~ y.shift(1){more}", data).fit() for more in ("", " + a:y.shift(1)")]
    assert ma.average(lagged).n_models == 2
