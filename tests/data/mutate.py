"""Feed mutated text to the parser. Run with NUMBA_BOUNDSCHECK=1, where a stray index raises."""

import random
import re

import numpy as np

from streamhik.data.libsvm import scanner
from streamhik.data.libsvm.diagnosis import BadLine
from streamhik.data.libsvm.dialect import Dialect
from streamhik.data.libsvm.parser import parse, text_buffer

SEEDS = [
    b"1 1:2 3:0.5 17:-1e-3\n-1 qid:7 5:1 2:.25 # note\r\n\n+2.5\t16777215:0.123456789012345678\n",
    b"0,4 1:1\n 2:1 9:0\n3, 5 3:16777217.000000001\n\xef\xbb\xbf7",
]
PIECES = [
    *(bytes([b]) for b in b"0123456789::..,,  \t\r\n#+-eE\0\xff"),
    b"qid:",
    b"9" * 20,
    b"e400",
]
NUMBER = rb"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def kept(value):
    return value if 2**24 <= abs(value) <= 2**53 else float(np.float32(value))


def expected(content, multilabel):
    """The rows by the documented grammar, or None if the text breaks it."""
    rows = []
    labels = rb"(?:%b(?:,[ \t]*%b)*)?" % (NUMBER, NUMBER) if multilabel else NUMBER
    grammar = rb"(%b)(?:(?:^|[ \t]+)qid:-?\d+)?((?:(?:^|[ \t]+)\d+:%b)*)" % (labels, NUMBER)
    for line in re.split(rb"[\r\n]", content):
        if line := line.removeprefix(b"\xef\xbb\xbf").partition(b"#")[0].strip(b" \t"):
            if not (match := re.fullmatch(grammar, line)):
                return None
            pairs = [pair.split(b":") for pair in match[2].split()]
            with np.errstate(over="ignore"):
                row = {int(i): kept(float(v)) for i, v in pairs}
            if len(row) < len(pairs) or max(row, default=0) > 2**63 - 2:
                return None
            names = [name.strip() for name in match[1].split(b",") if name]
            if np.isinf([*row.values(), *map(float, names)]).any():
                return None
            if any(n.lstrip(b"+-").isdigit() and int(n) != float(n) for n in names):
                return None
            rows.append((sorted(set(map(float, names))), sorted(p for p in row.items() if p[1])))
    return rows


def parsed(content, multilabel):
    text = text_buffer(len(content))
    text[: len(content)] = np.frombuffer(content, np.uint8)
    try:
        block, _ = parse(text, Dialect(multilabel=multilabel))
    except BadLine as bad:
        assert bad.cause.isprintable()
        return None
    pairs = list(zip(block.indices.tolist(), block.data.tolist(), strict=True))
    starts = block.label_indptr if multilabel else range(block.rows + 1)
    return [
        (block.labels[starts[r] : starts[r + 1]].tolist(), pairs[slice(*block.indptr[r : r + 2])])
        for r in range(block.rows)
    ]


def main():
    try:
        scanner.tidy(np.array([0, 2]), np.zeros(1, np.int32), np.ones(1, np.float32))
        raise SystemExit("bounds checks are off")
    except IndexError:
        pass
    rng, accepted = random.Random(0), 0
    for _ in range(8000):
        multilabel = rng.random() < 0.5
        content = bytearray(SEEDS[multilabel if rng.random() < 0.8 else not multilabel])
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content) + 1)
            piece = rng.choice(PIECES) if rng.random() < 0.9 else rng.randbytes(rng.randint(0, 2))
            content[at : at + rng.choice([0, 0, 1, 1, 3, 99])] = piece
        result = parsed(bytes(content), multilabel)
        assert result == expected(bytes(content), multilabel), (content, multilabel, result)
        accepted += result is not None
    print(accepted)


if __name__ == "__main__":
    main()
