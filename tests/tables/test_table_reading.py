import csv
import io
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bandit_agents.data import load_classification, read_labelled_table
from bandit_agents.tables import cells
from bandit_agents.tables.reader import Table

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "unit price": np.where(np.arange(40) == 3, np.nan, RNG.normal(1500, 900, 40).round(2)),
        "city": RNG.choice(["Zürich", "New York", "Paris, TX"], 40),
        "plan": np.repeat(["basic", "pro"], 20),
    }
)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def write_file(tmp_path):
    def write(contents):
        path = tmp_path / "table.csv"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return path

    return write


def format_prices(format_price, **options):
    prices = FRAME["unit price"].map(format_price, na_action="ignore")
    return FRAME.assign(**{"unit price": prices}).to_csv(index=False, **options)


def assert_same_table(actual, expected):
    np.testing.assert_array_equal(actual[0], expected[0])
    np.testing.assert_array_equal(actual[1], expected[1])


SPACED = FRAME.to_csv(index=False, sep=" ", na_rep="NA", lineterminator="\n")
R_OPTIONS = {"quoting": csv.QUOTE_NONNUMERIC, "na_rep": "NA"}
EQUIVALENT_FILES = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "spaces": SPACED,
    "aligned spaces with a title": "Customers by plan\n\n"
    + SPACED.replace(" basic", " \t basic ").replace("\n", "\n  "),
    "write.table of R": FRAME.to_csv(sep=" ", index_label=False, **R_OPTIONS).replace('"NA"', "NA"),
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Customers by plan,,\nExported,today\n\n" + CLEAN,
    "title that names the label": "Label,plan\n" + CLEAN,
    "empty rows": CLEAN.replace("pro\n", "pro\n\n  \n,,\n"),
    "header case": CLEAN.replace("unit price,city,plan", "Unit_Price , CITY,Plan"),
    "concatenated files": FRAME[:9].to_csv() + FRAME[9:].to_csv(),
    "missing marker": FRAME.to_csv(index=False, na_rep="n.a."),
    "row numbers": FRAME.to_csv(),
    "column order": FRAME.iloc[:, ::-1].to_csv(index=False),
    "currency": format_prices(lambda price: f"${price:,.2f}" if price > 0 else f"(${-price:,.2f})"),
    "thousands points": format_prices(lambda p: f"{p:,.2f}".translate(str.maketrans(",.", ".,")), sep=";"),
    "quotes after spaces": FRAME.to_csv(index=False, sep=";", quoting=csv.QUOTE_ALL).replace(";", "; "),
    "decomposed accent": CLEAN.replace("ü", unicodedata.normalize("NFD", "ü"), 2),
    "full-width letter": CLEAN.replace("basic", "\uff42asic", 1),
    "NUL padding": CLEAN.replace("York", "York\0", 1),
    "category case": CLEAN.replace("New York", "NEW YORK", 2),
    "units row": CLEAN.replace("plan\n", "plan\nEUR,,\n"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_variant_equals_clean_file(write_file, name):
    actual = load_classification(write_file(EQUIVALENT_FILES[name]), "plan")
    assert_same_table(actual, load_classification(FRAME, "plan"))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN.replace("plan", "tier"), "no column 'plan'.*'tier'"),
        (SPACED.replace("plan", "tier"), "no column 'plan'.*'city', 'tier'"),
        ("The plan file\n" + CLEAN.replace("plan", "tier"), "no column 'plan'.*'tier'"),
        (CLEAN.replace("city", "plan"), "two columns named"),
        (CLEAN + "12,Paris\n", "Expected 3 columns"),
        (CLEAN + "\n  \n#DIV/0!,Paris,pro\n", "row 44, column 'unit price': '#DIV/0!'"),
        (CLEAN + '1,Paris,"pro\n2,Paris,pro\n', "row 42: an unclosed quote"),
        (CLEAN + "10²,Paris,pro\n", "'10²' is not a number"),
        (CLEAN + '1,"Paris,pro\n2,Rome,pro\n3,"Oslo,pro\n4,Rome,pro\n', "row 42: an unclosed quote"),
        (CLEAN + "inf,Paris,pro\n", "not finite"),
        (CLEAN + "5%,Paris,pro\n", "no percent sign"),
        (CLEAN + "$5,Paris,pro\n€5,Paris,pro\n", "another currency"),
        (CLEAN + "5,Paris,PRO\n", "may or may not mean"),
        (CLEAN + "5,Paris,NA\n", "name or a missing value"),
        (CLEAN + "60000,Total,\n", "totals"),
        (CLEAN.replace("basic", "pro"), "at least two classes"),
        (FRAME.assign(plan=np.linspace(0, 1, 20).repeat(2)).to_csv(), "measurement"),
        (FRAME.assign(plan=range(40)).to_csv(), "identifier"),
        (FRAME[["plan"]].to_csv(index_label="row"), "no column to predict"),
        ("a,plan\n", "no rows"),
        ("", "no column 'plan'"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_ambiguous_file_error_names_cause(write_file, contents, message):
    with pytest.raises(ValueError, match=message):
        load_classification(write_file(contents), "plan")


def test_cell_count_limit(write_file, monkeypatch):
    monkeypatch.setattr(cells, "MAX_CELL_COUNT", 119)
    for source in (write_file(CLEAN), FRAME):
        with pytest.raises(ValueError, match="limit of 119 cells"):
            Table(source, ["plan"])


NUMERIC_ROWS = [f"{30 + index},{index * 7 % 5},{1 + index % 2}" for index in range(30)]
TEXT_ROWS = [f"{size},{color},{grade}" for size in "SML" for color in ("red", "blue") for grade in "ab"]


@pytest.mark.parametrize(
    ("rows", "label"),
    [
        (NUMERIC_ROWS, "2"),
        (NUMERIC_ROWS, "3"),
        (NUMERIC_ROWS, "30"),
        (["5.1,3.5,rare", *(f"{4 + index / 10},{index % 5},a" for index in range(30))], "rare"),
        (TEXT_ROWS, "a"),
        (TEXT_ROWS, "blue"),
        (CLEAN.splitlines()[1:], "basic"),
        (CLEAN.splitlines()[1:], "pro"),
        (sorted(CLEAN.splitlines(), key=lambda line: line.rpartition(",")[2]), "plan"),
        (CLEAN.splitlines()[1:], "plan"),
    ],
)
@pytest.mark.parametrize("separator", [",", "\t"])
def test_data_row_is_never_the_header(write_file, rows, label, separator):
    contents = "\n".join(rows).replace(", TX", "").replace(",", separator)
    with pytest.raises(ValueError, match="--no-header"):
        Table(write_file(contents), [label])


@pytest.mark.parametrize(
    ("header", "label"), [("0,1,2", "2"), ("2019,2024,class", "class"), ("age,count,2", "2")]
)
def test_header_may_hold_numbers(write_file, header, label):
    table = Table(write_file("\n".join([header, *NUMERIC_ROWS, "0,1,2"])), [label])
    assert (table.columns, len(table)) == (header.split(","), 31)


def test_label_name_may_be_a_class(write_file):
    table = Table(write_file("size,color,a\n" + "\n".join(TEXT_ROWS)), ["a"])
    assert len(table) == len(TEXT_ROWS)


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": " ", "na_rep": "NA"}])
@pytest.mark.parametrize("title", ["", "Customers\n\n"])
def test_no_header_names_columns_by_index(write_file, options, title):
    path = write_file(title + FRAME.to_csv(index=False, header=False, **options))
    expected = load_classification(FRAME.set_axis(range(3), axis=1), 2)
    assert_same_table(load_classification(path, 2, no_header=True), expected)


def test_no_header_rejects_ambiguous_separator(write_file):
    with pytest.raises(ValueError, match="separator could be"):
        Table(write_file("a;b,c\nd;e,f\n"), ["0"], no_header=True)


@pytest.mark.parametrize("separator", [",", ";", " "])
def test_unquoted_na_among_quoted_labels_is_missing(write_file, separator):
    frame = FRAME.assign(plan=FRAME["plan"].mask(FRAME.index == 7))
    contents = frame.to_csv(sep=separator, **R_OPTIONS).replace('"NA"', "NA")
    table = read_labelled_table(write_file(contents), "plan")
    assert (len(table.labels), table.classes) == (39, ["basic", "pro"])


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ("x,y\n1.234,1\n987,2\n", [1.234, 987]),
        ("x;y\n1.234;1,5\n987;2\n", [1234, 987]),
        ("x;y\n1,234;1,5\n987;2\n", [1.234, 987]),
        ('x,y\n"1,234",1.5\n987,2\n', [1234, 987]),
        ("x\ty\n1.234\t12,05\n987\t2\n", [1234, 987]),
        ("x\ty\n1.234\t1,2\n987\t1,2,3\n", [1.234, 987]),
        ("x\ty\tz\n1.234\t1,2\t0.5\n", [1.234]),
        ("x\ty\n1.234\t1,2\n0.5\t3,4\n", [1.234, 0.5]),
        ("x;y\n0,125;1\n12 %;2\n", [0.125, 0.12]),
        ("x,y\nTRUE,1\nfalse,2\n1,3\n", [1, 0, 1]),
        ("x,y\n\uff11\uff12,1\n\u22123,2\n", [12, -3]),
    ],
)
def test_number_spellings(write_file, contents, expected):
    np.testing.assert_allclose(Table(write_file(contents), ["x"]).parse_numbers("x"), expected)


