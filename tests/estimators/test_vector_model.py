"""A model of one column of vectors takes a matrix's columns for its places."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from streamhik import HIKClassifier, StreamhikError
from tests.commands import histograms

X, Y = histograms()


def test_a_matrix_gets_the_scores_of_its_rows_as_vectors():
    cells = [
        {"type": 0, "size": X.shape[1], "indices": row.indices, "values": row.data} for row in X
    ]
    table = pa.table({"features": cells, "label": Y})
    model = HIKClassifier().fit(table, label="label")
    expected = model.decision_function(table)
    np.testing.assert_array_equal(model.decision_function(X), expected)
    np.testing.assert_array_equal(model.decision_function(X[:1].toarray()), expected[:1])
    with pytest.raises(StreamhikError, match="40"):
        model.predict(X[:, :1])


def test_a_model_of_a_list_refuses_a_matrix():
    table = pa.table({"items": [[f"item {n}" for n in row.indices] for row in X], "label": Y})
    with pytest.raises(StreamhikError, match="no names"):
        HIKClassifier().fit(table, label="label").predict(np.ones((2, 1)))


@pytest.mark.parametrize("number", [0, 1])
def test_a_folder_that_spark_wrote_gives_the_model_of_its_matrix(shared_data, number):
    folder = sorted((shared_data / "spark").iterdir())[number]
    table = pa.concat_tables(map(pq.read_table, sorted(folder.glob("part-*"))))
    cells = table["features"].to_pylist()
    matrix = sp.lil_array((len(cells), max(cell["size"] or 0 for cell in cells)))
    for row, cell in enumerate(cells):
        matrix[row, range(matrix.shape[1]) if cell["type"] else cell["indices"]] = cell["values"]
    ours = HIKClassifier().fit(folder)
    plain = HIKClassifier().fit(matrix.tocsr(), table["label"].to_numpy())
    expected = plain.decision_function(matrix.tocsr())
    np.testing.assert_allclose(ours.decision_function(folder), expected, atol=1e-5)
