import datetime
import decimal
import gzip
import json
import uuid
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bandit_agents.data import read_labelled_table
from bandit_agents.tables.reader import Table

ROW_COUNT = 24
FRAME = pd.DataFrame(
    {
        "size": np.where(np.arange(ROW_COUNT) == 5, np.nan, np.arange(ROW_COUNT) % 7 + 1.125),
        "count": np.arange(ROW_COUNT) % 5,
        "region": ["Nord", "Côte", None] * 8,
        "is_new": [True, False, False, True] * 6,
        "label": [1, 2] * 12,
    }
)
ROWS = [list(FRAME), *FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist()]
JSON_LINES = FRAME.to_json(orient="records", lines=True)


def write_workbook(path, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    for title, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def write_archive(path, contents_by_name):
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in contents_by_name.items():
            archive.writestr(name, contents)
    return path


TITLED_ROWS = [["Label", "label"], [], *ROWS[:9], [], *ROWS[9:]]
TITLED_CSV = "Title\n\n" + FRAME.to_csv(index=False) + ",,,,\n"
WRITERS = {
    **{
        f"table.csv.{suffix}": lambda path: FRAME.to_csv(path, index=False)
        for suffix in ("gz", "bz2", "xz", "zip")
    },
    "table.CSV.GZ": lambda path: path.write_bytes(gzip.compress(TITLED_CSV.encode())),
    "macos.zip": lambda path: write_archive(path, {"data/t.csv": TITLED_CSV, "__MACOSX/data/._t.csv": "\0"}),
    "lines.zip": lambda path: write_archive(path, {"t.jsonl": JSON_LINES}),
    "table.parquet": FRAME.to_parquet,
    "empty_row.parquet": lambda path: FRAME.reindex(range(ROW_COUNT + 1)).to_parquet(path),
    "narrow_types.parquet": FRAME.astype(
        {"size": "float32", "region": "category", "label": "int8"}
    ).to_parquet,
    "table.xlsx": lambda path: FRAME.to_excel(path),
    "titled.xlsx": lambda path: write_workbook(
        path, notes=[["About", "this"]], data=[[None, *row] for row in TITLED_ROWS]
    ),
    "table.jsonl": lambda path: path.write_text("\ufeff" + JSON_LINES.replace("\n", "\n\n", 3), "utf-8"),
    "sparse_keys.ndjson": lambda path: path.write_text(JSON_LINES.replace('"region":null,', "")),
    "table.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
}


def assert_equals_csv(table, tmp_path):
    FRAME.to_csv(tmp_path / "clean.csv", index=False)
    expected = read_labelled_table(tmp_path / "clean.csv", "label")
    assert (table.classes, table.columns) == (["1", "2"], ["count", "is_new", "region", "size"])
    np.testing.assert_array_equal(table.features, expected.features)
    np.testing.assert_array_equal(table.labels, [0, 1] * 12)


@pytest.mark.parametrize("name", WRITERS)
def test_format_equals_csv(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_equals_csv(read_labelled_table(tmp_path / name, "label"), tmp_path)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.astype(object),
        FRAME.astype("category"),
        FRAME.set_index("label"),
        FRAME.set_axis([0] * ROW_COUNT),
        FRAME.astype({"count": pd.SparseDtype(int, 0)}),
    ],
)
def test_data_frame_equals_csv_and_is_unchanged(tmp_path, frame):
    original = frame.copy()
    assert_equals_csv(read_labelled_table(frame, "label"), tmp_path)
    pd.testing.assert_frame_equal(frame, original)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("separator", ["\t", " "])
def test_encoding_option(tmp_path, encoding, separator):
    path = tmp_path / "table.txt"
    FRAME.to_csv(path, index=False, sep=separator, na_rep="NA", encoding=encoding)
    with pytest.raises(ValueError, match="--encoding"):
        read_labelled_table(path, "label")
    assert_equals_csv(read_labelled_table(path, "label", encoding=encoding), tmp_path)


def test_encoding_error_after_first_rows_names_option(tmp_path):
    (tmp_path / "table.csv").write_bytes(b"x,y\n" + b"1,a\n" * 50_000 + "2,é\n".encode("cp1252"))
    for options in ({}, {"encoding": "utf-16"}, {"encoding": "ascii"}, {"encoding": "utf-9"}):
        with pytest.raises(ValueError, match="--encoding"):
            Table(tmp_path / "table.csv", ["x"], **options)


