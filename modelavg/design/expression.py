"""A factor's Python code, bound to columns and to copies of the caller's variables.

Each name is resolved once, at the fit, and replaced by a placeholder. So new rows can never fall
back on a variable of the caller's, and a column named `C` does not hide the function. Some
operations become calls on the placeholder `_operations`; see `evaluator.Operations`.
"""

from __future__ import annotations

import ast
import types
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from modelavg.design.environment import UNDEFINED, look_up, snapshot
from modelavg.design.frames import Variables
from modelavg.design.hints import absent_column, random_effect, unknown_function
from modelavg.design.patsy_internals import transform_class
from modelavg.design.spelling import python_tree, quoted_name
from modelavg.design.timeline import Timeline

_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Expression:
    """A factor, ready to be evaluated on any data that have its columns."""

    code: str
    #: The columns that it reads, by placeholder.
    columns: dict[str, Hashable]
    #: The code in terms of placeholders; None for a bare column.
    source: str | None = None
    constants: dict[str, Any] = field(default_factory=dict)
    #: The source of each call in it, but for patsy's functions and those such as `log`.
    calls: tuple[str, ...] = ()
    #: Columns that it adds or multiplies, which Python would also do to text.
    operands: frozenset[Hashable] = frozenset()
    #: Whether integer columns stay integers. Otherwise they are floats, which do not overflow.
    integers: bool = False
    #: The columns' types at the fit. The code may rely on them, as on an order of categories.
    dtypes: dict[Hashable, Any] = field(default_factory=dict)
    #: Columns whose missing values it fills, and those that it reads in row order.
    filled: frozenset[Hashable] = frozenset()
    ordered: frozenset[Hashable] = frozenset()
    #: Fitted transforms and summaries of the sample, by their place in the code.
    memory: dict[int, Any] = field(default_factory=dict)
    #: Whether its syntax alone shows that it reads one row at a time, and whether a trial showed
    #: that it does not.
    elementwise: bool = True
    reads_other_rows: bool = False
    #: Those of its columns that `lag` or `diff` computes.
    lags: tuple[Lag, ...] = ()

    @property
    def variables(self) -> set[Hashable]:
        """The columns of the data that it is made from."""
        raw = set(self.columns.values()) - {lag.name for lag in self.lags}
        return raw.union(*(lag.variables for lag in self.lags))

    @property
    def current_variables(self) -> set[Hashable]:
        """Its columns, and those of which it takes a difference, which holds their present."""
        differenced = (lag.argument.current_variables for lag in self.lags if lag.is_difference)
        return set(self.columns.values()).union(*differenced)

    @property
    def required(self) -> list[Hashable]:
        """Columns in which a missing value makes the factor missing."""
        return [name for name in self.columns.values() if name not in self.filled | self.ordered]


@dataclass(frozen=True)
class Lag:
    """One call of `lag` or `diff`, with the values that its argument had at the fit."""

    name: str
    argument: Expression
    periods: int
    is_difference: bool
    timeline: Timeline
    history: pd.Series

    @property
    def variables(self) -> set[Hashable]:
        """The columns of the data that it is made from."""
        return self.argument.variables | self.timeline.variables


def bare(code: str, column: Hashable) -> Expression:
    """A column as it is."""
    return Expression(code, {"_column0_": column})


def bind(code: str, data: Variables, environment: Any, name: str | None = None) -> Expression:
    """Resolve the names in a factor's code. `name` is the code as typed, if it was rewritten."""
    if code.isidentifier() and code in data:
        return bare(code, code)
    if code in data and all(part.isidentifier() for part in code.split(".")):
        raise ValueError(f"Python reads {code!r} as an attribute.")
    if (tree := python_tree(code)) is None:
        raise ValueError(
            f"The term {code[:200]!r} is not valid Python. Join terms with +, and write a "
            'column name that has spaces or signs as Q("the name").'
        )
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitOr):
        raise ValueError(random_effect(code))
    binder = _Binder(name or code, tree, data, environment)
    try:
        return binder.finish(binder.visit(tree))
    except RecursionError:
        raise ValueError(f"The term {code[:60]!r}... is too long. Make it a column.") from None


def _operation(name: str, *arguments: ast.expr, keywords: Any = ()) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name("_operations"), name), list(arguments), list(keywords))


