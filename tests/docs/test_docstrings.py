"""Every public callable says what it takes and gives, and every rule its formula and its paper."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import modelavg as ma
from modelavg.candidates.priors import ModelPrior
from modelavg.methods.base import Method

API = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
#: Each documented name, and "()" if users do not build it themselves.
ENTRIES = dict(re.findall(r"auto(?:class|function|exception):: ([\w.]+)(\(\))?", API))


def resolve(path):
    module, name = path.rsplit(".", 1)
    return getattr(import_module(module), name)


def callables():
    for path, returned in ENTRIES.items():
        public = resolve(path)
        if not (returned or (inspect.isclass(public) and issubclass(public, Warning))):
            yield public
        for name, member in inspect.getmembers(public, inspect.isroutine):
            ours = (getattr(member, "__module__", None) or "").startswith("modelavg")
            if ours and not name.startswith("_"):
                yield member


def section(doc, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", doc or "", re.S | re.M)
    return found[1] if found else ""


def test_the_manual_lists_every_public_name():
    assert {f"modelavg.{name}" for name in ma.__all__} <= set(ENTRIES)


def test_parameters_and_returns():
    lacking = []
    for public in callables():
        doc, signature = inspect.getdoc(public), inspect.signature(public)
        heads = re.findall(r"^(\S[^:\n]*)", section(doc, "Parameters"), re.M)
        described = {"self", *re.findall(r"\w+", " ".join(heads))}
        absent = [name for name in signature.parameters if name not in described]
        gives = not inspect.isclass(public) and signature.return_annotation != "None"
        absent += ["Returns"] * (gives and not section(doc, "Returns"))
        lacking += [f"{public.__qualname__}: {', '.join(absent)}"] * bool(absent)
    assert not lacking, "\n".join(lacking)


RULES = [
    public
    for public in map(ma.__getattribute__, vars(ma).keys() & set(ma.__all__))
    if inspect.isclass(public) and issubclass(public, Method | ModelPrior)
]


@pytest.mark.parametrize("rule", sorted([*RULES, ma.HyperG, ma.HyperGN], key=str))
def test_a_rule_has_its_formula_its_paper_and_an_example(rule):
    doc = inspect.getdoc(rule)
    assert "math:" in doc
    assert section(doc, "References")
    assert ">>>" in section(doc, "Examples")
