import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servemark.core.errors import InputError
from servemark.data import delimited, read_matrix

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
        "# made by hand\n# x y\n1.5 -2\n# 9 9\n3.25 4  # odd, but true\n#8 8\n5 6.125\n# end\n",
        '# spring, 2024, "north\n# x,y\n1.5,-2\n#9,9\n3.25,4 # odd, but true\n5,6.125\n',
        "# one, two\nx,y\n1.5,-2\n# 9,9\n3.25,4\n# a comment, with a comma\n5,6.125\n",
        '"x", "y"\n"1.5", "-2"\n3.25, 4\n5, "6.125" \n',
        '"x" "y"\n"1" 1.5 -2\n"2" 3.25 4\n"3" 5 6.125\n',
        '"x","y"\n"a",1.5,-2\n"b",3.25,4\n"c",5,6.125\n',
        "x\ty\n1\t1.5\t-2\n2\t3.25\t4\n3\t5\t6.125\n",
        "x,y\n1.5,-2,\n3.25,4,\n5,6.125,\n",
        "x,y,\n1.5,-2\n3.25,4\n5,6.125\n",
        "x,y\n[m],(kg)\n1.5,-2\n3.25,4\n5,6.125\n",
        "x,y\n1.5,-2\n\ufeffx,y\n3.25,4\nx,y\n5,6.125\n",
        "x,y\n1.5,-2\n3.25,4\n5,6.125\nTotal,8.125\n",
        "x,y\n1.5,-2\n3.25,4\n5,6.125\n\nSource: Survey, 2024\n* provisional\n",
        "x,y\n1.5,-2\n3.25,4\n5,6.125\nAll figures in metres,\n",
        ",x,y\na,1.5,-2\nb,3.25,4\nc,5,6.125\nTotal,9.75,8.125\nMean,3.25,2.71\nMax,5,6.125\n",
        ",x,y\na,1.5,-2\nb,3.25,4\nc,5,6.125\n,9.75,8.125\n",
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
        "# measured in spring, by Ann\n1.5,-2\n3.25,4\n5,6.125\n",
        "# Note: metres\n1.5 -2\n3.25 4\n5 6.125\n",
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


def table(tmp_path, text):
    path = tmp_path / "data.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return delimited.read(path)


def cells(found):
    return [list(row) for row in zip(*(it.to_pylist() for it in found.columns), strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "Umsatz;Alter;Quote\n45.000;30;0,5\n1.250;50;0,75\n250;40;1,5\n",
        "Umsatz;Alter;Markt\n45.000;30;1.000.000\n1.250;50;7\n250;40;8\n",
        'Umsatz,Alter,Quote\n"45,000",30,0.5\n"1,250",50,0.75\n250,40,1.5\n',
    ],
)
def test_a_column_that_is_not_picked_shows_what_parts_thousands(tmp_path, text):
    assert read(tmp_path, text, ["Umsatz", "Alter"])[0].mean(axis=0).tolist() == [15_500, 40]


def test_text_says_nothing_about_how_numbers_are_written(tmp_path):
    text = "x,host\n1.250,10.100.200.250\n2.125,a\n3.375,b\n"
    assert read(tmp_path, text, ["x"])[0].tolist() == [[1.25], [2.125], [3.375]]


