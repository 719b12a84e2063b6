"""Synthetic rows of two classes, in each kind of file that streamhik reads."""

from pathlib import Path

import numpy as np

_WORDS, _WORDS_A_ROW = 20_000, 30


def write_kinds(folder: Path, rows: int) -> None:
    import anndata
    import pandas as pd
    from scipy import sparse
    from sklearn.datasets import dump_svmlight_file

    rng = np.random.default_rng(0)
    y = rng.integers(2, size=rows)

    def drawn(values: int, each: int) -> np.ndarray:
        """Zipf's law. In one class, some draws move on to the next value."""
        moved = y[:, None] * (rng.random((rows, each)) < 0.3)
        return (values ** rng.random((rows, each))).astype(int) + moved

    ids = drawn(_WORDS, _WORDS_A_ROW)
    places = np.repeat(np.arange(rows), _WORDS_A_ROW), ids.ravel()
    counts = sparse.csr_matrix((np.ones(ids.size, np.float32), places))
    words = np.array(["".join(word) for word in rng.choice([*"aeioubdklmnrst"], (_WORDS + 1, 6))])
    days = pd.to_timedelta(rng.integers(700, size=rows) + 60 * y, "D")
    tables = {
        "numbers": {f"x{k}": (rng.normal(0.2 * y) * 2**k).round(3) for k in range(10)},
        "categories": {f"c{k}": words[drawn(4**k, 1)[:, 0]] for k in range(1, 7)},
        "dates": {"day": pd.Timestamp("2020-01-01") + days},
        "text": {"text": [" ".join(row) for row in words[ids[:, :15]]]},
    }
    folder.mkdir()
    for name, columns in tables.items():
        pd.DataFrame({**columns, "y": y}).to_csv(folder / f"{name}.csv", index=False)
    whole = pd.concat(map(pd.DataFrame, tables.values()), axis=1).assign(y=y)
    whole.to_parquet(folder / "all.parquet")
    whole.to_json(folder / "all.jsonl", orient="records", lines=True, date_format="iso")
    dump_svmlight_file(counts, y, str(folder / "counts.svm"), zero_based=False)
    cells = pd.DataFrame({"y": y}, index=[f"cell{k}" for k in range(rows)])
    anndata.AnnData(counts, obs=cells).write_h5ad(folder / "cells.h5ad")