@pytest.mark.parametrize(
    ("contents", "with_point"),
    [
        ("x;y\n1.234;1\n987;2\n", 1.234),
        ('x,y\n"1,234",1\n987,2\n', 1234),
        ('x,y\n1.234,"1,2"\n', 1.234),
        ("x\ty\n1.234\t1,2\n", 1.234),
        ("x|y\n1.234|10,12\n", 1.234),
        ("x y\n1.234 1,2\n", 1.234),
        ("x\ty\n1,234\t1,2\n", 1234),
        ("x;y\n1,234;1.5\n", 1234),
    ],
)
def test_ambiguous_decimal_mark_needs_option(write_file, contents, with_point):
    with pytest.raises(ValueError, match=r"row 2.*--decimal"):
        Table(write_file(contents), ["x"]).parse_numbers("x")
    values = [Table(write_file(contents), ["x"], decimal=mark).parse_numbers("x")[0] for mark in ".,"]
    assert values == [with_point, 1234 if with_point == 1.234 else 1.234]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.floats(-1e7, 1e7), min_size=1, max_size=8),
    st.sampled_from(",;\t "),
    st.booleans(),
    st.booleans(),
)
def test_numbers_round_trip_in_any_convention(tmp_path_factory, numbers, separator, has_commas, is_grouped):
    marks = str.maketrans(",.", ".,") if has_commas else {}
    rows = [[format(number, ",.2f" if is_grouped else ".2f").translate(marks), "a"] for number in numbers]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["x", "y"], *rows])
    path = tmp_path_factory.mktemp("numbers") / "table.csv"
    path.write_bytes(text.getvalue().encode())
    np.testing.assert_allclose(
        Table(path, ["x"]).parse_numbers("x"), [round(number, 2) for number in numbers]
    )


