"""Exported models give our own answers in DuckDB, SQLite and onnxruntime."""

import re
import sqlite3
from pathlib import Path

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file

import streamhik
from streamhik import HIKClassifier, HIKRegressor, StreamhikError
from tests.commands import histograms, invoke
from tests.data.helpers import sample_only_the_ends

ROUGH = {"C": 0.1, "tol": 0.3, "n_jobs": 1}
OLD = Path(__file__).parent.parent / "fixtures" / "formats-2"
ALL_COLUMNS = "--scores", "--probabilities"
ODD = """it's "odd"; -- \\"""
COLOURS = ["Red", "O'Neil", 'a"b\\', "Élan", "İzmir", "Aa", "AA", "na", "x.*", "'); DROP TABLE t"]
NEW_COLOURS = [" red\t", "rED", "ÉLAN", "E\u0301lan", "aa", "NA", "Na", "xyz", "", None, "blue"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_duckdb(query, frame):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("input", frame)
        return connection.execute(query).df()


def in_sqlite(query, frame):
    connection = sqlite3.connect(":memory:")
    try:
        frame.to_sql("input", connection, index=False)
        return pd.read_sql(query, connection)
    finally:
        connection.close()


def in_onnxruntime(path, rows):
    onnx.checker.check_model(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    def fed(column):
        if isinstance(rows, np.ndarray):
            return rows.astype(float)
        cells = rows[column.name]
        if column.type == "tensor(string)":
            return cells.astype(object).map(str).mask(cells.isna(), "").to_numpy(object)[:, None]
        if cells.dtype.kind == "M":
            cells = (cells - pd.Timestamp(0)) / pd.Timedelta(days=1)
        return cells.to_numpy(float)[:, None]

    outputs = session.run(None, {each.name: fed(each) for each in session.get_inputs()})
    return dict(zip([each.name for each in session.get_outputs()], outputs, strict=True))


def query_of(model):
    model.export("model.sql", overwrite=True)
    return Path("model.sql").read_text(encoding="utf-8")


def assert_same(found, expected):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(np.reshape(found, expected.shape), expected, atol=1e-5, rtol=0)
    else:
        assert np.asarray(found).tolist() == expected.tolist()


def assert_agrees(model, rows, engines=(in_duckdb, in_sqlite)):
    expected = {"prediction": model.predict(rows)}
    if hasattr(model, "decision_function"):
        expected["scores"] = model.decision_function(rows)
    if hasattr(model, "predict_proba"):
        expected["probabilities"] = model.predict_proba(rows)
    model.export("model.onnx", overwrite=True)
    results = [in_onnxruntime("model.onnx", rows)]
    query = engines and query_of(model)
    for engine in engines:
        table = engine(query, rows)
        scores, shares = (table.filter(regex=f"^{start}") for start in ("score", "probability"))
        results.append({"prediction": table.prediction, "scores": scores, "probabilities": shares})
    for result in results:
        for name, values in expected.items():
            assert_same(result[name], values)


def table(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            ODD: rng.normal(size=rows).round(1),
            "gaps": np.where(rng.random(rows) < 0.2, np.nan, rng.gamma(2, size=rows)),
            "large": 20_240_300 + rng.integers(9, size=rows),
            "_1": rng.integers(2, size=rows),
            "colour": rng.choice(COLOURS, rows),
            "zip": rng.choice(["02134", "10001", "00000", "007", "07"], rows),
            "day": pd.Timestamp("1968-01-01")
            + pd.to_timedelta(rng.integers(9**5, size=rows), "h") * 9,
        }
    )
    frame.loc[::17, "day"] = None
    signal = frame[ODD] * (frame._1 - 0.5) + frame.gaps.fillna(4) / 3 + frame.large % 2
    signal += frame.colour.str.len() % 3 + (frame.zip < "01") + (frame.day.dt.month > 6)
    return frame, signal.to_numpy()


def hard_rows():
    frame = table(120, seed=1)[0]
    frame.loc[: len(NEW_COLOURS) - 1, "colour"] = NEW_COLOURS
    frame.loc[:7, "zip"] = ["2134", "2134.0", "0", "7", "07.0", "010001", "", "0x"]
    frame.loc[:3, ODD] = [np.nan, 1e300, -1e300, 1e-60]
    frame["_1"] = frame._1.mask(frame.index < 3, pd.Series([-2, 0.3, np.nan]))
    return frame


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (HIKClassifier(**ROUGH, loss="logistic"), lambda s: np.where(s > 3, "it's", 'n"o')),
        (HIKClassifier(**ROUGH, loss="logistic"), lambda s: np.digitize(s, [2.5, 3.5])),
        (HIKClassifier(**ROUGH, match_features="no", tf="sqrt"), lambda s: s > 3),
        (HIKClassifier(**ROUGH, idf=1, tf="log", scale_features=True), lambda s: s > 3),
        (HIKRegressor(**ROUGH), lambda s: np.maximum(s - 3, 0)),
    ],
)
def test_a_table_s_model_agrees_on_gaps_new_values_and_other_spellings(model, target):
    frame, signal = table()
    assert_agrees(model.fit(frame, target(signal)), hard_rows())


