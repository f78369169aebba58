import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhist_dist.data.files import source
from gpuhist_dist.errors import DataError, GPUHistWarning
from gpuhist_dist.model.schema import Schema
from tests.jobs.reading import Read, read

pytestmark = pytest.mark.filterwarnings("error::gpuhist_dist.errors.GPUHistWarning")

CLEAN = """\
size,city,member,since,price
1,Oslo,true,1970-01-02,10.5
2,São Paulo,false,1970-01-03,20
,Oslo,true,,30
4.5,,false,1970-01-01,40
"""
EXPECTED = Read(
    Schema(
        4,
        ("size", "city", "member", "since"),
        ("float", "c", "float", "float"),
        {1: ("Oslo", "São Paulo")},
        times={3: "date"},
    ),
    [[1, 0, 1, 86400], [2, 1, 0, 172800], [None, 0, 1, None], [4.5, None, 0, 0]],
    [10.5, 20, 30, 40],
)
QUOTED = re.sub(r"([^,\n]+)", r'"\1"', CLEAN)
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", ", "),
    "quotes": QUOTED,
    "spaces before quotes": QUOTED.replace(",", ", "),
    "empty rows": CLEAN.replace("20\n", "20\n\n,,,,\n  \n") + "\n\n",
    "title": "Prices, by city\n\n" + CLEAN,
    "title from a spreadsheet": "Report,,,,\nTarget,price,,,\n,,,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "label in capitals": CLEAN.replace("price", " PRICE"),
    "truth in capitals": CLEAN.replace("true", "TRUE"),
    "decomposed accents": CLEAN.replace("ã", "a\u0303").replace(" ", "\xa0"),
    "times": CLEAN.replace("01-02", "01-02T01:00:00+01:00").replace("01-03", "01-03 00:00"),
    "dash for a number": CLEAN.replace("\n,", "\n-,"),
    **{
        f"missing as {word}": CLEAN.replace("\n,", f"\n{word},").replace(",,", f",{word},")
        for word in ("NA", "n/a", "NaN", "null", "None", "?", "#N/A")
    },
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(write, pieces, form):
    assert read(write(SAVED_AS[form]), label="price") == EXPECTED


@pytest.mark.parametrize(
    "content, options",
    [
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal_comma": True}),
        (re.sub(r"1970-01-(..)", r"\1/01/1970", CLEAN), {"date_format": "%d/%m/%Y"}),
        (CLEAN.replace("\n,", "\n?!,"), {"missing": "?!"}),
    ],
)
def test_an_ambiguous_file_is_refused_until_an_option_explains_it(write, pieces, content, options):
    (option,) = options
    with pytest.raises(DataError, match=f"data.csv.*--{option.replace('_', '-')}"):
        read(write(content), label="price")
    assert read(write(content), label="price", **options) == EXPECTED


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("4.5", "many", r"row 4: column 'size' has 'many', which is not a number"),
        ("4.5", '"4,500"', r"row 4: column 'size' has '4,500', which is not a plain number"),
        ("4.5", "$4.5", r"row 4: column 'size' has '\$4.5'"),
        ("4.5", "1e39", r"row 4: column 'size' has '1e39', which is infinite or too large"),
        ("1970-01-03", "soon", r"row 2: column 'since' has 'soon', which is not a date"),
        ("1970-01-03", "1970-02-30", r"row 2: column 'since' has '1970-02-30', which is not a"),
        (",30", ",", r"row 3: the label, column 'price', is missing"),
        (",30", ",30,extra", r"line 4: there are 6 cells where the first row has 5"),
        (",20", ',"20', r"a quote that is not closed"),
        (
            "4.5,",
            "\uff14\uff15,",
            r"row 4: column 'size' has '\uff14\uff15', which is not a plain number",
        ),
        ("city", "size", r"2 columns named 'size'"),
        ("price", "prize", r"no column 'price' for the label; did you mean 'prize'"),
        (CLEAN.partition("\n")[2], "", r"has no rows"),
        (CLEAN, "", r"is empty"),
    ],
)
def test_a_fault_is_named_by_file_row_column_and_value(write, pieces, old, new, message):
    with pytest.raises(DataError, match=f"data.csv.*{message}"):
        read(write(CLEAN.replace(old, new)), label="price")