class _Binder(ast.NodeTransformer):
    """Replaces the names in a syntax tree by placeholders, and notes what each stands for."""

    def __init__(self, code: str, tree: ast.expr, data: Variables, environment: Any) -> None:
        self.code, self.data, self.environment = code, data, environment
        self.columns: dict[str, Hashable] = {}
        self.constants: dict[str, Any] = {}
        self.labels: dict[str, str] = {}
        self.operands: set[Hashable] = set()
        self.calls: list[ast.expr] = []
        self.uncalled: list[Hashable] = []
        nodes = list(ast.walk(tree))
        self.places = {node: place for place, node in enumerate(nodes)}
        names = [node for node in nodes if isinstance(node, ast.Name)]
        self.integers = code.startswith("C(") or any(name.id == "str" for name in names)
        self.called = {node.func for node in nodes if isinstance(node, ast.Call)}
        self.elementwise = not any(isinstance(node, (ast.MatMult, *_SCOPES)) for node in nodes)
        # What lies inside a lambda or a comprehension, and the names that those define.
        self.scoped = {inner for n in nodes if isinstance(n, _SCOPES) for inner in ast.walk(n)}
        self.local = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        self.local |= {node.arg for node in nodes if isinstance(node, ast.arg)}

    def finish(self, tree: ast.expr) -> Expression:
        """The expression, with only those variables that the rewritten code still refers to."""
        source = ast.unparse(tree)
        for key in [key for key in self.constants if key in source]:
            if key == source or self._has_rows(self.constants[key]):
                self._add_column(key)
        if source in self.columns:
            return bare(self.code, self.columns[source])
        if not self.columns and self.uncalled:  # such as log(id), with Python's own id
            raise ValueError(absent_column(self.uncalled[0], self.data.names))
        return Expression(
            self.code,
            self.columns,
            source,
            {key: snapshot(value) for key, value in self.constants.items() if key in source},
            tuple(map(ast.unparse, self.calls)),
            frozenset(() if self.code.startswith("C(") else self.operands),
            self.integers,
            {name: getattr(self.data[name], "dtype", None) for name in self.columns.values()},
            elementwise=self.elementwise,
        )

    def _has_rows(self, value: Any) -> bool:
        vectors = np.ndarray | pd.Series | pd.DataFrame | pd.Index | pd.Categorical
        return isinstance(value, vectors) and value.shape[:1] == (len(self.data),)

    def _add_column(self, key: str) -> None:
        """Treat a variable with a value for each row as a column, which new rows must have."""
        value, label = self.constants.pop(key), self.labels[key]
        listed = isinstance(value, list | tuple | range) and len(value) == len(self.data)
        if not listed and not self._has_rows(value):
            message = absent_column(label, self.data.names)
            if hasattr(value, "shape") or isinstance(value, list):
                message += f" The variable of that name does not have {len(self.data):,} rows."
            raise ValueError(message)
        self.data.add(label, value)
        self.columns[key] = label

    def _constant(self, value: Any, label: str) -> ast.Name:
        key = f"_value{len(self.labels)}_"
        self.constants[key], self.labels[key] = value, label
        return ast.Name(key)

    def _variable(self, name: Hashable) -> ast.Name:
        if name not in self.data:  # Python rewrites some letters, such as µ
            normal = {unicodedata.normalize("NFKC", str(c)): c for c in self.data.names}
            name = normal.get(unicodedata.normalize("NFKC", str(name)), name)
        if name in self.data:
            known = {column: key for key, column in self.columns.items()}
            key = known.get(name, f"_column{len(known)}_")
            self.columns[key] = name
            return ast.Name(key)
        if (value := look_up(str(name), self.environment, called=False)) is UNDEFINED:
            raise ValueError(absent_column(name, self.data.names))
        if callable(value):
            self.uncalled.append(name)
        return self._constant(value, str(name))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id in self.local and node in self.scoped else self._variable(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner = node.value
        if isinstance(owner, ast.Name) and not hasattr(pd.Series, node.attr):
            module = look_up(owner.id, self.environment, called=False)
            if isinstance(module, types.ModuleType):  # not hidden by a column named np
                return self._member(node, self._constant(module, owner.id))
        return self._member(node, self.visit(owner))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        node.slice = self.visit(node.slice)
        return self._member(node, self.visit(node.value))

    def _member(self, node: ast.Attribute | ast.Subscript, owner: ast.expr) -> ast.expr:
        """Take `settings.k` or `frame["x"]` now, so as not to keep the whole of its owner."""
        node.value = owner
        if not isinstance(owner, ast.Name) or owner.id not in self.constants:
            return self._remembered(node)
        whole, code = self.constants[owner.id], ast.unparse(node)
        try:
            member = eval(code, {owner.id: whole})
        except Exception:  # it depends on the rows, or evaluation will report it
            return self._remembered(node)
        if self._has_rows(whole) and not self._has_rows(member):
            return self._remembered(node)
        return self._constant(member, code.replace(owner.id, self.labels[owner.id]))

    def _remembered(self, node: ast.expr) -> ast.expr:
        """Code that may summarise the rows, as `x.mean()` and `t.iloc[0]` do."""
        self.elementwise = False
        if node in self.called or node in self.scoped:
            return node
        later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)
        return _operation("remember", ast.Constant(self.places[node]), later)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name == "Q" and len(node.args) == 1:
            return self._variable(self._quoted(node))
        if name is None or name in self.local:
            node.func = self.visit(node.func)
        elif (function := look_up(name, self.environment, called=True)) is UNDEFINED:
            raise ValueError(unknown_function(name))
        else:
            node.func = self._constant(function, name)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        key, place = getattr(node.func, "id", ""), ast.Constant(self.places[node])
        function = self.constants.get(key)
        if node in self.scoped:
            return node
        if kind := transform_class(function):
            self.constants[key] = kind
            return _operation("transform", place, node.func, *node.args, keywords=node.keywords)
        is_maths = isinstance(function, np.ufunc) and "d->d" in function.types  # log and its kin
        if is_maths or str(getattr(function, "__module__", "")).startswith("patsy."):
            return node
        self.calls.append(node)
        return self._remembered(node)

    def _quoted(self, node: ast.Call) -> Hashable:
        name = quoted_name(node)
        if isinstance(node.args[0], ast.Name):
            name = look_up(node.args[0].id, self.environment, called=False)
        if not isinstance(name, str | int | float):
            raise ValueError(f'In {self.code!r}, Q() takes a name in quotes: Q("the name").')
        return name

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        sides = node.left, node.right
        if isinstance(node.op, ast.Add | ast.Mult):
            keys = [getattr(side, "id", "") for side in sides]
            self.operands.update(self.columns[key] for key in keys if key in self.columns)
        if isinstance(node.op, ast.BitAnd | ast.BitOr):
            node.left, node.right = (_operation("as_bits", side) for side in sides)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if node not in self.scoped:
            node.left = _operation("compare", node.left)
            node.comparators = [_operation("compare", side) for side in node.comparators]
        return node
