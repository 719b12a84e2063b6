"""Columns that would mislead a model: ids, and cells with two meanings."""

import warnings

import numpy as np
import pandas as pd
import pytest

from streamhik import StreamhikError
from streamhik.data.sources import as_source
from tests.data.helpers import read, saved

RISING = np.random.default_rng(0).integers(1, 9, 60).cumsum() + 1000
SORTED = np.repeat([0, 1], 30)


def kinds_of(data, y=None, **options):
    return as_source(data, y, **options).schema.columns.kinds


def test_a_time_that_counts_the_rows_stays_a_feature():
    frame = pd.DataFrame({"t": range(60), "x": 1, "y": SORTED})
    assert kinds_of(frame, label="y", time="t")["t"] == "number"


@pytest.mark.parametrize("name", ["id", "customer_id", "OrderID", "Invoice No"])
def test_an_id_in_order_is_left_out(tmp_path, name):
    for ids in (RISING, RISING[::-1], RISING + 2**60):
        frame = pd.DataFrame({name: ids, "x": 1})
        assert kinds_of(frame, SORTED)[name] == "row number"
    frame.assign(label=SORTED).to_csv(path := tmp_path / "a.csv", index=False)
    assert kinds_of(path)[name] == "row number"
    assert kinds_of(path, numeric=name)[name] == "number"
    assert kinds_of(frame.assign(**{name: np.roll(RISING, 9)}), SORTED)[name] == "number"


def test_another_name_gets_a_warning_if_the_rows_are_sorted_by_label():
    frame = pd.DataFrame({"paid": RISING, "x": 1})
    for data, options in ((frame, {"y": SORTED}), (frame.assign(y=SORTED), {"label": "y"})):
        with pytest.warns(UserWarning, match="sorted by label, and 'paid' follows"):
            assert kinds_of(data, **options)["paid"] == "number"
    with warnings.catch_warnings(action="error"):
        kinds_of(frame, np.random.default_rng(0).permutation(SORTED))
        kinds_of(frame, SORTED, numeric="paid")


@pytest.mark.parametrize("sep", ";\t")
@pytest.mark.parametrize("other", ["1", "red"])
def test_a_point_that_may_part_thousands_is_refused(tmp_path, sep, other):
    text = f"a;b;label\n950;{other};0\n1.200;{other};1\n".replace(";", sep)
    path = saved(tmp_path / "a.csv", text.encode())
    with pytest.raises(StreamhikError, match=r"line 3: '1\.200' .* may be 1200 or 1\.2.*decimal"):
        read(path)
    assert read(path, decimal=".")[0][1][0] == pytest.approx(1.2)
    assert read(path, ignore="a")[0] == [{0: 1}] * 2
    shown = saved(tmp_path / "b.csv", text.replace("950", "0.95").encode())
    assert read(shown)[0][1][0] == pytest.approx(1.2)


def test_so_is_one_below_the_first_rows_or_in_a_target(tmp_path):
    path = saved(tmp_path / "a.csv", b"a;label\n" + b"950;0\n" * 21_000 + b"1.200;1\n")
    with pytest.raises(StreamhikError, match=r"line 21002: '1\.200'"):
        read(path)
    with pytest.raises(StreamhikError, match=r"line 3: '1\.200'"):
        read(saved(path, b"a;label\n1;950\n2;1.200\n"))


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("2023-06-01 10:00:00 BST", None),
        ("2023-06-01T10:00:00.5 ist", None),
        ("01 Jun 2023 10:00 AM CST", None),
        ("01/06/2023 10:00 BST", "%d/%m/%Y %H:%M %Z"),
    ],
)
def test_a_zones_abbreviation_is_refused(text, form):
    with pytest.raises(StreamhikError, match=r"row 0: .* has the zone '(BST|ist|CST)'"):
        read(pd.DataFrame({"t": [text]}), date_format=form)


def test_zones_with_one_meaning_are_read():
    ends = ["09:00:00Z", "09:00:00 UTC", "09:00:00 GMT", "10:00:00+01:00", "10:00:00 Europe/Paris"]
    rows, _ = read(pd.DataFrame({"t": [f"1970-01-01 {end}" for end in ends]}))
    assert rows == [{0: 0.375}] * 5
    assert (
        read(pd.DataFrame({"t": ["1.1.1970 9:00 Uhr"]}), date_format="%d.%m.%Y %H:%M Uhr")[0]
        == rows[:1]
    )


@pytest.mark.parametrize("text", ["2023-02-30", "31/04/2023", "2023/02/30 10:00:00+01"])
def test_a_day_that_no_month_has_is_refused(text):
    with pytest.raises(StreamhikError, match=r"row 1: .* is no date"):
        read(pd.DataFrame({"t": ["13/01/2023", text]}))


@pytest.mark.parametrize("first", ["1970/01/08 01:00:00+01", "1970-01-08 01:00:00 Europe/Paris"])
def test_a_zone_holds_for_its_own_row_alone(first):
    rows, _ = read(pd.DataFrame({"t": [first, "1970/01/15", "1970-01-22 00:00:00"]}))
    assert rows == [{0: 7}, {0: 14}, {0: 21}]


def test_the_users_format_may_end_in_an_offset():
    frame = pd.DataFrame({"t": ["19700108 0100+0100"]})
    assert read(frame, date_format="%Y%m%d %H%M%z")[0] == [{0: 7}]
