import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servemark.core.errors import InputError
from servemark.data import read_matrix

ROWS = [[1.5, -2.0], [3.25, 4.0], [5.0, 6.125]]


def read(tmp_path, text, columns=()):
    path = tmp_path / "data.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_matrix(path, columns)


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,-2\n3.25,4\n5,6.125\n",
        "\ufeffx,y\r\n1.5,-2\r\n3.25,4\r\n5,6.125",
        "x,y\r1.5,-2\r3.25,4\r5,6.125\r",
        "x;y\n1,5;-2\n3,25;4\n5;6,125\n",
        "sep=;\nx;y\n1,5;-2\n3,25;4\n5;6,125\n",
        'x,y\n"1,5",-2\n"3,25",4\n5,"6,125"\n',
        "x\ty\n1.5\t-2\n3.25\t4\n5\t6.125\n",
        "x|y\n1.5|-2\n3.25|4\n5|6.125\n",
        "x , y\n 1.5, -2\n3.25 , +4\n5, 6.125\n",
        "Survey of 2024\n\nx,y\n1.5,-2\n3.25,4\n5,6.125\n",
        "Survey, spring, 2024\nx,y\n1.5,-2\n3.25,4\n5,6.125\n",
        "Survey,\n,\nx,y\n1.5,-2\n3.25,4\n5,6.125\n",
        "\nx,y\n\n1.5,-2\n,\n3.25,4\n   \n5,6.125\n\n\n",
        "x,y,\n1.5,-2,\n3.25,4,\n5,6.125,\n",
        ",x,y\n0,1.5,-2\n1,3.25,4\n2,5,6.125\n",
        '"x","y"\n"1.5","\N{MINUS SIGN}2"\n"325e-2","4"\n"5","6.125"\n',
        "# x y\n1.5 -2\n3.25 4\n5 6.125\n",
        "   x      y\n 1.5     -2\n3.25      4\n   5  6.125\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    matrix, names = read(tmp_path, text)
    assert (matrix.tolist(), names) == (ROWS, ("x", "y"))
    assert matrix.flags.c_contiguous


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n3.25,4\n5,6.125\n",
        "1,5;-2\n3,25;4\n5;6,125\n",
        "Survey\n1.5,-2\n3.25,4\n5,6.125\n",
        "1.5 -2\n3.25 4\n5 6.125\n",
    ],
)
def test_without_a_header_no_row_is_lost(tmp_path, text):
    matrix, names = read(tmp_path, text)
    assert (matrix.tolist(), names) == (ROWS, ("1", "2"))


def test_the_numbered_header_of_pandas_is_not_a_row(tmp_path):
    assert read(tmp_path, "0,1\n1.5,2.0\n")[0].tolist() == [[1.5, 2]]
    assert read(tmp_path, "0,1\n1,2\n")[0].tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize("text", ["x\n1.5\n2\n", "Survey\nx\n1.5\n\n2\n", 'x\n"1,5"\n2\n'])
def test_a_single_column(tmp_path, text):
    matrix, names = read(tmp_path, text)
    assert (matrix.tolist(), names) == ([[1.5], [2]], ("x",))


@pytest.mark.parametrize(
    "text",
    [
        '"1,234.5","2,000"\n-0.25,"1,000,000"\n',
        "1.234,5;2.000\n-0,25;1.000.000\n",
        "1\xa0234,5;2 000\n-0,25;1\u202f000\u202f000\n",
        "1'234.5;2'000\n-0.25;1'000'000\n",
    ],
)
def test_thousands_are_read_where_the_file_shows_which_mark_is_which(tmp_path, text):
    assert read(tmp_path, text)[0].tolist() == [[1234.5, 2000], [-0.25, 1e6]]


def test_columns_are_picked_by_name_in_any_case_or_by_number(tmp_path):
    matrix, names = read(tmp_path, "Name,Petal Width,Y\nrose,1,2\nlily,3,4\n", ["3", "petal_width"])
    assert (matrix.tolist(), names) == ([[2, 1], [4, 3]], ("Y", "Petal Width"))


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("Title\n\nx,y\n1,2\n \n\n3,\n", (), "row 7, column 'y' is empty"),
        ("x,kind\n1,rose\n", (), "row 2, column 'kind' holds 'rose'"),
        ("1,oops\n3,4\n5,6\n", (), "row 1, column 2 holds 'oops'"),
        ("1.5,\n3,4\n5,6\n", (), "row 1, column 2 is empty"),
        (",2.5\n3,4\n5,6\n", (), "row 1, column 1 is empty"),
        ("NA,NA\n3,4\n", (), "row 1, column 1 holds 'NA'"),
        ("x,y\na,b\n1,2\n", (), "row 2, column 'x' holds 'a'"),
        ("x,y\n1,2\nnan,4\n", (), "row 3, column 'x' holds 'nan'"),
        ("x,y\n1,2\n3,1e200\n", (), "row 3, column 'y' holds '1e200'"),
        ("x,y\n1,2\n3\n5,6\n", (), "row 3 has 1 cells, but most rows have 2"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", (), "row 1 has 2 cells, but most rows have 4"),
        ("x\n1,5\n2,5\n", (), "two numbers, or one with a decimal comma"),
        ('x,y\n"1,234",2\n', (), "decimals or thousands"),
        ("x;y\n1,5;1.234\n", (), "row 2, column 'y' holds '1.234'"),
        ("x;y\n1,5;2.25\n", (), "row 2, column 'y' holds '2.25'"),
        ("x;y\n1,234;2.25\n", (), "row 2, column 'x' holds '1,234'"),
        ("x;y\n1,5;24.12.2025\n", (), "row 2, column 'y' holds '24.12.2025'"),
        ("x,y\n", (), "no rows of data"),
        ("", (), "holds no rows"),
        ("x,y\n1,2\n".encode("utf-16"), (), "Save it as UTF-8"),
        ("width,y\n1,2\n", ["widht"], "Did you mean 'width'"),
        ("x,x\n1,2\n", ["x"], "2 columns 'x'"),
        ("x,y\n1,2\n", ["x", "1"], "picked twice"),
        ("1,2\n", ["x"], "Pick by number, from 1 to 2"),
    ],
)
def test_a_fault_is_named(tmp_path, text, columns, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, columns)


def test_a_fault_far_down_the_file_is_named(tmp_path):
    with pytest.raises(InputError, match="row 50002, column 'y' holds 'x'"):
        read(tmp_path, "x,y\n" + "1,2\n" * 50_000 + "1,x\n")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.integers(2, 4).flatmap(
        lambda width: st.lists(
            st.lists(st.floats(-1e100, 1e100), min_size=width, max_size=width), min_size=1
        )
    ),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), (" ", ".")]),
    st.booleans(),
)
def test_every_number_comes_back_exactly(tmp_path_factory, rows, style, header):
    separator, point = style
    lines = [[f"c{i}" for i in range(len(rows[0]))]] * header
    lines += [[repr(value).replace(".", point) for value in row] for row in rows]
    text = "\n".join(map(separator.join, lines))
    np.testing.assert_array_equal(read(tmp_path_factory.getbasetemp(), text)[0], rows)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text(',;\t "\n\r#.-e01x', max_size=30))
def test_any_text_gives_numbers_or_a_message(tmp_path_factory, text):
    try:
        matrix, names = read(tmp_path_factory.getbasetemp(), text)
    except InputError as error:
        assert "data.csv" in str(error)
    else:
        assert np.isfinite(matrix).all()
        assert matrix.size
        assert matrix.shape[1] == len(names)