@pytest.mark.parametrize("options", [{}, {"match_features": "no"}])
def test_crosses_agree(options):
    frame, signal = table()
    crosses = "gaps*_1,colour*zip,day*colour*large"
    model = HIKClassifier(**ROUGH, crosses=crosses, **options)
    classes = signal > 3 if options else np.digitize(signal, [2.5, 3.5])
    assert_agrees(model.fit(frame, classes), hard_rows())


def test_a_cross_with_whether_a_number_is_missing_agrees():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.integers(3, size=600) * 1.0, "b": rng.normal(size=600)})
    frame.loc[::2, "a"] = np.nan
    model = HIKClassifier(**ROUGH, crosses=3).fit(frame, frame.a.isna() ^ (frame.b > 0))
    assert any("a is missing" in name for name in model._model.terms().crosses)
    assert_agrees(model, frame)


@pytest.mark.parametrize("options", [{}, {"match_features": "no"}, {"tf": "log"}])
def test_values_on_and_beside_every_edge_agree(options):
    frame, signal = table()
    frame = frame[[ODD, "large"] if not options else [ODD]]
    model = HIKRegressor(**ROUGH, **options).fit(frame, signal)
    columns = {}
    for feature, name in enumerate(frame):
        edges = model._model.terms()[feature].edges
        singles = edges.astype(np.float32)
        ties = [(np.nextafter(singles, np.float32(end)) + edges) / 2 for end in (-np.inf, np.inf)]
        near = np.concatenate([edges, singles, *ties])
        near = [near, np.nextafter(near, -np.inf), np.nextafter(near, np.inf)]
        columns[name] = np.resize(np.concatenate(near), 800)
    assert_agrees(model, pd.DataFrame(columns))


def test_whole_numbers_that_are_codes_agree():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"user": rng.integers(-5, 150, 1500), "x": rng.random(1500)})
    model = HIKRegressor(crosses="user*x", tol=0.3, n_jobs=1).fit(
        frame, rng.normal(size=155)[frame.user]
    )
    assert "user=7" in model.top_features(999)
    users = [*range(-7, 155), 7.5, 7 + 1e-9, np.nan]
    assert_agrees(model, pd.DataFrame({"user": users, "x": 0.5}))


@pytest.mark.filterwarnings("ignore:.*new to the model")
def test_many_categories_and_cells_agree_and_are_not_a_branch_each():
    rng = np.random.default_rng(0)
    items = [f"{{it'é\U0001f600m {n % 2100:04}" for n in range(6300)]
    frame = pd.DataFrame({"item": items, "shop": rng.choice([*"abc"], 6300), "x": rng.random(6300)})
    model = HIKClassifier(**ROUGH, crosses="item*shop,item*x")
    model.fit(frame, rng.integers(3, size=len(frame)))
    two_entries = re.search(r"\|(\{it[^|]*\|[^}]*)\}", query_of(model))[1].replace("''", "'")
    others = [two_entries, items[5].upper(), items[5][:-1], items[5] + "0", "", "a", "~~"]
    assert_agrees(model, pd.concat([frame[:2100], frame[: len(others)].assign(item=others)]))
    assert query_of(model).count("WHEN") < 2100 / 2


