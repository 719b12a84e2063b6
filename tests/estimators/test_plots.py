import io
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from streamhik import HIKClassifier, HIKRegressor, StreamhikError, load
from streamhik.estimators import plots
from streamhik.estimators.plots.units import Days, Numbers, log_ticks
from streamhik.models.metrics.ranking import Ranking
from tests.commands import histograms

matplotlib.use("agg")

ROWS = 1000
FORMULA = r"$\x$"  # read as mathematics, it would fail to draw


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(900, size=ROWS), "D"),
            "height": np.where(rng.random(ROWS) < 0.2, np.nan, rng.uniform(150, 190, ROWS)),
            "income": rng.lognormal(10, 1.5, ROWS),
            FORMULA: rng.choice(["a", FORMULA, "c", None], ROWS),
            "seller": 1000 + rng.integers(150, size=ROWS),
            "member": rng.integers(2, size=ROWS),
            "note": [" ".join(rng.choice([*"bcdfghjk", "z"], 4)) for _ in range(ROWS)],
        }
    )
    y = 9 * X[FORMULA].map({"a": -1, FORMULA: 1}).fillna(0) + 3 * X.height.isna() + X.member
    y += 2 * rng.normal(size=150)[X.seller - 1000] + 2 * X.note.str.contains("z")
    return X, HIKRegressor().fit(X, y + (X.day.dt.weekday > 4))


def panel(model, name):
    return model.plot_curves([name]).axes[0]


def ticks(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def bars(axes):
    names = (text.rpartition(" (")[0] for text in ticks(axes.yaxis))
    return dict(zip(names, (bar.get_width() for bar in axes.patches), strict=True))


def effect(shop, column, value):
    """By prediction alone: what giving every row this value adds on average."""
    X, model = shop
    changed = X.copy()
    changed[column] = pd.Series(value, X.index, X[column].dtype)
    return pytest.approx(np.mean(model.predict(changed) - model.predict(X)), abs=1e-3)


def test_a_curve_spans_its_column_and_is_measured_from_the_average_row(shop):
    X, model = shop
    axes = panel(model, "height")
    places, effects = axes.lines[0].get_data()
    assert places[[0, -1]] == pytest.approx([X.height.min(), X.height.max()])
    assert axes.get_xlim()[0] > 145 and axes.get_xscale() == "linear"
    assert effects[places.searchsorted(160) - 1] == effect(shop, "height", 160)
    assert ticks(axes.xaxis)[-1] == f"missing\n({X.height.isna().mean():.0%})"
    assert axes.collections[0].get_offsets()[0, 1] == effect(shop, "height", np.nan)


def test_the_histogram_counts_gaps_apart_from_the_median(shop):
    X, model = shop
    heights = np.array([bar.get_height() for bar in panel(model, "height").patches])
    counts = np.append(np.histogram(X.height.dropna(), 30)[0], X.height.isna().sum())
    assert heights / heights.sum() == pytest.approx(counts / ROWS, abs=0.015)


def test_axes_are_in_the_columns_units(shop):
    figure = shop[1].plot_curves(["day", "day (weekday)", "day (month)", "income"])
    day, weekday, month, income = figure.axes
    assert ticks(day.xaxis) == ["2021", "2022", "2023"]
    assert ticks(weekday.xaxis) == ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
    assert ticks(month.xaxis)[:2] == ["Jan", "Mar"]
    assert income.get_xscale() == "symlog" and "100,000" in ticks(income.xaxis)


def test_the_first_panel_is_a_whole_column_of_sorted_bars_whose_names_stay_text(shop):
    figure = shop[1].plot_curves()
    titles = [axes.get_title() for axes in figure.axes]
    assert titles[0] == FORMULA and len(set(titles)) == 6
    panel(shop[1], FORMULA).figure.savefig(io.BytesIO(), dpi=20)
    drawn = bars(figure.axes[0])
    assert list(drawn) == [FORMULA, "c", "a", "missing"]
    assert drawn["a"] == effect(shop, FORMULA, "a")
    assert drawn["missing"] == effect(shop, FORMULA, None)


def test_codes_yes_or_no_and_words_are_bars(shop):
    _, model = shop
    sellers = bars(panel(model, "seller"))
    best, *_, rest = sellers
    assert sellers[best] == effect(shop, "seller", int(best)) and rest == "all others"
    unlisted = next(code for code in map(str, range(1000, 1150)) if code not in sellers)
    assert unlisted in bars(panel(model, f"seller={unlisted}"))
    assert bars(panel(model, "member"))["1"] == effect(shop, "member", 1)
    assert next(iter(bars(panel(model, "note")))) == "z"
    with pytest.raises(StreamhikError, match="no feature is named 'price'"):
        model.plot_curves(["price"])


def test_a_heat_map_names_its_bins_and_its_colours(shop):
    X = shop[0][["day", FORMULA]]
    y = (X.day.dt.weekday == 0) & (X[FORMULA] == "a")
    model = HIKClassifier(C=1, crosses=f"day (weekday)*{FORMULA}").fit(X, y)
    axes, colours = model.plot_curves(model._model.terms().crosses).axes
    effects = axes.collections[0].get_array()
    row, column = np.unravel_index(effects.argmax(), effects.shape)
    assert (ticks(axes.xaxis)[column], ticks(axes.yaxis)[row]) == ("Mon", "a")
    assert colours.get_ylabel() == "effect on the score"


def test_shared_levels_claim_no_histogram_and_classes_have_a_legend():
    X, y = histograms(classes=3)
    model = HIKClassifier(match_features="no").fit(X, np.array(["_a", FORMULA, "c"])[y])
    [feature] = model.top_features(1)
    figure = model.plot_curves([feature])
    assert not figure.axes[0].patches
    assert f"not 0 in {X[:, feature].nnz / X.shape[0]:.0%}" in figure.axes[0].get_xlabel()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [FORMULA, "_a", "c"]
    figure.savefig(io.BytesIO(), dpi=20)
    assert model.plot_gap().axes[0].lines[0].get_ydata()[-1] == model.gap_


def test_the_reliability_plot_shows_its_counts():
    X, y = histograms(classes=2)
    model = HIKClassifier(loss="logistic", C=0.01).fit(X, y)
    ranking = Ranking.of(model.decision_function(X)[:, None], y[:, None] == 1)
    below = plots.evaluation(model._model, ranking, "reliability").axes[1]
    counts = np.histogram(model.predict_proba(X)[:, 1], 10, (0, 1))[0]
    assert [text.get_text() for text in below.texts] == list(map(str, counts))


def test_ticks_are_few_and_distinct_at_any_scale():
    assert Numbers().names(np.array([1e6 + 0.123, 1e6 + 0.2871])) == [
        "1,000,000.12",
        "1,000,000.29",
    ]
    assert 2 <= len(log_ticks(-1e30, 1e30, 1e-30)) <= 5
    for days in (0.01, 0.5, 20, 400, 3e6):
        names = Days().names(Days().ticks(19_000, 19_000 + days, whole=False))
        assert 2 <= len(set(names)) == len(names) <= 6


def test_a_file_that_stores_no_range_is_drawn():
    model = load(Path(__file__).parents[1] / "fixtures/formats-2/table.model")
    assert all(np.isfinite(axes.get_xlim()).all() for axes in model.plot_curves().axes)
