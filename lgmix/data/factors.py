"""The values of a formula's factors. Only what is listed here can run."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lgmix.data import text
from lgmix.data.checks import MAX_FORMULA_COLUMNS, listed, shown
from lgmix.data.terms import Factor, FormulaProblem, quote, written

_ARITHMETIC: dict[type, Callable] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.logical_not,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_FROM_R = {
    "factor": "C(x)",
    "ns": "cr(x, df=3) for a natural spline",
    "pmax": "maximum(x, y)",
    "pmin": "minimum(x, y)",
    "ifelse": "where(test, yes, no)",
}
# Each is wrapped with its exact arguments, since a further one would be NumPy's `out` and overwrite data.
_ROW_BY_ROW: dict[str, Callable] = {
    **{
        name: (lambda function: lambda x: function(x))(getattr(np, name))
        for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "floor", "ceil")
    },
    "I": lambda x: x,
    "maximum": lambda x, y: np.maximum(x, y),
    "minimum": lambda x, y: np.minimum(x, y),
    "power": lambda x, y: np.power(x, y),
    "clip": lambda x, low, high: np.clip(x, low, high),
    "where": lambda test, x, y: np.where(test, x, y),
    "hinge": lambda x, knot: np.maximum(x - knot, 0.0),
}


def _center(state: dict, x: np.ndarray) -> np.ndarray:
    return x - state.setdefault("mean", x.mean())


def _scale(state: dict, x: np.ndarray) -> np.ndarray:
    if "sd" not in state:
        state["sd"] = x.std(ddof=1) if len(x) > 1 else np.nan
    return _center(state, x) / state["sd"]


def _size(value: float) -> int:
    if not 1 <= value <= MAX_FORMULA_COLUMNS or value % 1:
        raise ValueError(f"degree and df must be whole numbers from 1 to {MAX_FORMULA_COLUMNS}")
    return int(value)


def _poly(state: dict, x: np.ndarray, degree: float = 1, raw: bool = False) -> np.ndarray:
    from formulaic.transforms import poly

    if not state and len(np.unique(x)) <= degree:
        raise ValueError("the degree must be below the number of distinct values")
    state["learnt"] = True
    return np.asarray(poly(x, _size(degree), raw=bool(raw), _state=state))


def _spline(name: str, state: dict, x: np.ndarray, df: float | None, **options: Any) -> np.ndarray:
    from formulaic import transforms

    if options["knots"] is not None:
        options["knots"] = sorted(options["knots"])
        if not state and not x.min() < options["knots"][0] <= options["knots"][-1] < x.max():
            raise ValueError(f"the knots must lie between {x.min():g} and {x.max():g}")
    df = None if df is None else _size(df)
    basis = getattr(transforms, name)(x, df=df, extrapolation="extend", _state=state, **options)
    return np.column_stack(list(basis.values()))


def _bs(
    state: dict, x: np.ndarray, df: float | None = None, knots: Any = None, degree: float = 3
) -> np.ndarray:
    return _spline("basis_spline", state, x, df, knots=knots, degree=_size(degree))


def _cr(state: dict, x: np.ndarray, df: float | None = None, knots: Any = None) -> np.ndarray:
    # Uncentred, the columns sum to one and repeat the intercept.
    return _spline("natural_cubic_spline", state, x, df, knots=knots, constraints="center")


_LEARNING: dict[str, Callable] = {"center": _center, "scale": _scale, "poly": _poly, "bs": _bs, "cr": _cr}


@dataclass(frozen=True)
class Levels:
    """A categorical factor: each row's position among `labels`, of which the first is the reference."""

    codes: np.ndarray
    labels: tuple[str, ...]