def test_many_columns_keep_within_sqlite_s_limits():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.integers(2, size=(20, 2001))).add_prefix("c")
    model = HIKRegressor(**ROUGH).fit(wide.iloc[:, :1100], rng.random(20))
    rows = wide.iloc[:, :1100]
    assert_same(in_sqlite(query_of(model), rows).prediction, model.predict(rows))
    with pytest.raises(StreamhikError, match="limit is 2,000"):
        HIKRegressor(**ROUGH).fit(wide, rng.random(20)).export("wide.sql")


@pytest.mark.filterwarnings("ignore:.*new to the model")
def test_hashed_categories_agree_if_the_model_has_their_names(monkeypatch):
    sample_only_the_ends(monkeypatch)
    frame = pd.DataFrame(
        {"c": ["a", "b"] * 50 + ["Late", "7.0", "É"] * 20 + ["a", "b"] * 50, "x": [0, 1] * 130}
    )
    frame.assign(label=frame.c.str.len()).to_csv("rows.csv", index=False)
    model = HIKRegressor(**ROUGH, crosses="c*x").fit("rows.csv")
    assert len(model._model.columns.hashed["c"]) == 3
    assert_agrees(model, pd.DataFrame({"c": ["a", "LATE", "007", "é", "new"], "x": 1}))


@pytest.mark.parametrize("engine", [in_duckdb, in_sqlite])
def test_sql_reads_cells_of_text_as_we_do_or_fails(engine):
    frame, signal = table()
    model = HIKRegressor(**ROUGH).fit(frame[["gaps", "day"]], signal)
    times = ["", "T23:30", " 23:59:59.5", "T01:00:00Z", " 01:00:00+05:30", " 22:00:00-03"]
    days = [day + time for day in ("2000-02-29", "1969-12-31", "2021-03-01") for time in times]
    rows = pd.DataFrame({"gaps": ["1.5", " 2 ", "", "NA", "1e-1", "true"] * 3, "day": days})
    query = query_of(model)
    assert_same(engine(query, rows).prediction, model.predict(rows))
    for column, cell in (("gaps", "1,5"), ("day", "31/12/2020")):
        with pytest.raises(Exception, match=r"1,5|a cell of \w+ is no") as caught:
            engine(query, rows.assign(**{column: cell}))
        assert "SELECT" not in str(caught.value.__cause__)
    with pytest.raises(Exception, match=r"no such column|not have a column"):
        engine(query, rows[["day"]])


def test_the_command_writes_sql_for_a_csv_file():
    frame, signal = table()
    frame = frame.assign(member=np.where(signal > 3, "yes", "no"), label=signal > 3.3)
    frame.rename(columns={ODD: "odd"}).drop(columns=["colour", "day"]).to_csv(
        "rows.csv", index=False
    )
    invoke("train", "rows.csv", "model", "--loss", "logistic", "-c", 0.1, "--tol", 0.3)
    invoke("predict", "rows.csv", "model", "ours.csv", "--keep", "large", *ALL_COLUMNS)
    invoke("export", "model", "model.sql")
    query = Path("model.sql").read_text().replace("\nSELECT\n", "\nSELECT large,\n")
    view = "CREATE VIEW input AS FROM read_csv('rows.csv', all_varchar = true)"
    found = duckdb.connect().execute(f"{view}; {query}").df()
    ours = pd.read_csv("ours.csv", dtype={"prediction": str, "large": str})
    pd.testing.assert_frame_equal(found, ours, check_dtype=False, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"quantizer": "uniform"},
        {"crosses": "1*2"},
        {"tf": "log", "idf": 2, "scale_rows": "l1"},
        {"tf": "sqrt", "scale_rows": "l2"},
    ],
)
def test_unnamed_features_are_one_matrix(options):
    X, y = histograms(classes=3, features=150)
    rows = histograms(classes=3, features=150, seed=1)[0].toarray()
    rows[0] = 0
    rows[1, :9] = np.nan
    rows[2] *= -1
    assert_agrees(HIKClassifier(**ROUGH, **options).fit(X, y), rows, engines=())


