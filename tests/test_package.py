"""What the package exports, and what importing it costs."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import modelavg as ma
from modelavg.engines.base import Fitter
from modelavg.families.base import Family

PUBLIC = """
    ModelAverage ModelAverageResults AllSubsets Nested PenalizedPath MCMC Guided
    InformationCriterion BMA Mallows Jackknife CrossValidation Fixed Select PlugIn WALS
    WaldCriterion IV
    Beta Tobit Hurdle NegativeBinomial ZeroInflated Ordinal Mixed Multinomial
    MetaRegression AR1 Spatial Pagel
    HyperG HyperGN Uniform Bernoulli BetaBinomial Dilution
    Estimates pool Cox AFT Quantile Custom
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
    numerics design candidates distributions engines families search methods report results model
    average postestimation forecasts learners
"""


def test_imports_flow_one_way():
    root, layers = Path(ma.__file__).parent, LAYERS.split()
    for position, layer in enumerate(layers):
        for file in [*root.glob(f"{layer}/**/*.py"), *root.glob(f"{layer}.py")]:
            pattern = r"^ *(?:from|import) (?:modelavg(?:\.| import ))?(\w+)"
            imported = set(re.findall(pattern, file.read_text(encoding="utf-8"), re.M))
            barred = {*layers[position + 1 :], "patsy" * (layer != "design")}
            assert not imported & {*barred, "pandas" * (layer == "numerics")}, file


def test_a_class_name_is_used_once():
    files = Path(ma.__file__).parent.rglob("*.py")
    names = Counter(
        name
        for file in files
        for name in re.findall(r"^class (\w+)", file.read_text(encoding="utf-8"), re.M)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_only_the_families_know_which_family_they_have():
    """Others may ask for a part, or for least squares. To ask for more they must import it."""
    root, known = Path(ma.__file__).parent, []
    every = descendants(Family) + descendants(Fitter)
    every = [cls for cls in every if cls.__module__.startswith("modelavg")]  # not the tests' own
    own = {cls.__name__ for cls in every if not inspect.isabstract(cls)}
    for file in root.rglob("*.py"):
        if (
            not {"families", "engines"} & set(file.relative_to(root).parts)
            and file != root / "__init__.py"
        ):
            tree = ast.parse(file.read_text(encoding="utf-8"))
            imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
            ours = (node for node in imports if node.module.startswith("modelavg"))
            known += [(file.name, a.name) for node in ours for a in node.names if a.name in own]
    assert "LinearFitter" in own
    assert [pair for pair in known if pair[1] not in ("LinearFitter", "LeastSquares")] == []


def descendants(cls):
    return [each for child in cls.__subclasses__() for each in (child, *descendants(child))]


def modules():
    root = Path(ma.__file__).parent
    parts = {
        file: file.relative_to(root.parent).with_suffix("").parts for file in root.rglob("*.py")
    }
    return {".".join(names).removesuffix(".__init__"): file for file, names in parts.items()}


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checking, count too."""
    files, graph = modules(), {}
    for name, file in files.items():
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        graph[name] = {a.name for n in nodes if isinstance(n, ast.Import) for a in n.names}
        for node in (n for n in nodes if isinstance(n, ast.ImportFrom)):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            graph[name] |= {module if module in files else node.module for module in inner}
    assert "modelavg.engines.base" in graph["modelavg.engines.design_fitter"]
    TopologicalSorter(graph).prepare()


def test_no_class_has_more_than_four_bases_of_ours():
    classes = {
        member
        for name in modules()
        if not name.endswith("__main__")
        for member in vars(importlib.import_module(name)).values()
        if inspect.isclass(member) and member.__module__ == name
    }
    bases = {cls: len(classes.intersection(cls.__mro__[1:])) for cls in classes}
    assert 3 <= max(bases.values()) <= 4, max(bases, key=bases.get)