@pytest.mark.parametrize(
    "cells, options, message",
    [
        ('"1,5" 1.234 1.5', {"decimal_comma": True}, "row 3: .* '1.5', which has a decimal point"),
        ('"1,5" 0.125', {"decimal_comma": True}, "row 2: .* '0.125', which has a decimal point"),
        ("1/2/2024 1/2/24", {"date_format": "%d/%m/%Y"}, "row 2: .* '1/2/24', which is not a date"),
        ("20240131 2024111", {"date_format": "%Y%m%d"}, "row 2: .* '2024111', which is a number"),
        ("10:30 11:45 noon", {}, "row 3: .* 'noon', which is not a time"),
    ],
)
def test_a_cell_in_another_form_than_its_column_is_refused(write, cells, options, message):
    with pytest.raises(DataError, match=message):
        read(
            write("x,y\n" + "".join(f"{cell},1\n" for cell in cells.split())), label="y", **options
        )


def test_numbers_never_become_categories_in_silence(write):
    mostly_unknown = "x,y\n" + "unknown,1\n" * 8 + "1,0\n2,0\n3,0\n"
    with pytest.raises(DataError, match="'unknown', which is not a number"):
        read(write(mostly_unknown), label="y")
    names = read(write(mostly_unknown), label="y", categorical="x").schema.categories
    assert names == {0: ("1", "2", "3", "unknown")}
    with pytest.warns(GPUHistWarning, match="column 'x' has numbers with units, such as '12 kg'"):
        read(write("x,y\n12 kg,1\n7 kg,0\n"), label="y")


def test_the_type_of_a_long_column_is_decided_by_its_last_cell_too(write):
    def ending_in(cell):
        return write("x,y\n" + "".join(f"{row},0.5\n" for row in range(1000)) + f"{cell},1\n")

    for cell, value in [("0.25", 0.25), ("+1e2", 100), ("NA", None), ("-", None)]:
        assert read(ending_in(cell), label="y").rows[-2:] == [[999], [value]]
    for cell in ("word", "0x10"):
        with pytest.raises(DataError, match=f"row 1,001: column 'x' has '{cell}'"):
            read(ending_in(cell), label="y")
    assert read(ending_in("007"), label="y", categorical="x").schema.categories[0][1] == "007"


def test_categorical_numbers_keep_their_zeros_and_a_marked_number_is_missing(write):
    path = write("zip,code,age,at,y\n02134,7.0,-999.0,1:30,1\n2134,10,5,00:00:01.5,0\n")
    found = read(path, label="y", categorical=["zip", "CODE"], missing=-999)
    assert found.schema.categories == {0: ("02134", "2134"), 1: (7, 10)}
    assert found.rows == [[0, 0, None, 5400], [1, 1, 5, 1.5]]


def test_a_column_without_a_name_is_left_out(write):
    lines = [f"{row or ''},{line}" for row, line in enumerate(CLEAN.splitlines())]
    with pytest.warns(GPUHistWarning, match="has no name, in cell 1 of the header"):
        assert read(write("\n".join(lines)), label="price") == EXPECTED


HEADERLESS = "1\t0.5\t7.5\ta\n0\t1.5\t8.5\tb\n1\t2.5\t9.5\ta\n0\t3.5\t9.5\ta\n"


def test_a_file_without_a_header_has_numbered_columns(write):
    found = read(write(HEADERLESS), label=0)
    assert (found.schema.names, found.label) == (("1", "2", "3"), [1, 0, 1, 0])
    assert read(write("0\t1\t2\t3\n" + HEADERLESS), label=0) == found
    assert read(write(HEADERLESS.replace(".", ",")), label=-4, decimal_comma=True) == found
    with pytest.warns(GPUHistWarning, match="for a title"):
        assert read(write("My data\n" + HEADERLESS), label=0) == found
    with pytest.raises(DataError, match="row 1: column '1' has 'oops'"):
        read(write(HEADERLESS.replace("0.5", "oops")), label=0)
    with pytest.raises(DataError, match="seems to have no header"):
        read(write(HEADERLESS), label="y")
    assert read(write("a,b\nc,d\n"), label=0, header=False).label == [0, 1]


@pytest.mark.parametrize(
    "text, value",
    [("1,oops,a,x\n0,1.5,b,y\n1,2.5,b,y\n", "1"), ("p,x,s\ne,x,y\ne,b,y\np,b,s\n", "x")],
)
def test_a_first_row_that_may_be_data_is_not_taken_for_a_header(write, text, value):
    with pytest.raises(DataError, match=f"which has '{value}', is a header; .* --no-header"):
        read(write(text), label=0)
    assert len(read(write(text), label=0, header=True).rows) == text.count("\n") - 1


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_are_counted_as_an_editor_shows_them(write, pieces, end):
    text = "A title\n\n" + CLEAN.replace(",30", ",30,extra")
    with pytest.raises(DataError, match="line 6: there are 6 cells"):
        read(write(text.replace("\n", end)), label="price")


