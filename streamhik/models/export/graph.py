"""A formula as an ONNX graph. Numbers are float64 throughout."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from streamhik.data.names.columns import listed
from streamhik.data.names.spelling import label_text
from streamhik.features.steps.weighting import Weighting
from streamhik.models.export.formula import (
    BLANKS,
    DATE_STEPS,
    Bins,
    Categories,
    Crossed,
    Formula,
)
from streamhik.runtime.errors import StreamhikError

_OPSETS = {"": 20, "ai.onnx.ml": 4}
_IR_VERSION = 9
_BATCH = 128  # curves that are looked up at once
# From about 14,000 instructions on, RE2 has no room for a pattern's automaton, and logs that for
# every row. A byte of a pattern that ignores case takes up to three.
_PATTERN_BYTES = 3000
_DOUBLE, _INT, _STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING


def written(formula: Formula) -> bytes:
    others = [name for name, kind in formula.columns.items() if kind != "number"]
    if formula.scaling and others:
        raise StreamhikError(
            f"a model with --scale-rows can be exported only if all its columns are numbers, unlike"
            f" {listed(others)}"
        )
    return bytes(_Graph(formula).model().SerializeToString())


class _Graph:
    def __init__(self, formula: Formula) -> None:
        self._formula = formula
        # Our own names start with more underscores than any column's.
        underscores = (len(name) - len(name.lstrip("_")) for name in formula.columns)
        self._prefix = "_" * (1 + max(underscores, default=0))
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._codes: dict[int, str] = {}
        numbers = formula.numbers.items()
        read = {feature: key for feature, key in numbers if key[0] in formula.columns}
        self._features = np.array([*read] if formula.columns else range(formula.width), int)
        self._matrix = "" if formula.columns else "input"  # with a column for each of those
        if read:
            self._matrix = self._op("Concat", *(self._number(*k) for k in read.values()), axis=1)
        if formula.scaling:
            self._matrix = self._scaled(self._matrix, formula.scaling)

    def model(self) -> Any:
        formula = self._formula
        inputs = [
            helper.make_tensor_value_info(
                name, _STRING if kind == "categories" else _DOUBLE, ["rows", 1]
            )
            for name, kind in formula.columns.items()
        ] or [helper.make_tensor_value_info("input", _DOUBLE, ["rows", formula.width])]
        zeros = self._op("Cast", self._zeros(inputs[0].name), to=_DOUBLE)
        scores = self._op("Add", zeros, formula.intercepts)
        for term in self._terms():
            scores = self._op("Add", scores, term)
        outputs = []
        for name, value, kind, shape in self._outputs(scores):
            if name in formula.columns:
                raise StreamhikError(f"the column {name!r} has the name of an output; rename it")
            self._nodes.append(helper.make_node("Identity", [value], [name]))
            outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
        model = helper.make_model(
            helper.make_graph(self._nodes, "streamhik", inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="streamhik",
        )
        classes = json.dumps(list(map(label_text, formula.rule.classes)))
        helper.set_model_props(model, {"classes": classes})
        return model

    def _op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output's name. Inputs that are not names become constants."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{self._prefix}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        name = f"{self._prefix}c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _zeros(self, like: str) -> str:
        """Return a column of integer zeros with as many rows as `like`."""
        shape = self._op("Concat", self._op("Shape", like, end=1), [1], axis=0)
        return self._op("Expand", 0, shape)

    def _number(self, column: str, part: str | None) -> str:
        value = column
        if self._formula.columns[column] == "number":
            for token in self._formula.missing_numbers:
                value = self._op("Where", self._op("Equal", value, token), np.nan, value)
        for times, plus, over, modulus in DATE_STEPS[part] if part else ():
            value = self._op("Add", self._op("Mul", value, float(times)), float(plus))
            value = self._op("Floor", self._op("Div", value, float(over)))
            if modulus:
                value = self._op("Mod", value, float(modulus), fmod=1)
        return value

    def _scaled(self, values: str, weighting: Weighting) -> str:
        """Scale the rows as `Weighting` does, rounding to float32 after each step."""
        op = self._op

        def rounded(values: str) -> str:
            return op("Cast", op("Cast", values, to=TensorProto.FLOAT), to=_DOUBLE)

        values = rounded(values)
        if weighting.tf in ("sqrt", "log"):
            sizes = op("Abs", values)
            if weighting.tf == "sqrt":
                sizes = op("Sqrt", sizes)
            else:
                damped = op("Add", rounded(op("Log", sizes)), 1.0)
                sizes = op("Where", op("Greater", sizes, 1.0), damped, sizes)
            values = rounded(op("Where", op("Less", values, 0.0), op("Neg", sizes), sizes))
        if weighting.by_feature is not None:
            values = rounded(op("Div", values, weighting.divisors(self._features).astype(float)))
        known = op("Where", op("IsNaN", values), 0.0, values)
        if weighting.rows == "l2":
            length = op("Sqrt", op("ReduceSum", op("Mul", known, known), [1]))
        else:
            length = op("ReduceSum", op("Abs", known), [1])
        return rounded(op("Div", values, op("Where", op("Greater", length, 0.0), length, 1.0)))

    def _terms(self) -> Iterator[str]:
        """Yield the values that add up to the scores, each of shape (rows, problems)."""
        by_depth: dict[int, list[tuple[Bins, np.ndarray]]] = defaultdict(list)
        for number, scores in self._formula.singles:
            coder = self._formula.coders[number]
            if isinstance(coder, Bins):
                by_depth[_depth(coder)].append((coder, scores[coder.codes]))
            else:
                yield self._summed(scores, self._code(number))
        for curves in by_depth.values():
            for start in range(0, len(curves), _BATCH):
                bins, tables = zip(*curves[start : start + _BATCH], strict=True)
                yield self._summed(np.vstack(tables), self._intervals(bins))
        yield from map(self._crossed, self._formula.crosses)

    def _summed(self, scores: np.ndarray, places: str) -> str:
        return self._op("ReduceSum", self._op("Gather", scores, places), [1], keepdims=0)

    def _intervals(self, bins: Sequence[Bins]) -> str:
        """Find each row's place in all these coders' codes, by binary searches of one depth."""
        op = self._op
        depth = _depth(bins[0])
        edges = np.full((len(bins), 1 << depth), np.nan)  # which no value reaches
        for row, each in zip(edges, bins, strict=True):
            row[1 : len(each.edges) + 1] = each.edges
        table = self._constant(edges.ravel()) if depth else None  # unused ones draw a warning
        columns = self._features.searchsorted([each.feature for each in bins])
        values = op("Gather", self._matrix, columns, axis=1)
        starts = np.arange(len(bins)) << depth
        at = self._constant(starts)
        for step in reversed(range(depth)):
            ahead = op("Add", at, 1 << step)
            at = op("Where", op("GreaterOrEqual", values, op("Gather", table, ahead)), ahead, at)
        sizes = np.array([len(each.codes) for each in bins])
        ends = sizes.cumsum()
        return op("Where", op("IsNaN", values), ends - 1, op("Add", at, ends - sizes - starts))

    def _code(self, number: int) -> str:
        """Return the column of codes that this coder gives the rows."""
        if number not in self._codes:
            coder = self._formula.coders[number]
            if isinstance(coder, Bins):
                self._codes[number] = self._op("Gather", coder.codes, self._intervals([coder]))
            else:
                self._codes[number] = self._category(coder)
        return self._codes[number]

    def _category(self, categories: Categories) -> str:
        column = categories.column
        loose = {_loosely(text): code for text, code in categories.loose.items()}
        exact = {_escaped(text): code + 1 for text, code in categories.exact.items()}
        found = self._matched(column, exact, "")
        is_exact = self._op("Greater", found, 0)
        return self._op(
            "Where", is_exact, self._op("Sub", found, 1), self._matched(column, loose, "(?i)")
        )

    def _matched(self, column: str, codes: Mapping[str, int], flags: str) -> str:
        """Return the code of the pattern that matches each cell, or 0.

        Only patterns can pass over case and blanks. One is made for each bit of the code.
        """
        blanks = f"[{_escaped(BLANKS)}]*"
        total = self._zeros(column)
        for bit in range(max(codes.values(), default=0).bit_length()):
            groups: dict[int, list[str]] = defaultdict(list)
            length = 0
            for pattern in sorted(each for each, code in codes.items() if code >> bit & 1):
                length += len(pattern.encode())
                groups[length // _PATTERN_BYTES].append(pattern)
            patterns = [f"{flags}{blanks}(?:{'|'.join(each)}){blanks}" for each in groups.values()]
            if matches := [self._op("RegexFullMatch", column, pattern=p) for p in patterns]:
                found = reduce(lambda one, other: self._op("Or", one, other), matches)
                total = self._op("Add", total, self._op("Where", found, 1 << bit, 0))
        return total

    def _crossed(self, crossed: Crossed) -> str:
        parts, indices, scores = crossed.grid
        pairs = zip(parts, crossed.coders, strict=True)
        index = reduce(
            lambda one, other: self._op("Add", one, other),
            [self._op("Gather", part, self._code(coder)) for part, coder in pairs],
        )
        place = self._op(
            "LabelEncoder",
            index,
            domain="ai.onnx.ml",
            keys_int64s=indices.tolist(),
            values_int64s=range(1, len(indices) + 1),
            default_int64=0,
        )
        return self._summed(np.insert(scores, 0, 0, axis=0), place)

    def _outputs(self, scores: str) -> Iterator[tuple[str, str, int, list[int]]]:
        """Yield each output's name, value and type, and its shape for one row."""
        op = self._op
        rule = self._formula.rule
        count = len(rule.classes)
        by_class = scores
        if rule.regression:
            scores = scores if rule.floor is None else op("Max", scores, rule.floor)
            yield "prediction", op("Squeeze", scores, [1]), _DOUBLE, []
        elif rule.multilabel:
            yield "prediction", self._passes(scores), _INT, [count]
        else:
            if rule.exclusive:
                chosen = op("ArgMax", scores, axis=1, keepdims=0)
            else:
                chosen = op("Squeeze", self._passes(scores), [1])
                by_class = op("Concat", op("Neg", scores), scores, axis=1)
            labels = rule.classes.astype(object) if rule.classes.dtype.kind == "U" else rule.classes
            best = op("Gather", labels, chosen)
            yield "prediction", best, helper.np_dtype_to_tensor_dtype(labels.dtype), []
        yield "scores", scores, _DOUBLE, [len(self._formula.intercepts)]
        if rule.logistic:
            shares = op("Div", 1.0, op("Add", op("Exp", op("Neg", by_class)), 1.0))
            if rule.exclusive:
                shares = op("Div", shares, op("ReduceSum", shares, [1]))
            yield "probabilities", shares, _DOUBLE, [count]

    def _passes(self, scores: str) -> str:
        return self._op("Cast", self._op("Greater", scores, self._formula.rule.threshold), to=_INT)


def _depth(bins: Bins) -> int:
    return len(bins.edges).bit_length()


def _escaped(text: str) -> str:
    return re.sub(r"[^\w]", lambda found: f"\\x{{{ord(found[0]):x}}}", text)


def _loosely(text: str) -> str:
    return "0*" * bool(re.fullmatch(r"[0-9]+(\.0)?", text)) + _escaped(text)