@pytest.mark.parametrize(
    "text",
    [
        "country,2019,2020\nDE,1,2\nFR,3,5",
        "country,2019,2020\nDE,1.5,2\nFR,3,",
        "2020,2015,2010\n1,2,7\n3,5,1",
        "RI,Na,Mg\n1.5,13,4\n1.6,12,3",
        "glass,Na\na,13\nb,12",
        "id,400,402,404\n1,0.5,0.1,0.7\n2,0.2,0.9,0.3",
        "0,1,2,target\n5,3,9,1\n7,7,2,0",
        "0,1,2,3,4,5\n0,0,5,13,9,1\n0,0,0,12,13,5",
        "name,city\nAnn,Rome\nBob,Rome",
        "#,name\n1,Ann\n2,Bob",
        "colour,n\n#ff0000,1\n#00ff00,2\nred,5",
        "x,y\n1,2\n#N/A,4\n#DIV/0!,5\n3,1\n7,7",
        "n,address\n1,Main St #4\n2,Elm St # 5",
        "x,y,k\nNA,NA,NA\n,2,\n1,,a\n,,b",
        "k,x,y\nrose,1,2\nlily,,",
        "rating,x\naverage,1\ngood,5\naverage,3",
        "name,x\nAnn,1\nBob,5\nMax,5",
        "x,y\n1,2\n3,4\n4,6",
        "k,x,y\na,1,7\nb,2,7\nc,3,7\n,6,7",
        "age,work\n25, Private\n38, State-gov ",
        'n,size\n1,5" disk\n2,"Yes" she said',
    ],
)
def test_the_header_is_found_and_every_row_is_kept_as_written(tmp_path, text):
    names, *rows = (line.split(",") for line in text.splitlines())
    found = table(tmp_path, text)
    assert (list(found.names), cells(found)) == (names, rows)


@pytest.mark.parametrize(
    "text",
    [
        "DE,1,2\nFR,3,4",
        "Ann,2019,1990\nBob,2015,2001",
        "0,1,2\n3,4,5",
        "rose,NA,NA\nlily,1,2\niris,3,5",
        "rose,red,\nlily,red,2\nrose,blue,5",
        "red,S\nblue,M\nred,M\nblue,S",
        "2024-01-01,sun\n2024-01-02,rain",
        "ham,See you at the station\nspam,Win a prize now\nham,Fine",
        "#f00,1\n#0f0,2",
        "The plot was thin.\nI loved it",
    ],
)
def test_a_first_row_like_the_others_is_data(tmp_path, text):
    found = table(tmp_path, text)
    assert (found.names, cells(found)) == ((), [line.split(",") for line in text.splitlines()])


def test_a_column_of_sentences_is_not_split(tmp_path):
    lines = ["Good, I think", "Slow, dull, long", "#1 of the year", "Fine; not more", "Yes, and no"]
    found = table(tmp_path, "\n".join(["text", *lines]))
    assert (found.names, cells(found)) == (("text",), [[it] for it in lines])


def test_a_cell_that_begins_with_a_hash_after_a_tab_is_no_comment(tmp_path):
    rows = [["12.5", "#1 fan", "4"], ["5", "other", "2"], ["18", "#2 fan", "8"]]
    assert cells(table(tmp_path, "\n".join(map("\t".join, rows)))) == rows


def test_quotes_after_a_space_or_a_backslash(tmp_path):
    found = table(tmp_path, 'n, k\n1, "a, b"\n2,"say \\"hi\\""\n3,"c:\\"\n4,"x\n# y"\n')
    assert [row[1] for row in cells(found)] == ["a, b", 'say "hi"', "c:\\", "x\n# y"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["José", "Größe", "5 €", "ÿ", "Škoda", "plain"])
def test_an_encoding_changes_no_letter(tmp_path, encoding, word):
    found = table(tmp_path, f"k,x\r\n{word},1\r\n".encode(encoding))
    assert (found.names, cells(found)) == (("k", "x"), [[word, "1"]])


def test_gaps_become_nan_only_when_asked(tmp_path):
    found = table(tmp_path, "x;y\n1,5; NA\n;2\nNA;NA\n;\n")
    expected = [[1.5, np.nan], [np.nan, 2], [np.nan, np.nan]]
    for whole in (False, True):
        np.testing.assert_array_equal(found.numbers([0, 1], whole, gaps=True), expected)
    assert found.has_gaps(0)
    with pytest.raises(InputError, match="row 2, column 'y' holds ' NA', a missing value"):
        found.numbers([1])