def test_several_labels_are_joined_by_commas():
    frame, signal = table()
    frame = frame[["gaps", "colour"]]
    tags = [["a"] * int(s > 3) + ["b'"] * int(s < 3.5) for s in signal]
    model = HIKClassifier(**ROUGH).fit(frame, tags)
    assert_agrees(model, frame, engines=())
    expected = [",".join(model.classes_[row == 1]) for row in model.predict(frame)]
    for engine in (in_duckdb, in_sqlite):
        assert engine(query_of(model), frame).prediction.tolist() == expected


@pytest.mark.parametrize("name", ["matched", "weighted", "scaled", "regression", "multilabel"])
def test_a_model_of_an_older_format_agrees(name):
    model = streamhik.load(OLD / f"{name}.model")
    data = {"regression": "targets", "multilabel": "tags"}.get(name, "counts")
    X = load_svmlight_file(OLD / f"{data}-new.svm", zero_based=True, multilabel=True)[0]
    X.resize(X.shape[0], model.n_features_in_)
    assert_agrees(model, np.vstack([X.toarray(), -X.toarray()]), engines=())


def test_an_older_table_s_model_agrees_and_has_its_dates_as_numbers():
    rows = pd.read_csv(OLD / "table-new.csv", parse_dates=["day"]).drop(columns="label")
    rows["day"] = (rows.day - pd.Timestamp(0)).dt.days
    assert_agrees(streamhik.load(OLD / "table.model"), rows)


@pytest.mark.filterwarnings("ignore:.*(a word of their own|the same class)")
@pytest.mark.parametrize(
    ("columns", "options", "suffix", "cause"),
    [
        ({"note": [f"a few words {n}" for n in range(200)]}, {}, "onnx", "text.*'note'"),
        ({"ticket": [f"t{n}" for n in range(200)]}, {}, "sql", "'ticket' only by their hashes"),
        ({"X": 2.5}, {}, "sql", "'x', 'X' apart"),
        ({"c": "a\0b"}, {}, "sql", "null character"),
        ({"scores": 2.5}, {}, "onnx", "'scores' has the name of an output"),
        ({}, {"scale_rows": "l1"}, "sql", "scale_rows"),
        ({"c": "a"}, {"scale_rows": "l1"}, "onnx", "unlike 'c'"),
        ({}, {}, "txt", "ends in .sql or .onnx"),
    ],
)
def test_what_a_format_cannot_express_is_refused_by_name(columns, options, suffix, cause):
    frame = pd.DataFrame({"x": np.arange(200) % 7, **columns})
    model = HIKClassifier(**ROUGH, **options).fit(frame, frame.x > 3)
    with pytest.raises(StreamhikError, match=cause):
        model.export(f"model.{suffix}")
    assert not list(Path().iterdir())


def test_a_file_is_replaced_only_when_asked_and_a_model_never():
    model = HIKClassifier(**ROUGH).fit(*histograms())
    model.save("saved.onnx")
    Path("mine.onnx").write_text("mine")
    for path, cause in (("saved.onnx", "is a model"), ("mine.onnx", "already exists")):
        with pytest.raises(StreamhikError, match=cause):
            model.export(path, overwrite=path == "saved.onnx")
    with pytest.raises(StreamhikError, match="no names"):
        model.export("model.sql")
    assert Path("mine.onnx").read_text() == "mine"
    invoke("export", "saved.onnx", "mine.onnx", "--overwrite")
    onnx.checker.check_model("mine.onnx")
