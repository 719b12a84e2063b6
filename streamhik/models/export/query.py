"""A formula as one SELECT that both DuckDB and SQLite run."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import count, groupby, islice, pairwise
from string import ascii_lowercase, ascii_uppercase

import numpy as np
from sqlglot import exp

from streamhik.data.names.columns import listed
from streamhik.data.names.spelling import label_text
from streamhik.data.tables.cells import NO_NUMBER
from streamhik.features.crossing.variables import BINS
from streamhik.models.export.formula import (
    BLANKS,
    DATE_STEPS,
    Bins,
    Categories,
    Crossed,
    Formula,
    Single,
    unused_prefix,
)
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
_ISO_DAY = "[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]"
_ISO_TIME = "[ T][0-2][0-9]:[0-5][0-9]"


def written(formula: Formula) -> bytes:
    if not formula.columns:
        raise StreamhikError(
            "SQL needs named columns, and the model's features have no names; export it to .onnx"
        )
    if formula.scaling:
        raise StreamhikError("a model with --scale-rows cannot be exported to SQL")
    folded = Counter(name.translate(_LOWER) for name in formula.columns)
    if alike := [name for name in formula.columns if folded[name.translate(_LOWER)] > 1]:
        raise StreamhikError(f"SQL cannot tell the columns {listed(alike)} apart; rename one")
    text = _Query(formula).text().encode()
    if len(text) > MOST_BYTES:
        raise StreamhikError(f"the query would pass SQLite's limit of {MOST_BYTES:,} bytes")
    return text


class _Query:
    """Each stage is a common table expression, which adds columns to those of the one before."""

    def __init__(self, formula: Formula) -> None:
        self._formula = formula
        self._prefix = unused_prefix(formula.columns)
        self._stages: list[dict[str, str]] = []  # each column's name, by its expression
        self._count = 0

    def text(self) -> str:
        formula = self._formula
        self._stages = [{} for _ in range(9)]
        terms = [self._single(single) for single in formula.singles]
        terms += [self._crossed(crossed) for crossed in formula.crosses]
        scores = [
            self._column(7, _sum([_exactly(start), *(term[problem] for term in terms)]))
            for problem, start in enumerate(formula.intercepts)
        ]
        outputs = [f"{sql} AS {_name(name)}" for name, sql in self._outputs(scores)]
        width = max(self._count, len(outputs))
        if width > MOST_COLUMNS:
            raise StreamhikError(
                f"the query would need {width:,} columns, and SQLite's limit is {MOST_COLUMNS:,};"
                " export the model to .onnx"
            )
        # The input's own columns, such as an id, are passed on if there is ample room for them.
        kept = ["*"] * (2 * (self._count + len(formula.columns)) <= MOST_COLUMNS)
        source = _name("input")
        stages = []
        for number, stage in enumerate(filter(None, self._stages), 1):
            columns = ",\n  ".join([*kept, *(f"{sql} AS {name}" for sql, name in stage.items())])
            select = f"SELECT {columns}\nFROM {source} LIMIT {10**18} OFFSET 0"
            source = _name(f"{self._prefix}stage{number}")
            stages.append(f"{source} AS (\n{select}\n)")
            kept = ["*"]
        last = ",\n  ".join(outputs)
        return f"{_HEADING}WITH {', '.join(stages)}\nSELECT\n  {last}\nFROM {source}\n"

    def _column(self, stage: int, sql: str) -> str:
        if sql not in self._stages[stage]:
            self._count += 1
            self._stages[stage][sql] = _name(f"{self._prefix}{self._count}")
        return self._stages[stage][sql]

    def _number(self, feature: int) -> str:
        name, part = self._formula.numbers[feature]
        cell = _cell(name)
        text = _trimmed(cell)
        gaps = ", ".join(map(_text, dict.fromkeys([*self._formula.missing, *NO_NUMBER])))
        start = f"CASE WHEN {cell} IS NULL OR {text} IN ({gaps}) THEN NULL"
        if self._formula.columns[name] == "date":
            return self._date(name, self._column(0, f"{start} ELSE {text} END"), part)
        # SQLite would cast any text to some number.
        odd = f"{text} GLOB '*[^0-9.eE+-]*' OR {text} GLOB '*[0-9]-*' OR NOT {text} GLOB '*[0-9]*'"
        return self._column(
            0,
            f"{start} WHEN lower({text}) IN ('nan', '-nan') THEN NULL"
            f" WHEN lower({text}) = 'true' THEN 1 WHEN lower({text}) = 'false' THEN 0"
            f" WHEN typeof({cell}) = 'text' AND ({odd}) THEN {_failure(name, 'number')}"
            f" ELSE CAST({cell} AS DOUBLE) END",
        )

    def _date(self, name: str, text: str, part: str | None) -> str:
        """The engines share no function of dates, but both spell them as ISO 8601 does."""

        def field(source: str, start: int, length: int = 2) -> str:
            return f"CAST('0' || substr({source}, {start}, {length}) AS DOUBLE)"

        rest = f"substr({text}, 17)"
        zone = f"ltrim({rest}, ':.0123456789')"
        seconds = f"CAST('0' || substr({rest}, 2, length({rest}) - length({zone}) - 1) AS DOUBLE)"
        offset = f"replace(ltrim({zone}), ':', '')"
        month = field(text, 6)
        year = f"({field(text, 1, 4)} + floor(({month} - 3) / 12))"  # which starts in March
        days = (
            f"365 * {year} + floor({year} / 4) - floor({year} / 100) + floor({year} / 400)"
            f" + floor((({month} + 9) % 12 * 153 + 2) / 5e0) + {field(text, 9)} - 719469"
        )
        ahead = f"(3600 * {field(offset, 2)} + 60 * {field(offset, 4)})"
        clock = (
            f"3600 * {field(text, 12)} + 60 * {field(text, 15)}"
            f" + CASE WHEN {rest} GLOB ':*' THEN {seconds} ELSE 0 END"
            f" + CASE substr({offset}, 1, 1) WHEN '+' THEN -{ahead} WHEN '-' THEN {ahead}"
            " ELSE 0 END"
        )
        zoned = f"({offset} IN ('', 'Z', 'UTC', 'GMT') OR {offset} GLOB '[+-][0-9][0-9]*')"
        is_iso = f"{text} GLOB '{_ISO_DAY}' OR {text} GLOB '{_ISO_DAY}{_ISO_TIME}*' AND {zoned}"
        value = self._column(
            1,
            f"CASE WHEN {text} IS NULL THEN NULL WHEN {is_iso}"
            f" THEN (86400 * ({days}) + {clock}) / 86400 ELSE {_failure(name, 'ISO date')} END",
        )
        if part is None:
            return value
        for times, plus, over, modulus in DATE_STEPS[part]:
            value = f"floor(({value} * {times} + {plus}) / {over}e0)"
            value += f" % {modulus}" * bool(modulus)
        return self._column(2, value)

    def _bins(self, bins: Bins, results: Sequence[str]) -> str:
        """`results` has one for each code."""
        value = self._number(bins.feature)
        *found, of_gap = (results[code] for code in bins.codes)
        steps = _steps(value, list(map(_exactly, bins.edges)), found)
        return f"CASE WHEN {value} IS NULL THEN {of_gap} ELSE {steps} END"

    def _category(self, categories: Categories) -> str:
        cell = _cell(categories.column)
        text = _trimmed(cell)
        spelled = {each.lower() for each in (*categories.exact, *categories.loose)}
        for yes, no in (("yes", "no"), ("t", "f")):  # which DuckDB's CSV reader makes booleans
            if spelled and spelled <= {yes, no}:
                truth = f"CASE {text} WHEN 'true' THEN '{yes}' WHEN 'false' THEN '{no}' END"
                text = f"CASE WHEN typeof({cell}) = 'BOOLEAN' THEN {truth} ELSE {text} END"
        text = self._column(0, f"coalesce({text}, '')")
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
        return self._column(3, f"CAST({code} AS BIGINT)")

    def _single(self, single: Single) -> list[str]:
        """What it adds to each problem."""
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
        index = self._column(4, " + ".join(map(_part, map(self._code, crossed.coders), parts)))
        return self._packed(index, indices, scores)

    def _packed(self, index: str, indices: np.ndarray, scores: np.ndarray) -> list[str]:
        """The scores of up to `BINS` indices in a row are one string of equal fields."""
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
        of_cell = self._choice(5, f"({index} - {index} % {BINS})", packed)
        found = self._column(6, f"substr({of_cell}, 1 + {index} % {BINS} * {size}, {size})")
        return [
            f"coalesce(CAST(substr({found}, {start}, {width}) AS DOUBLE), 0)"
            for start in range(1, size + 1, width)
        ]

    def _choice(self, stage: int, value: str, texts: Mapping[str, str] | Mapping[int, str]) -> str:
        """The text for this value, or NULL. One that is shorter than others may run on."""
        pairs = sorted(texts.items())
        keys = [_text(key) if isinstance(key, str) else str(key) for key, _ in pairs]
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
        page = self._column(stage, _steps(value, [keys[n] for n in starts], [*map(_text, pages)]))
        # A value that holds the marks must not match across entries.
        sought = f"'{opens}' || replace(CAST({value} AS TEXT), '{opens}', '{closes}') || '{closes}'"
        start = f"nullif(instr({page}, {sought}), 0) + length({sought})"
        return f"substr({page}, {start}, {max(len(text) for _, text in pairs)})"

    def _outputs(self, scores: list[str]) -> list[tuple[str, str]]:
        rule = self._formula.rule
        if rule.regression:
            if rule.floor is None:
                return [("prediction", scores[0])]
            floor = _exactly(rule.floor)
            return [("prediction", _steps(scores[0], [floor], [floor, scores[0]]))]
        names = list(map(label_text, rule.classes))
        labels = list(map(_text, names)) if rule.classes.dtype.kind == "U" else names
        outputs = [(f"score_{name}", score) for name, score in zip(names, scores, strict=False)]
        if rule.multilabel:
            pairs = zip(scores, names, strict=True)
            found = [f"CASE WHEN {s} > 0 THEN {_text(',' + name)} ELSE '' END" for s, name in pairs]
            prediction = f"substr({_sum(found, '||')}, 2)"
        elif rule.exclusive:
            wins = [
                _sum([f"{score} >= {other}" for other in scores[at + 1 :]], "AND")
                for at, score in enumerate(scores[:-1])
            ]
            prediction = _case(wins, labels)
        else:
            prediction = _case([f"{scores[0]} > 0"], labels[::-1])
            outputs = [("score", scores[0])]
            scores = [f"(-{scores[0]})", scores[0]]
        if rule.logistic:
            shares = [f"exp(({s} - abs({s})) / 2) / (1 + exp(-abs({s})))" for s in scores]
            if rule.exclusive:
                total = self._column(8, _sum(shares))
                shares = [f"{share} / {total}" for share in shares]
            outputs += zip((f"probability_{name}" for name in names), shares, strict=True)
        return [("prediction", prediction), *outputs]


@lru_cache
def _name(name: str) -> str:
    return exp.to_identifier(_checked(name), quoted=True).sql("sqlite")


@lru_cache
def _text(text: str) -> str:
    return exp.Literal.string(_checked(text)).sql("sqlite")


def _checked(text: str) -> str:
    if "\0" in text:
        raise StreamhikError(f"SQL cannot hold the null character in {text[:40]!r}")
    return text


def _exactly(number: float) -> str:
    """With an exponent, which DuckDB needs to read a double; and a digit to spare, for SQLite."""
    return f"{number:.17e}"


def _cell(column: str) -> str:
    """Without its table, SQLite would take the name of an absent column for a string."""
    return f"{_name('input')}.{_name(column)}"


def _trimmed(cell: str) -> str:
    return f"trim(CAST({cell} AS TEXT), {_text(BLANKS)})"


def _failure(column: str, kind: str) -> str:
    """An error that quotes the message: a bad JSON path in SQLite, and a bad number in DuckDB."""
    message = _text(f"a cell of {column} is no {kind}")
    path = f"coalesce(CAST(json_extract('0', {message}) AS TEXT), '')"
    return f"CAST({message} || {path} AS DOUBLE)"


def _key(text: str) -> str:
    if re.fullmatch(r"[0-9]+(\.0)?", text):
        return "0" + text.lstrip("0")
    return text.translate(_LOWER)


def _case(conditions: Sequence[str], results: Sequence[str]) -> str:
    whens = " ".join(map("WHEN {} THEN {}".format, conditions, results))
    return f"CASE {whens} ELSE {results[-1]} END" if whens else results[-1]


def _steps(value: str, edges: Sequence[str], results: Sequence[str]) -> str:
    """`results[k]` for a value with k edges at or below it."""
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
