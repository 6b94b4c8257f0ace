"""What the package exports, and what importing it costs."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import modelavg as ma

PUBLIC = """
    ModelAverage ModelAverageResults AllSubsets Nested PenalizedPath MCMC
    InformationCriterion BMA Mallows Jackknife CrossValidation Fixed Select PlugIn WALS
    WaldCriterion
    NegativeBinomial ZeroInflated Ordinal Multinomial
    HyperG HyperGN Uniform Bernoulli BetaBinomial Dilution
    Estimates pool
    average compare evaluate ForecastCombination AveragingRegressor AveragingClassifier
    ModelAverageRegressor ModelAverageClassifier
    ModelAverageWarning CandidateWarning ConvergenceWarning DataWarning InferenceWarning
"""


def test_the_public_names_are_these_and_documented():
    assert sorted(ma.__all__) == sorted(PUBLIC.split())
    assert set(dir(ma)) == {*ma.__all__, "__version__"}
    assert all(getattr(ma, name).__doc__ for name in ma.__all__)


def test_no_public_function_swallows_a_misspelt_option():
    for name in ma.__all__:
        public = getattr(ma, name)
        members = vars(public).items() if inspect.isclass(public) else [(name, public)]
        for label, member in members:
            member = getattr(member, "__func__", member)
            # scikit-learn's protocol requires set_params(**params), and adds set_*_request.
            if inspect.isfunction(member) and not label.startswith("set_"):
                assert inspect.getfullargspec(member).varkw is None, f"{name}.{label}"


def test_importing_loads_no_heavy_library():
    script = "import sys, modelavg; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert {"modelavg.model", "pandas"} <= loaded
    assert not loaded & {"statsmodels", "scipy.stats", "matplotlib", "sklearn", "joblib", "dask"}


LAYERS = """
    kernels design candidates families search methods report results model
    average postestimation forecasts learners
"""


def test_imports_flow_one_way():
    root, layers = Path(ma.__file__).parent, LAYERS.split()
    for position, layer in enumerate(layers):
        for file in [*root.glob(f"{layer}/**/*.py"), *root.glob(f"{layer}.py")]:
            pattern = r"^ *(?:from|import) (?:modelavg(?:\.| import ))?(\w+)"
            imported = set(re.findall(pattern, file.read_text(encoding="utf-8"), re.M))
            barred = {*layers[position + 1 :], "patsy" * (layer != "design")}
            assert not imported & {*barred, "pandas" * (layer == "kernels")}, file
