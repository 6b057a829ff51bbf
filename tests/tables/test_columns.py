import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nbkernels as nbk
from nbkernels.tables.columns import describe_columns, read_table
from nbkernels.tables.encoding import encode_rows, fit_encoding
from tests.tables.frames import noisy, raw_table, rmse

FRAME, TRUTH = raw_table(300)
NEW, NEW_TRUTH = raw_table(200, seed=1)
Y = noisy(TRUTH)


@pytest.fixture(scope="module")
def model():
    return nbk.fit(FRAME, Y)


def test_every_kind_of_column_is_used(model):
    kinds = ["number", "category", "number", "time", "number", "number", "unused", "number"]
    assert [column.kind for column in model.columns] == kinds
    assert rmse(model, NEW, NEW_TRUTH) < 0.2


def as_polars(frame):
    return pl.DataFrame({name: frame[name].tolist() for name in frame}).fill_nan(None)


@pytest.mark.parametrize(
    "convert",
    [
        as_polars,
        lambda frame: frame.astype({"tree": "category", "age": "Float64", "is_new": "boolean"}),
        lambda frame: frame.assign(when=frame.when.astype(str), income=frame.income.map(repr)),
        lambda frame: frame.assign(when=frame.when.dt.tz_localize("UTC")),
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy().tolist(),
    ],
)
def test_the_form_of_a_table_changes_nothing(model, convert):
    expected = model.predict(NEW)
    assert model.predict(convert(NEW)) == pytest.approx(expected, abs=1e-9)
    assert nbk.fit(convert(FRAME), Y).predict(convert(NEW)) == pytest.approx(expected, abs=1e-6)


def test_columns_go_by_name_and_single_rows_work(model):
    expected = model.predict(NEW)
    assert np.array_equal(model.predict(NEW.iloc[:, ::-1].assign(extra="x")), expected)
    assert np.array_equal(model.predict(model.as_numbers(NEW)), expected)
    gap = NEW.age.isna().argmax()
    for row in NEW.iloc[gap][::-1], NEW.iloc[gap].tolist(), model.as_numbers(NEW)[gap]:
        assert model.predict_one(row) == pytest.approx(expected[gap])
    assert model.model.predict(model.as_features(NEW)) == pytest.approx(expected)
    assert model.predict(NEW[:0]).shape == (0,)
    with pytest.raises(ValueError, match="lacks the column 'tree'"):
        model.predict(NEW.drop(columns="tree"))


def test_an_unseen_level_and_a_new_gap_give_a_middling_prediction(model):
    ash, oak, fir = (model.predict(NEW.assign(tree=name)).mean() for name in ("ash", "oak", "fir"))
    assert ash + 0.5 < fir < oak - 0.5
    assert model.predict(NEW.assign(tree=None)).mean() == fir
    at_median = model.predict(NEW.assign(income=FRAME.income.median()))
    assert model.predict(NEW.assign(income=np.nan)) == pytest.approx(at_median, abs=0.05)


def test_numbers_among_text_levels_are_not_taken_for_codes():
    frame = pd.DataFrame({"rooms": ["1", "2", "many"] * 20})
    model = nbk.fit(frame, np.tile([0.5, 5.5, 9.5], 20))
    assert model.predict(pd.DataFrame({"rooms": [1, 2]})) == pytest.approx([0.5, 5.5], abs=0.05)