@pytest.mark.parametrize("ending", ["\t", "\t\t \r"])
@pytest.mark.parametrize("label", [0, -1])
def test_separators_that_end_every_row_make_no_column(write, pieces, ending, label):
    clean = read(write(HEADERLESS), label=label)
    with pytest.warns(GPUHistWarning, match="its last column is taken to be column 3"):
        assert read(write(HEADERLESS.replace("\n", ending + "\n")), label=label) == clean


def test_a_last_column_with_a_single_value_is_kept(write, tmp_path):
    blank, last = HEADERLESS.replace("\n", "\t\n") * 200, "1\t2\t3\ta\t77\n"
    found = read(write(blank + last), label=0)
    assert [row[-1] for row in found.rows[-2:]] == [None, 77]
    write(blank, "parts/1.csv"), write(last, "parts/2.csv")
    assert read(tmp_path / "parts", label=0, header=False) == found


def test_files_without_a_header_must_be_equally_wide(write, tmp_path):
    narrow = write(HEADERLESS, "parts/1.csv")
    wide = write(re.sub(r"(?m)^(?=.)", "1\t", HEADERLESS), "parts/2.csv")
    for data, valid in [(tmp_path / "parts", None), (narrow, str(wide))]:
        with pytest.raises(DataError, match=r"1\.csv has 4 columns but .*2\.csv has 5"):
            read(data, label=0, valid=valid)


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["a", "b,c", 'say "x"', "two\nlines", None]), min_size=2, max_size=9),
    st.integers(1, 60),
    st.permutations(["text", "x", "y"]),
)
def test_cuts_anywhere_in_a_file_change_nothing(tmp_path_factory, texts, piece_bytes, order):
    path = tmp_path_factory.mktemp("cut") / "data.csv"
    frame = pd.DataFrame({"text": texts, "x": range(len(texts)), "y": 0.5})
    frame[order].to_csv(path, index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "PIECE_BYTES", piece_bytes)
        found = read(path, label="y", delimiter=",")
    feature = found.schema.names.index("text")
    names = found.schema.categories.get(feature)
    codes = [row[feature] for row in found.rows]
    assert [None if code is None else names[int(code)] for code in codes] == texts


@pytest.mark.parametrize("open_at", [(3, 4), (3, 20)])
def test_two_quotes_that_are_left_open_do_not_swallow_the_rows_between(write, pieces, open_at):
    notes = ['"big' if row in open_at else "small" for row in range(30)]
    text = "y,note\n" + "\n".join(f"{row}.5,{note}" for row, note in enumerate(notes))
    with pytest.raises(DataError, match=r"data.csv has a quote that is not closed, before 'big"):
        read(write(text), label="y", delimiter=",")


def test_an_inch_mark_beside_a_cell_of_two_lines_is_no_open_quote(write, pieces):
    found = read(write('y,note\n1.5,5" nail\n2.5,"two,\nlines"\n3.5,none yet\n'), label="y")
    assert found.label == [1.5, 2.5, 3.5]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('"a;b\nc;d"\t1\n', ["a;b\nc;d"]),
        ('"a;b",1\n"c;d",0\n', ["a;b", "c;d"]),
    ],
)
def test_a_separator_inside_quotes_is_not_the_delimiter(write, text, names):
    assert list(read(write(text), label=1, header=False).schema.categories[0]) == names


def test_a_file_that_two_delimiters_fit_names_the_option(write):
    path = write("a;b,y\n" + "".join(f"x;{row % 2},{row}.5\n" for row in range(9)))
    with pytest.raises(DataError, match=r"no column 'y' for the label, but has 'b,y'.*delimiter"):
        read(path, label="y")
    assert read(path, label="y", delimiter=",").schema.names == ("a;b",)


def test_a_file_that_is_cut_short_inside_a_quoted_cell_is_refused(write, pieces):
    text = "y,note\n" + "".join(f'{row}.5,"small"\n' for row in range(30))
    with pytest.raises(DataError, match=r"data.csv has a quote that is not closed, before 'sm'"):
        read(write(text[:-5]), label="y")


def test_the_labels_name_inside_a_quoted_cell_does_not_make_its_row_the_header(write):
    text = 'note,price\nfine,1.5\n"size, price, place, view, light",2.5\nfine,3.5\n'
    assert read(write(text), label="price").label == [1.5, 2.5, 3.5]
