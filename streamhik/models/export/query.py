"""A formula as one SELECT that both DuckDB and SQLite run."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count, groupby, islice, pairwise
from string import ascii_lowercase, ascii_uppercase

import numpy as np

from streamhik.data.names.columns import listed
from streamhik.data.names.spelling import label_text
from streamhik.features.crossing.variables import BINS
from streamhik.models.export import sql_cells
from streamhik.models.export.formula import DATE_STEPS, Bins, Categories, Crossed, Formula, Single
from streamhik.models.export.sql import double, identifier, string
from streamhik.runtime.errors import StreamhikError

MOST_COLUMNS = 2000  # SQLite's limits
MOST_BYTES = 10**9

_BRANCHES = 32  # of a CASE or a sum, so that neither a search is long nor an expression deep
# An engine takes minutes to prepare 100,000 branches, so longer lists are packed into strings.
_LISTED = 256
_LEAST_PAGE, _MOST_PAGES = 4096, 128  # the characters of such a string, and how many a list has
_DECIMALS = 7
_HEADING = """\
-- A streamhik model, for DuckDB or SQLite. It gives a row for each row of the table "input".
-- Each LIMIT keeps SQLite from working out a column again wherever it is used.
"""
_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
_PREFIX = "_hik"  # of the names of our own columns and stages


def written(formula: Formula) -> bytes:
    if not formula.columns:
        raise StreamhikError(
            "SQL needs named columns, and the model's features have no names; export it to .onnx"
        )
    if formula.scaling:
        raise StreamhikError("a model with --scale-rows cannot be exported to SQL")
    names = [*formula.columns, *formula.unread]
    folded = Counter(name.translate(_LOWER) for name in names)
    read = {name.translate(_LOWER) for name in formula.columns}
    if alike := [
        name for name in names if (key := name.translate(_LOWER)) in read and folded[key] > 1
    ]:
        raise StreamhikError(f"SQL cannot tell the columns {listed(alike)} apart; rename one")
    text = _Query(formula).text().encode()
    if len(text) > MOST_BYTES:
        raise StreamhikError(f"the query would pass SQLite's limit of {MOST_BYTES:,} bytes")
    return text


class _Query:
    """Builds the query in stages: common table expressions that each add columns to the last."""

    def __init__(self, formula: Formula) -> None:
        self._formula = formula
        self._stages: list[dict[str, str]] = []  # each column's name, by its expression
        self._count = 0

    def text(self) -> str:
        formula = self._formula
        self._stages = [{} for _ in range(10)]
        terms = [self._single(single) for single in formula.singles]
        terms += [self._crossed(crossed) for crossed in formula.crosses]
        scores = [
            self._column(8, _sum([double(start), *(term[problem] for term in terms)]))
            for problem, start in enumerate(formula.intercepts)
        ]
        outputs = [f"{sql} AS {identifier(name)}" for name, sql in self._outputs(scores)]
        width = max(self._count, len(outputs))
        if width > MOST_COLUMNS:
            raise StreamhikError(
                f"the query would need {width:,} columns, and SQLite's limit is {MOST_COLUMNS:,};"
                " export the model to .onnx"
            )
        # The input's own columns, such as an id, are passed on if there is ample room for them.
        kept = ["*"] * (2 * (self._count + len(formula.columns)) <= MOST_COLUMNS)
        source = identifier("input")
        stages = []
        for number, stage in enumerate(filter(None, self._stages), 1):
            # Of two columns with one name both engines take the first, so ours come first.
            columns = ",\n  ".join([*(f"{sql} AS {name}" for sql, name in stage.items()), *kept])
            select = f"SELECT {columns}\nFROM {source} LIMIT {10**18} OFFSET 0"
            source = identifier(f"{_PREFIX}stage{number}")
            stages.append(f"{source} AS (\n{select}\n)")
            kept = ["*"]
        last = ",\n  ".join(outputs)
        return f"{_HEADING}WITH {', '.join(stages)}\nSELECT\n  {last}\nFROM {source}\n"

    def _column(self, stage: int, sql: str) -> str:
        if sql not in self._stages[stage]:
            self._count += 1
            self._stages[stage][sql] = identifier(f"{_PREFIX}{self._count}")
        return self._stages[stage][sql]

    def _number(self, feature: int) -> str:
        name, part = self._formula.numbers[feature]
        if self._formula.columns[name] != "date":
            return self._column(0, sql_cells.number(name, self._formula))
        text = self._column(0, sql_cells.date_text(name, self._formula))
        iso = self._column(1, sql_cells.iso_text(text, name, self._formula))
        value = self._column(2, sql_cells.days(iso, name))
        if part is None:
            return value
        for times, plus, over, modulus in DATE_STEPS[part]:
            value = f"floor(({value} * {times} + {plus}) / {over}e0)"
            value += f" % {modulus}" * bool(modulus)
        return self._column(3, value)

    def _bins(self, bins: Bins, results: Sequence[str]) -> str:
        """Return SQL that gives `results[code]` for the number's code."""
        value = self._number(bins.feature)
        *found, of_gap = (results[code] for code in bins.codes)
        steps = _steps(value, list(map(double, bins.edges)), found)
        return f"CASE WHEN {value} IS NULL THEN {of_gap} ELSE {steps} END"

    def _category(self, categories: Categories) -> str:
        text = self._column(0, sql_cells.category(categories.column, self._formula))
        is_code = f"{text} GLOB '[0-9]*' AND ltrim({text}, '0123456789') IN ('', '.0')"
        key = self._column(
            1, f"CASE WHEN {is_code} THEN '0' || ltrim({text}, '0') ELSE lower({text}) END"
        )
        digits = len(str(max([0, *categories.exact.values(), *categories.loose.values()])))
        exact = {each: f"{code:0{digits}}" for each, code in categories.exact.items()}
        loose = {_key(each): f"{code:0{digits}}" for each, code in categories.loose.items()}
        return f"coalesce({self._choice(2, text, exact)}, {self._choice(2, key, loose)}, '0')"

    def _code(self, number: int) -> str:
        coder = self._formula.coders[number]
        if isinstance(coder, Categories):
            code = self._category(coder)
        else:
            code = self._bins(coder, list(map(str, range(coder.codes.max() + 1))))
        return self._column(4, f"CAST({code} AS BIGINT)")

    def _single(self, single: Single) -> list[str]:
        """Return, for each problem, SQL for what this column adds to its score."""
        coder = self._formula.coders[single.coder]
        if len(single.scores) > _LISTED:
            codes = np.arange(len(single.scores))
            return self._packed(self._code(single.coder), codes, single.scores)
        problems = [[f"{score:.11e}" for score in own] for own in single.scores.T.tolist()]
        if isinstance(coder, Bins):
            return [self._bins(coder, scores) for scores in problems]
        code = self._code(single.coder)
        return [_at(code, scores) for scores in problems]

    def _crossed(self, crossed: Crossed) -> list[str]:
        parts, indices, scores = crossed.grid
        index = self._column(5, " + ".join(map(_part, map(self._code, crossed.coders), parts)))
        return self._packed(index, indices, scores)

    def _packed(self, index: str, indices: np.ndarray, scores: np.ndarray) -> list[str]:
        """Look scores up in strings, each of which holds `BINS` indices in fields of one width."""
        largest = float(np.abs(scores).max()) or 1
        decimals = _DECIMALS + max(-int(np.log10(largest)), 0)
        width = len(f"{-largest:.{decimals}f}")
        field = f"%0{width}.{decimals}f"
        cells, starts = np.unique(indices // BINS, return_index=True)
        packed = {
            BINS * cell: field * own.size % tuple(own.ravel().tolist())
            for cell, own in zip(cells.tolist(), np.split(scores, starts[1:]), strict=True)
        }
        size = width * scores.shape[1]
        of_cell = self._choice(6, f"({index} - {index} % {BINS})", packed)
        found = self._column(7, f"substr({of_cell}, 1 + {index} % {BINS} * {size}, {size})")
        return [
            f"coalesce(CAST(substr({found}, {start}, {width}) AS DOUBLE), 0)"
            for start in range(1, size + 1, width)
        ]

    def _choice(self, stage: int, value: str, texts: Mapping[str, str] | Mapping[int, str]) -> str:
        """Return SQL for this value's text, or NULL. Other characters may follow a short text."""
        pairs = sorted(texts.items())
        keys = [string(key) if isinstance(key, str) else str(key) for key, _ in pairs]
        if len(pairs) <= _LISTED:
            whens = [
                f"WHEN {key} THEN '{text}'" for key, (_, text) in zip(keys, pairs, strict=True)
            ]
            groups = [f"CASE {value} {' '.join(group)} END" for group in _groups(whens)]
            return _steps(value, keys[_BRANCHES::_BRANCHES], groups or ["NULL"])
        used = set("".join(map(str, texts)))
        opens, closes = islice((c for c in map(chr, count(ord("{"))) if c not in used), 2)
        entries = [f"{opens}{key}{closes}{text}" for key, text in pairs]
        ends = np.cumsum(list(map(len, entries)))
        size = max(_LEAST_PAGE, ends[-1] // _MOST_PAGES + 1)
        starts = (np.flatnonzero(np.diff(ends // size)) + 1).tolist()
        pages = ["".join(entries[a:b]) for a, b in pairwise([0, *starts, len(entries)])]
        page = self._column(stage, _steps(value, [keys[n] for n in starts], [*map(string, pages)]))
        # A value that holds the marks must not match across entries.
        sought = f"'{opens}' || replace(CAST({value} AS TEXT), '{opens}', '{closes}') || '{closes}'"
        start = f"nullif(instr({page}, {sought}), 0) + length({sought})"
        return f"substr({page}, {start}, {max(len(text) for _, text in pairs)})"

    def _outputs(self, scores: list[str]) -> list[tuple[str, str]]:
        rule = self._formula.rule
        if rule.regression:
            if rule.floor is None:
                return [("prediction", scores[0])]
            floor = double(rule.floor)
            return [("prediction", _steps(scores[0], [floor], [floor, scores[0]]))]
        names = list(map(label_text, rule.classes))
        labels = list(map(string, names)) if rule.classes.dtype.kind == "U" else names
        outputs = [(f"score_{name}", score) for name, score in zip(names, scores, strict=False)]
        above = f"> {double(rule.threshold) if rule.threshold else 0}"
        if rule.multilabel:
            pairs = zip(scores, names, strict=True)
            found = [
                f"CASE WHEN {s} {above} THEN {string(',' + name)} ELSE '' END" for s, name in pairs
            ]
            prediction = f"substr({_sum(found, '||')}, 2)"
        elif rule.exclusive:
            wins = [
                _sum([f"{score} >= {other}" for other in scores[at + 1 :]], "AND")
                for at, score in enumerate(scores[:-1])
            ]
            prediction = _case(wins, labels)
        else:
            prediction = _case([f"{scores[0]} {above}"], labels[::-1])
            outputs = [("score", scores[0])]
            scores = [f"(-{scores[0]})", scores[0]]
        if rule.logistic:
            shares = [f"exp(({s} - abs({s})) / 2) / (1 + exp(-abs({s})))" for s in scores]
            if rule.exclusive:
                total = self._column(9, _sum(shares))
                shares = [f"{share} / {total}" for share in shares]
            outputs += zip((f"probability_{name}" for name in names), shares, strict=True)
        return [("prediction", prediction), *outputs]


def _key(text: str) -> str:
    if re.fullmatch(r"[0-9]+(\.0)?", text):
        return "0" + text.lstrip("0")
    return text.translate(_LOWER)


def _case(conditions: Sequence[str], results: Sequence[str]) -> str:
    whens = " ".join(map("WHEN {} THEN {}".format, conditions, results))
    return f"CASE {whens} ELSE {results[-1]} END" if whens else results[-1]


def _steps(value: str, edges: Sequence[str], results: Sequence[str]) -> str:
    """Return SQL that gives `results[k]` for a value with k edges at or below it."""
    ends = np.cumsum([len(list(run)) for _, run in groupby(results)]) - 1
    below = [f"{value} < {edges[end]}" for end in ends[:-1]]
    results = [results[end] for end in ends]
    while len(results) > 2 * _BRANCHES:
        starts = range(0, len(results), _BRANCHES)
        groups = [results[start : start + _BRANCHES] for start in starts]
        results = [
            _case(below[start : start + len(group) - 1], group)
            for start, group in zip(starts, groups, strict=True)
        ]
        below = below[_BRANCHES - 1 :: _BRANCHES]
    return _case(below, results)


def _at(code: str, results: Sequence[str]) -> str:
    return _steps(code, list(map(str, range(1, len(results)))), results)


def _part(code: str, part: np.ndarray) -> str:
    stride = part[min(1, len(part) - 1)]
    if (part == stride * np.arange(len(part))).all():
        return f"{code} * {stride}"
    return f"CAST({_at(code, list(map(str, part)))} AS BIGINT)"


def _sum(terms: Sequence[str], sign: str = "+") -> str:
    joint = f"\n    {sign} " if sign == "+" else f" {sign} "
    while len(terms) > _BRANCHES:
        terms = [f"({joint.join(group)})" for group in _groups(terms)]
    return joint.join(terms)


def _groups(items: Sequence[str]) -> list[Sequence[str]]:
    return [items[start : start + _BRANCHES] for start in range(0, len(items), _BRANCHES)]