def label(value: object) -> str:
    """Levels match by label, so that 1, 1.0 and "1" in different files are one level."""
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class Evaluator:
    """Evaluates factors on `data`. What they learn goes into `state`, and is reused if already there."""

    names: Sequence[str]
    data: Mapping[str, Any]
    state: dict[str, Any]
    learning: bool

    def factor(self, factor: Factor) -> np.ndarray | Levels:
        """Float64 (rows,) or (rows, columns), or levels."""
        match factor.node:
            case ast.Call(ast.Name("C"), [inner], []):
                return self._levels(factor.name, self._raw(inner))
            case ast.Call(ast.Name("C"), [inner], [ast.keyword("reference", ast.Constant(reference))]):
                return self._levels(factor.name, self._raw(inner), label(reference))
            case ast.Call(ast.Name("C")):
                raise FormulaProblem(
                    "write C(column), or C(column, reference='level') to choose the reference."
                )
            case ast.Name() if factor.name in self.state or (
                self.learning and self._is_category(factor.name)
            ):
                return self._levels(factor.name, self.data[factor.name])
        values = self._number(factor.node)
        if np.ndim(values) == 0:
            raise FormulaProblem(f"{factor.name} uses no column. Leave it out.")
        return values

    def _is_category(self, name: str) -> bool:
        column = self.data[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            return True
        if column.dtype.kind != "O" or _holds_only_numbers(column):
            return False
        distinct = pd.Series(pd.unique(column)).astype(text.TEXT).str.strip()
        numeric = text.matches(distinct, text.ANY_NUMBER)
        if numeric.mean() < 0.5:
            return True
        words = distinct[~numeric]
        cause = (
            f"numbers, but also the text {listed(words, 3)}. Correct that, or list it in `missing`"
            if len(words)
            else f"numbers as text, such as {shown(distinct[0])}. Convert them, or give `decimal`"
        )
        raise FormulaProblem(f"column {shown(name)} holds {cause}. For categories, write C({quote(name)}).")

    def _levels(self, name: str, column: Any, reference: str | None = None) -> Levels:
        if np.ndim(column) != 1:
            raise FormulaProblem(f"{name} needs one column.")
        codes, distinct = pd.factorize(column, sort=True)
        if (codes < 0).any():
            raise FormulaProblem(f"{name} is undefined on some rows. Correct the expression.")
        if self.learning and len(distinct) > MAX_FORMULA_COLUMNS:
            raise FormulaProblem(
                f"{name} has {len(distinct):,} levels, more than the limit of {MAX_FORMULA_COLUMNS}. "
                "Merge levels, or use a number column."
            )
        found = [label(value) for value in distinct]
        if self.learning:
            if len(set(found)) < 2:
                raise FormulaProblem(f"{name} has only the level {listed(found)}. Leave it out.")
            if reference not in (None, *found):
                raise FormulaProblem(f"{name} has no such reference. Choose among {listed(found)}.")
            self.state[name] = tuple(dict.fromkeys(found if reference is None else [reference, *found]))
        position = {level: index for index, level in enumerate(self.state[name])}
        if unseen := [level for level in found if level not in position]:
            raise FormulaProblem(
                f"{name} has the level {listed(unseen)}, unseen in the fitted data, which had "
                f"{listed(position)}. Recode it as one of those, or fit again with it."
            )
        return Levels(np.array([position[level] for level in found], dtype=np.int64)[codes], self.state[name])

    def _raw(self, node: ast.expr) -> Any:
        return self.data[self.names[int(node.id[1:])]] if isinstance(node, ast.Name) else self._number(node)

    def _column(self, name: str) -> np.ndarray:
        column = self.data[name]
        if column.dtype.kind in "biuf" or _holds_only_numbers(column):
            return np.asarray(column, dtype=np.float64)
        if column.dtype.kind in "mM":
            raise FormulaProblem(f"column {shown(name)} holds dates or durations. Convert it to a number.")
        self._is_category(name)  # has the better message for numbers mixed with text
        raise FormulaProblem(
            f"column {shown(name)} holds categories such as {shown(column[0])}, where numbers are needed. "
            "Convert it to numbers, or use it as a term of its own."
        )

    def _number(self, node: ast.expr) -> Any:
        """Everything is float64, so that nothing overflows as an integer."""
        match node:
            case ast.Name(placeholder):
                return self._column(self.names[int(placeholder[1:])])
            case ast.Constant(int() | float() as value):
                return np.float64(str(+value))
            case ast.Compare(
                ast.Name() as left, [ast.Eq() | ast.NotEq() as test], [ast.Constant(str(level))]
            ):
                codes, distinct = pd.factorize(self._raw(left))
                equal = np.array([label(value) == level for value in distinct], dtype=bool)
                if self.learning and not equal.any():
                    raise FormulaProblem(f"no row has {shown(level)}. Choose among {listed(distinct)}.")
                return (equal[codes] == isinstance(test, ast.Eq)).astype(np.float64)
            case ast.Compare(left, [test], [right]) if type(test) in _ARITHMETIC:
                return self._apply(node, _ARITHMETIC[type(test)], [left, right])
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return self._apply(node, _ARITHMETIC[type(sign)], [left, right])
            case ast.UnaryOp(sign, operand) if type(sign) in _ARITHMETIC:
                return self._apply(node, _ARITHMETIC[type(sign)], [operand])
            case ast.Call(function, arguments, keywords):
                name = ast.unparse(function).removeprefix("np.")
                if name in _ROW_BY_ROW:
                    return self._apply(node, _ROW_BY_ROW[name], arguments, keywords)
                if name in _LEARNING:
                    state = self.state.setdefault(ast.dump(node), {})
                    # A copy keeps a fitted design unchanged by the data that it is later given.
                    state = state if self.learning else dict(state)
                    return self._apply(
                        node, lambda *a, **k: _LEARNING[name](state, *a, **k), arguments, keywords
                    )
                if name in _FROM_R:
                    raise FormulaProblem(f"{name}() is R's. Write {_FROM_R[name]}.")
                raise FormulaProblem(
                    f"{written(function, self.names)}() is not available. A summary of a column, such as its "
                    "mean, would change with the subjects being predicted: use center(x) or scale(x), which "
                    "remember the fitted data, or write the number. The functions are "
                    f"{', '.join(['C', *_LEARNING, *_ROW_BY_ROW])}."
                )
        raise FormulaProblem(
            f"{written(node, self.names)} is not available. Use arithmetic and single comparisons, joined "
            "as in I((age > 60) & (age < 70)), or compute the column beforehand."
        )

    def _apply(
        self,
        node: ast.expr,
        function: Callable,
        arguments: list[ast.expr],
        keywords: Sequence[ast.keyword] = (),
    ) -> Any:
        values = [self._operand(argument) for argument in arguments]
        options = {str(keyword.arg): self._option(keyword) for keyword in keywords}
        try:
            return np.asarray(function(*values, **options), dtype=np.float64)
        except (TypeError, ValueError, IndexError, KeyError) as error:
            cause = "its arguments are not those of the function" if isinstance(error, TypeError) else error
            raise FormulaProblem(
                f"{written(node, self.names)} cannot be computed: {str(cause).rstrip('.')}. "
                "Correct its arguments."
            ) from error

    def _operand(self, node: ast.expr) -> Any:
        values = self._number(node)
        if np.ndim(values) > 1:
            raise FormulaProblem(
                f"{written(node, self.names)} has several columns. Use it as a term of its own."
            )
        return values

    def _option(self, keyword: ast.keyword) -> Any:
        if keyword.arg == "knots" and isinstance(keyword.value, ast.List | ast.Tuple):
            knots = [self._operand(item) for item in keyword.value.elts]
            if len(knots) > MAX_FORMULA_COLUMNS or any(map(np.ndim, knots)):
                raise FormulaProblem(f"knots must be a list of up to {MAX_FORMULA_COLUMNS} numbers.")
            return [float(knot) for knot in knots]
        return self._operand(keyword.value)


def _holds_only_numbers(column: Any) -> bool:
    kinds = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
    return column.dtype == object and pd.api.types.infer_dtype(column) in kinds
