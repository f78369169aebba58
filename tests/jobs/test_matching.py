"""Files to predict from whose columns are not where, or not what, they were in training."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpuhist_dist as gh
from gpuhist_dist.errors import DataError, GPUHistWarning, ParameterError
from tests.jobs.running import predict, train

pytestmark = pytest.mark.filterwarnings("error::gpuhist_dist.errors.GPUHistWarning")

RNG = np.random.default_rng(3)
ROWS = pd.DataFrame(RNG.normal(size=(60, 3)).round(2) + np.array([0, 50, 900]), columns=list("abc"))
ROWS = ROWS.assign(y=ROWS.sum(axis=1), k=range(5000, 5060))


@pytest.fixture
def bare(write):
    """A file without a header, of the columns with these letters."""

    def bare(letters, end="\n"):
        return write(ROWS[list(letters)].to_csv(header=False, index=False, lineterminator=end))

    return bare


@pytest.fixture
def fit(tmp_path, bare):
    """Trains on a, b and c in such a file, and gives the right predictions."""

    def fit(letters):
        ignore = [letters.index("k")] if "k" in letters else []
        model = train(tmp_path, bare(letters), label=letters.index("y"), ignore=ignore)
        return gh.Booster(model_file=model).inplace_predict(ROWS[list("abc")].to_numpy())

    return fit


@pytest.mark.parametrize("trained", ["yabc", "abcy", "aybc", "yabck", "kabcy", "ykabc"])
def test_the_training_layout_predicts_with_or_without_its_label(tmp_path, fit, bare, trained):
    expected = fit(trained)
    for letters in {trained, trained.replace("y", ""), "abc"}:
        assert_array_equal(predict(tmp_path, bare(letters))["prediction"], expected)


@pytest.mark.parametrize(
    "trained, letters, ids, message, ignore",
    [
        ("abcy", "kabcy", [], "has 5 columns, which cannot be matched .* file had 4", [0, -1]),
        ("abcy", "kabc", [0], "could be columns 0, 1, 2 or 1, 2, 3", [0]),
        ("yabc", "yabc", [1], "could be columns 1, 2, 3 or 0, 2, 3", [0]),
    ],
)
def test_a_layout_in_doubt_is_refused_until_told(
    tmp_path, fit, bare, trained, letters, ids, message, ignore
):
    expected = fit(trained)
    with pytest.raises(DataError, match=f"{message}.*--ignore"):
        predict(tmp_path, bare(letters), id=ids)
    scores = predict(tmp_path, bare(letters), id=ids, ignore=ignore)
    assert_array_equal(scores["prediction"], expected)


@pytest.mark.parametrize(
    "trained, letters, side", [("abcy", "kabc", "right"), ("yabc", "abck", "left")]
)
def test_a_shift_that_keeps_the_width_shows_in_the_values(
    tmp_path, fit, bare, trained, letters, side
):
    fit(trained)
    with pytest.warns(GPUHistWarning, match=f"one column further {side}"):
        predict(tmp_path, bare(letters))


def test_a_header_on_one_side_only(tmp_path, fit, bare, write):
    expected, named = fit("yabck"), write(ROWS[list("yabck")].to_csv(index=False), "named.csv")
    with pytest.raises(DataError, match="seems to have a header, which the training file had not"):
        predict(tmp_path, named)
    assert_array_equal(predict(tmp_path, named, header=True)["prediction"], expected)
    numbered = write(ROWS[list("abck")].set_axis(range(4), axis=1).to_csv(index=False))
    assert_array_equal(predict(tmp_path, numbered)["prediction"], expected)

    train(tmp_path, named, label="y", ignore="k")
    assert_array_equal(predict(tmp_path, bare("abc"))["prediction"], expected)
    with pytest.raises(DataError, match="has 4 columns, which cannot be matched"):
        predict(tmp_path, bare("yabc"))
    with pytest.warns(GPUHistWarning, match="took id 0 for no feature; --ignore 0"):
        assert_array_equal(predict(tmp_path, bare("kabc"), id=0)["prediction"], expected)
    with pytest.raises(ParameterError, match="the model needs column 'a'"):
        predict(tmp_path, named, ignore="A")


def test_a_trailing_separator_never_shifts_the_columns(tmp_path, fit, bare):
    fit("yabc")
    with pytest.warns(GPUHistWarning), pytest.raises(DataError, match="write NA after it"):
        predict(tmp_path, bare("abc", ",\n"))
    expected = fit("abcy")
    booster = gh.Booster(model_file=tmp_path / "model.json")
    gap = booster.inplace_predict(ROWS[list("abc")].assign(c=np.nan).to_numpy())
    for letters, meant in [("abcy", expected), ("abc", expected), ("ab", gap)]:
        with pytest.warns(GPUHistWarning, match="every row ends in a separator"):
            assert_array_equal(predict(tmp_path, bare(letters, ",\n"))["prediction"], meant)


TIMED = "day,at,n,y\n2024-01-01,08:00,1,1\n2024-03-01,17:30,2,5\n2024-06-01,12:00,3,9\n"


@pytest.mark.parametrize(
    "row, message",
    [
        ("45352,17:30,2", "'day' has '45352', which is a number .* spreadsheet's serial number"),
        ("17:30,17:30,2", "'day' has '17:30', which is a date or a time, where a date is needed"),
        ("2024-03-01,0.7292,2", "'at' has '0.7292', which is a number and not a time"),
        ("2024-03-01,17:30,1900-01-02", "'n' has '1900-01-02', .* where a number is needed"),
    ],
)
def test_a_column_cannot_change_its_kind(tmp_path, write, row, message):
    data, later = write(TIMED), write(f"day,at,n,y\n,,,0\n{row},0\n", "later.csv")
    train(tmp_path, data, label="y")
    with pytest.raises(DataError, match=rf"later\.csv, row 2: column {message}"):
        predict(tmp_path, later)
    with pytest.raises(DataError, match=rf"later\.csv, row 2: column {message}"):
        train(tmp_path, data, label="y", valid=later)


def test_dates_in_any_form_predict_alike(tmp_path, write):
    train(tmp_path, write(TIMED), label="y")
    expected = predict(tmp_path, write(TIMED))
    assert expected["prediction"].nunique() > 1
    assert predict(tmp_path, write(TIMED.replace("-", "")), date_format="%Y%m%d").equals(expected)
    frame = pd.read_csv(write(TIMED), parse_dates=["day"])
    frame["at"] = pd.to_timedelta(frame["at"] + ":00")
    assert predict(tmp_path, write(frame.to_parquet(), "rows.parquet")).equals(expected)
    assert len(predict(tmp_path, write("day,at,n\n,,1\n"))) == 1
    with pytest.raises(DataError, match=r"rows\.parquet, row 1: column 'day' has 45292, of type"):
        predict(tmp_path, write(frame.assign(day=45_292).to_parquet(), "rows.parquet"))


def test_libsvm_rows_must_suit_the_model(tmp_path, write):
    sparse = write("1 0:1 2:1\n0 1:1\n", "rows.svm")
    with pytest.raises(ParameterError, match="needs no name"):
        train(tmp_path, sparse, label="y")
    train(tmp_path, sparse)
    with pytest.warns(GPUHistWarning, match="indices up to 3; those above 2"):
        predict(tmp_path, write("1 1:1 3:1\n", "from one.svm"))
    train(tmp_path, write(TIMED), label="y")
    with pytest.raises(DataError, match=r"LIBSVM format, which cannot hold .* column 'day'"):
        predict(tmp_path, sparse)
