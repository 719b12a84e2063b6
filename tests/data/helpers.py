from pathlib import Path

import numpy as np
import scipy.sparse as sp

from streamhik.data.blocks import exact_values
from streamhik.data.sources import as_source


def read(data, y=None, nnz=1 << 20, **options):
    """All rows as {id: value}, and all labels, checking each block's promises on the way."""
    rows, labels = [], []
    for reader in as_source(data, y, **options).readers(nnz):
        block = reader.read()
        assert block.indptr.dtype == np.int64 and block.data.dtype == exact_values(block.data).dtype
        assert block.indptr[0] == 0 and block.indptr[-1] == len(block.indices) == len(block.data)
        assert all(a.flags.c_contiguous and a.flags.writeable for a in block if a is not None)
        assert not np.isinf(block.data).any() and block.data.all()
        for row in range(block.rows):
            span = slice(*block.indptr[row : row + 2])
            assert (np.diff(block.indices[span]) > 0).all()
            ids, values = block.indices[span].tolist(), block.data[span].tolist()
            rows.append(dict(zip(ids, values, strict=True)))
            if block.label_indptr is not None:
                labels.append(block.labels[slice(*block.label_indptr[row : row + 2])].tolist())
            elif block.labels is not None:
                labels.append(block.labels[row].item())
    return rows, labels


def rows_of(matrix):
    matrix = sp.csr_array(matrix)
    rows = [np.split(a, matrix.indptr[1:-1]) for a in (matrix.indices, exact_values(matrix.data))]
    return [
        {i: v for i, v in zip(ids.tolist(), values.tolist(), strict=True) if v}
        for ids, values in zip(*rows, strict=True)
    ]


def random_matrix(rows=200, columns=50, seed=0):
    rng = np.random.default_rng(seed)
    return sp.random_array((rows, columns), density=0.2, format="csr", dtype=np.float32, rng=rng)


def sample_text(rows=200, seed=0, multilabel=False):
    rng = np.random.default_rng(seed)
    lines = []
    for row in rows_of(random_matrix(rows, seed=seed)):
        labels = rng.choice(5, rng.integers(3) if multilabel else 1, replace=False)
        pairs = " ".join(f"{i}:{v:.6g}" for i, v in row.items())
        lines.append(f"{','.join(map(str, labels))} {pairs}\n")
    return "".join(lines).encode()


def saved(path, content):
    path.write_bytes(content)
    return path


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def sample_only_the_ends(monkeypatch):
    """Makes training list only the categories of a table's first and last eight rows."""
    monkeypatch.setattr("streamhik.data.tables.survey.scan._SMALL_CELLS", 0)
    monkeypatch.setattr("streamhik.data.tables.survey.scan.SAMPLE_ROWS", 16)
    monkeypatch.setattr("streamhik.data.tables.survey.surveyor.SAMPLE_CELLS", 0)
    monkeypatch.setattr("streamhik.data.tables.survey.surveyor._FEW_CATEGORIES", 0)
