"""Dates are read as Python's own calendar writes them."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from streamhik import StreamhikError
from tests.data.helpers import read

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAYS = np.random.default_rng(0).integers(0, 30_000, 300).tolist()


def days_in(texts, form=None):
    rows, _ = read(pd.DataFrame({"t": texts}), date_format=form)
    return [row.get(0, 0) for row in rows]


@pytest.mark.parametrize(
    "form", ["%Y%m%d", "%d%b%Y", "%y|%m|%d", "%Y-%j", "%G-W%V-%u", "%Y w%U %w", "%Y w%W %a"]
)
def test_the_users_format(form):
    assert days_in([(EPOCH + timedelta(day)).strftime(form) for day in DAYS], form) == DAYS


@pytest.mark.parametrize("zone", ["America/St_Johns", "Europe/London"])
@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S.%f%z", "%d %b %Y %I:%M %p {}"])
def test_local_times_are_moved_to_utc(zone, form):
    days = [day + 0.75 for day in DAYS if day < 24_000]
    moments = [(EPOCH + timedelta(day)).astimezone(ZoneInfo(zone)) for day in days]
    assert days_in([moment.strftime(form.format(zone)) for moment in moments]) == days


@pytest.mark.parametrize(
    "text",
    [
        "202311",
        "20230229",
        "20231301",
        "20230131 25:00",
        "20230131 13:00 PM",
        "20230131 10:00 Europe/Atlantis",
    ],
)
def test_what_no_calendar_or_clock_shows_is_refused(text):
    with pytest.raises(StreamhikError, match=r"row 2: .* is no date"):
        days_in(["20230131", "20230201", text], "%Y%m%d")