def test_text_is_preserved(write_file):
    notes = ["Dear Sir,\nno", "one\ntwo", 'pizza 12"', "Pro™", "None"]
    table = Table(write_file(pd.DataFrame({"note": notes, "x": range(5)}).to_csv(index=False)), ["x"])
    assert table.parse_values("note").tolist() == notes


def test_na_among_codes_is_a_category(write_file):
    table = Table(write_file("region,size\nEU,small\nNA,NA\n,large\n"), ["region"])
    assert table.parse_values("region").isna().tolist() == [False, False, True]
    assert table.parse_values("size").isna().tolist() == [False, True, False]


def test_directory_or_pipe_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="not a regular file"):
        Table(tmp_path, ["x"])


def test_names_sort_numerically_and_long_identifiers_stay_distinct(write_file):
    long_id = 2**60
    table = Table(write_file(f"x,y\n10,None\n2.0,b\n2,\n{long_id},b\n{long_id + 1},null\n"), ["x"])
    codes, names = table.parse_names("x")
    assert (codes.tolist(), names) == ([1, 0, 0, 2, 3], ["2", "10", str(long_id), str(long_id + 1)])
    codes, names = table.parse_names("y")
    assert (codes.tolist(), names) == ([1, 0, -1, 0, -1], ["b", "None"])


def test_line_longer_than_csv_field_limit(write_file):
    frame = pd.DataFrame(np.full((3, 8000), 0.12345678901234568)).add_prefix("x")
    assert (
        Table(write_file(frame.to_csv(sep=";")), ["x7999"]).parse_numbers("x7999").tolist()
        == [frame.x0[0]] * 3
    )