@pytest.mark.parametrize(
    "create_value",
    [
        lambda index: [0, index],
        lambda index: uuid.UUID(int=2**128 - 1 - index),
        lambda index: bytes([255, index]),
        lambda index: {"tags": ["a"]},
        lambda index: datetime.datetime(2025, 1, 1 + index),
    ],
    ids=["list", "uuid", "bytes", "struct", "time"],
)
def test_unusable_column_is_left_out_with_note(tmp_path, create_value):
    frame = FRAME.assign(extra=list(map(create_value, range(ROW_COUNT))))
    frame.to_parquet(tmp_path / "table.parquet")
    for source in (frame, tmp_path / "table.parquet"):
        table = read_labelled_table(source, "label")
        assert_equals_csv(table, tmp_path)
        assert table.notes[0].startswith("Left out 'extra")
        assert_equals_csv(read_labelled_table(source, "label", ignore=["extra*"]), tmp_path)


def test_typed_numbers_have_no_ambiguous_decimal_mark(tmp_path):
    frame = pd.DataFrame({"x": [1.234, 987], "y": ["12,05", "2"], "z": [decimal.Decimal("1.250")] * 2})
    frame.to_parquet(tmp_path / "table.parquet")
    frame.to_excel(tmp_path / "table.xlsx")
    for source in (frame, tmp_path / "table.parquet"):
        assert Table(source, ["x"]).parse_numbers("z").tolist() == [1.25, 1.25]
    for source in (frame, tmp_path / "table.parquet", tmp_path / "table.xlsx"):
        assert Table(source, ["x"]).parse_numbers("x").tolist() == [1.234, 987]


def test_json_keeps_long_integers_and_flattens_objects(tmp_path):
    records = [{"id": 7, "user": {"age": 30}}] * 10_000 + [{"id": 2**60 + 1, "late": 1}, {"id": 2**60}]
    (tmp_path / "table.jsonl").write_text("\n".join(map(json.dumps, records)))
    table = Table(tmp_path / "table.jsonl", ["id"])
    assert table.parse_names("id")[1] == ["7", str(2**60), str(2**60 + 1)]
    np.testing.assert_array_equal(table.parse_numbers("user.age")[-3:], [30, np.nan, np.nan])
    np.testing.assert_array_equal(table.parse_numbers("late")[-3:], [np.nan, 1, np.nan])


def test_workbook_with_two_tables_needs_sheet_option(tmp_path):
    path = write_workbook(tmp_path / "table.xlsx", first=ROWS[:5], second=ROWS)
    with pytest.raises(ValueError, match=r"'first', 'second'. Use --sheet"):
        Table(path, ["label"])
    with pytest.raises(ValueError, match="no sheet 'third'"):
        Table(path, ["label"], sheet="third")
    assert_equals_csv(read_labelled_table(path, "label", sheet="second"), tmp_path)


def test_workbook_without_header(tmp_path):
    path = write_workbook(tmp_path / "table.xlsx", data=[["Title"], *ROWS[1:]])
    with pytest.raises(ValueError, match="--no-header"):
        Table(path, ["4"])
    assert Table(path, ["4"], no_header=True).parse_numbers("4").tolist() == [1, 2] * 12


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("table.xlsx", "a,b\n", "Cannot read"),
        ("table.parquet", "a,b\n", "Cannot read"),
        ("table.csv.gz", "a,b\n", "Cannot read"),
        ("table.csv.zst", "a,b\n", "Cannot read"),
        ("table.xls", "a,b\n", "not supported"),
        ("table.jsonl", '{"a": 1}\n{"a": \n', "line 2: invalid JSON"),
        ("table.jsonl", '{"a": 1}\n[1]\n', "line 2: each row must be a JSON object"),
        ("table.jsonl", '{"a": [1], "b": 2}\n', "holds lists"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, name, contents, message):
    (tmp_path / name).write_text(contents)
    with pytest.raises(ValueError, match=message):
        Table(tmp_path / name, ["a"]).parse_numbers("a")


def test_archive_with_two_files_is_rejected(tmp_path):
    with pytest.raises(ValueError, match=r"'train.csv', 'test.csv'"):
        Table(write_archive(tmp_path / "table.zip", {"train.csv": "a,b", "test.csv": "a,b"}), ["a"])