def test_columns_answer_to_the_names_that_pandas_and_r_give_them(tmp_path):
    text = ",a,a,a.1,,b\n7,1,2,3,4,5\n8,6,7,8,9,0\n"
    found = table(tmp_path, text)
    for name, column in pd.read_csv(io.StringIO(text)).items():
        assert found.numbers([found.require(name)])[:, 0].tolist() == column.tolist()
    assert found.find("X") == found.find("Unnamed__0") == found.width == len(cells(found)[0]) == 5
    assert found.place(1, 5).endswith("row 3, column 'Unnamed: 0'")


def test_a_table_that_pandas_saved_twice_has_two_unnamed_columns(tmp_path):
    found = table(tmp_path, ",Unnamed: 0,x\n0,4,1\n1,9,2\n")
    assert (found.find("Unnamed: 0"), found.find("Unnamed: 0.1")) == (0, 2)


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
        ("x;y\n45.000;30\n250;40\n", (), "'45.000', whose point could mark decimals or thousands"),
        ("x;y;z\n1.234;0,5;0.25\n", ["x"], "row 2, column 'x' holds '1.234'"),
        ("x,y\nm,kg\n1,2\n3,4\n", (), "row 2, .* units or a second header"),
        ("id,x\n1,5\n#2,6\n3,7\n", (), "line 3 begins with '#2', and could be a comment or a row"),
        ("k,x\na,5\n# b,6\nc,7\n", ["x"], "line 3 begins with '# b'"),
        ('x,k\n1,a\n2,"b\n3,c\n4,d\n', ["x"], "line 3 opens a quote"),
        ('x,k\n1,a\n2,"b\n3,c\n4,"d"\n', ["x"], "line 3 opens a quote"),
        ('x,k\n1,a\n2,"b\n3,c\n4,d"\n5,e\n', ["x"], "row 3 has a quoted cell .* 3 rows"),
        ("x,y\n1,20\n5,30\n3,70\n9,120\n", (), "row 5 holds the sum of those above"),
        ("k,x\na,1\nb,5\nc,3\nTotal,70\n", ["x"], "row 5 is labelled 'Total'"),
        ("k,x\na,1\nb,5\nSubtotal,6\nc,3\nd,1\n", ["x"], "row 4 is labelled 'Subtotal'"),
        ("k,x\na,1\nb,5\nTotal,6\nc,3\nd,1\nTotal,4\n", ["x"], "row 7 is labelled 'Total'"),
        ("k,x\na,1\nb,5\nc\n", ["x"], "row 4 has 1 cells"),
        ("rent,2000\nfood,300\nbus,40\n", ["2"], "row 1 .* could be a header or data"),
        ("Ann,Rome\nBob,Rome\nCy,Oslo\n", (), "row 1 .* could be a header or data"),
        ("rose,,\nlily,1,2\niris,3,4\n", ["2"], "could be a title or a row with gaps"),
        ("text\nHello, you\nBye, then\n", (), "one column of sentences"),
        ("x\n1 250\n45 000\n", (), "two numbers, or one with a space"),
        (b"x,y\n\x81\x8d,2\n", (), "Save it as UTF-8"),
        (b"\xef\xbb\xbfx,y\n\xe9,2\n", (), "Save it as UTF-8"),
        ("x;y\n1,5;2.25\n", (), "row 2, column 'y' holds '2.25'"),
        ("x;y\n1,234;2.25\n", (), "row 2, column 'x' holds '1,234'"),
        ("x;y\n1,5;24.12.2025\n", (), "row 2, column 'y' holds '24.12.2025'"),
        ("x,y\n", (), "no rows of data"),
        ("", (), "holds no rows"),
        ("x,y\n1,2\n".encode("utf-16-le"), (), "Save it as UTF-8"),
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


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.text("ab ,;\t|\"'#\\\n\ré", max_size=12), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_any_prose_comes_back_exactly(tmp_path_factory, texts, separator, quoting, encoding):
    rows = [[f"{-n}.5", text, "7"] for n, text in enumerate(texts)]
    out = io.StringIO()
    csv.writer(out, delimiter=separator, quoting=quoting).writerows([["x", "text", "y"], *rows])
    assert cells(table(tmp_path_factory.getbasetemp(), out.getvalue().encode(encoding))) == rows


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