def test_an_ordered_category_is_a_number():
    order = ["tiny", "small", "medium", "large", "huge"]
    sizes = pd.DataFrame({"size": pd.Categorical(order * 20, order, ordered=True)})
    y = noisy(np.tile(np.arange(5.0), 20))
    is_seen = sizes["size"] != "large"
    assert nbk.fit(sizes[is_seen], y[is_seen]).predict(sizes[3:4]) == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([[1, 2]] * 300, "lists"),
        ([1j] * 300, "complex"),
        ([object() for _ in range(300)], "object"),
        (np.r_[np.inf, np.arange(299)], "infinity in row 0"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(values, cause):
    with pytest.raises(ValueError, match=f"{cause}.*'odd'"):
        nbk.fit(FRAME.assign(odd=values), Y)


def test_text_in_a_column_of_numbers_is_named_at_prediction(model):
    with pytest.raises(ValueError, match=r"column 'age'.*unknown"):
        model.predict(NEW.assign(age="unknown"))


def test_dates_durations_and_times_of_day_are_seconds():
    frame = pd.DataFrame(
        {
            "date": [datetime.date(1970, 1, 2), None],
            "duration": pd.to_timedelta(["90s", None]),
            "clock": [datetime.time(1, 0), None],
        }
    )
    table = read_table(describe_columns(frame), frame)
    np.testing.assert_array_equal(table, [[86_400, 90, 3600], [np.nan] * 3])


def test_sparse_and_dense_rows_give_one_model(rng):
    X = rng.random((200, 5)) * (rng.random((200, 5)) < 0.4)
    y = noisy(X[:, 0] - X[:, 1])
    sparse = scipy.sparse.csr_array(X)
    assert nbk.fit(sparse, y).predict(sparse) == pytest.approx(nbk.fit(X, y).predict(X))


def test_many_rare_levels_do_not_leak_y(rng):
    frame = pd.DataFrame({"x": rng.random(2000), "shop": rng.integers(0, 300, 2000).astype(str)})
    frame["shop"] = "shop " + frame.shop
    truth = np.sin(6 * frame.x.to_numpy())
    model = nbk.fit(frame[:1000], noisy(truth, deviation=1.0)[:1000])
    assert rmse(model, frame[1000:], truth[1000:]) < 0.2
    assert model.error == pytest.approx(1.0, abs=0.07)


@given(st.lists(st.floats(-1e150, 1e150) | st.none(), min_size=1, max_size=40))
def test_the_features_of_any_numbers_are_finite_and_keep_their_order(values):
    table = np.array(values, float)[:, np.newaxis]
    encoding = fit_encoding(describe_columns(table), table, np.zeros((1, len(table))))
    features = encode_rows(encoding, np.sort(table, axis=0))
    assert np.isfinite(features).all()
    assert (np.diff(features[: np.isfinite(table).sum()], axis=0) >= -1e-12).all()


@pytest.mark.parametrize("drop_first", [False, True])
def test_one_hot_columns_act_as_their_category(model, drop_first):
    trees = sorted(set(FRAME.tree))

    def one_hot(frame):
        frame = frame.assign(tree=pd.Categorical(frame.tree, trees))
        return pd.get_dummies(frame, columns=["tree"], drop_first=drop_first)

    encoded = nbk.fit(one_hot(FRAME), Y)
    assert len(encoded.encoding.sources) == len(model.encoding.sources)
    assert encoded.predict(one_hot(NEW)) == pytest.approx(model.predict(NEW), abs=0.02)
    shares = [share for name, share in encoded.relevance.items() if name.startswith("tree_")]
    assert sum(shares) == pytest.approx(model.relevance["tree"], abs=0.01)
    _, means = encoded.effect("tree_oak")
    assert means[1] == pytest.approx(model.effect("tree")[1][trees.index("oak")], abs=0.02)


def test_a_level_means_the_same_in_any_batch_and_type():
    y = np.tile([0.5, 5.5, 9.5], 20)
    model = nbk.fit([[level] for level in [1, 2, "many"] * 20], y)
    assert model.predict([[1], [2]]) == pytest.approx([0.5, 5.5], abs=0.05)
    model = nbk.fit(pd.DataFrame({"code": ["01", "02", "07"] * 20}), y)
    assert model.predict(pd.DataFrame({"code": [7, 1]})) == pytest.approx([9.5, 0.5], abs=0.05)


def test_a_column_that_was_empty_may_hold_anything():
    model = nbk.fit(FRAME.assign(note=np.nan), Y)
    assert rmse(model, NEW.assign(note="hello"), NEW_TRUTH) < 0.2


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([*map(str, range(30)), " ? "], [*range(30), np.nan]),
        (["1970-01-02", "1970-01-01", ""], [86_400, 0, np.nan]),
        ([f"{hour}:15" for hour in range(24)], 3600 * np.arange(24) + 900),
    ],
)
def test_numbers_and_times_as_text_may_have_markers_for_gaps(texts, expected):
    frame = pd.DataFrame({"text": texts})
    np.testing.assert_array_equal(read_table(describe_columns(frame), frame)[:, 0], expected)


@pytest.mark.parametrize(
    "texts",
    [
        [f"$1,{k:03}.00" for k in range(30)],
        [f"03/{k:02}/2020" for k in range(1, 31)],
        [*map(str, range(30)), "<5"],
    ],
)
def test_ambiguous_text_is_refused_by_name(texts):
    with pytest.raises(ValueError, match="column 'odd' seems to hold"):
        describe_columns(pd.DataFrame({"odd": texts}))


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas])
def test_times_count_on_the_clocks_of_their_zone(convert):
    naive = pd.Series(pd.to_datetime(["2020-01-01 09:00", "2020-07-01 09:00"]))
    local = naive.dt.tz_localize("America/New_York")
    columns = describe_columns(convert(local.to_frame("when")))
    for times in naive, local, local.dt.tz_convert("Asia/Tokyo"):
        assert (read_table(columns, convert(times.to_frame("when"))) % 86_400 == 9 * 3600).all()
