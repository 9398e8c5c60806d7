import io
import json
import struct
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.core.tensors import Signature, TensorSpec
from servemark.data import observations, read_dataset, read_matrix
from servemark.data.fitting import MatrixSpec

ROWS = np.array([[1.5, 2], [3, 4.25], [5, 6]])
FRAME = pd.DataFrame(ROWS, columns=["a", "b"], index=[7, 3, 9])
X = TensorSpec("x", "float32", (-1, 2))
MIXED = (TensorSpec("age", "int64", (-1, 1)), TensorSpec("town", "str", (-1,)))


def read(path, *specs):
    return read_dataset(path, Signature(specs, ()))


def as_json(document):
    return lambda path: path.write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("d.npy", lambda path: np.save(path, ROWS)),
        ("d.npy", lambda path: np.save(path, np.asfortranarray(ROWS.astype(">f8")))),
        ("d.npy", lambda path: np.save(path, FRAME.to_records(index=False))),
        ("d.npz", lambda path: np.savez_compressed(path, ROWS)),
        ("d.npz", lambda path: np.savez(path, train=ROWS, labels=np.arange(3))),
        ("D.CSV", FRAME.to_csv),
        ("d.parquet", FRAME.to_parquet),
        ("d.parquet", lambda path: pq.write_table(pa.table({"v": ROWS.tolist()}), path)),
        ("d.json", as_json(ROWS.tolist())),
        ("d.json", as_json({"instances": ROWS.tolist()})),
        ("d.json", as_json({"x": ROWS.tolist()})),
        ("d.json", as_json(FRAME.to_dict("records"))),
        ("d.json", as_json(FRAME.to_dict("list"))),
        ("d.json", lambda path: path.write_bytes(observations.dumps(ROWS, None))),
        ("d.jsonl", lambda path: FRAME.to_json(path, orient="records", lines=True)),
    ],
)
def test_every_format_gives_the_same_rows(tmp_path, name, write):
    write(tmp_path / name)
    tensor = read(tmp_path / name, X).tensors["x"]
    assert tensor.dtype == np.float32
    assert tensor.flags.c_contiguous
    assert tensor.tolist() == read_matrix(tmp_path / name)[0].tolist() == ROWS.tolist()


def test_batches_of_observations_keep_their_sizes(tmp_path):
    (tmp_path / "d.json").write_bytes(observations.dumps(ROWS, 2))
    data = read(tmp_path / "d.json", X)
    assert (data.tensors["x"].tolist(), data.batches) == (ROWS.tolist(), (2, 1))


@pytest.mark.parametrize("name", ["d.csv", "d.parquet", "d.json", "d.npz"])
def test_several_inputs_are_found_by_name(tmp_path, name):
    path, big = tmp_path / name, 2**60 + 1
    frame = pd.DataFrame({"Town": ["Köln", "a, b"], "label": [0, 1], "AGE": [30, big]})
    {
        "d.csv": lambda: frame.to_csv(path, index=False),
        "d.parquet": lambda: frame.to_parquet(path),
        "d.json": lambda: frame.to_json(path, orient="records"),
        "d.npz": lambda: np.savez(path, **{key: list(frame[key]) for key in frame}),
    }[name]()
    data = read(path, *MIXED)
    assert data.tensors["age"].tolist() == [[30], [big]]
    assert data.tensors["town"].tolist() == ["Köln", "a, b"]
    assert data.tensors["town"].dtype == object
    assert data.digest == read(path, *MIXED).digest


def test_rows_of_mixed_types_are_taken_in_order(tmp_path):
    as_json([[30, "Oslo"], [41, "Rome"]])(tmp_path / "d.json")
    tensors = read(tmp_path / "d.json", *MIXED).tensors
    assert [it.tolist() for it in tensors.values()] == [[[30], [41]], ["Oslo", "Rome"]]


def test_a_parquet_column_of_files_fits_bytes_only(tmp_path):
    pq.write_table(pa.table({"image": [b"\xff\0"], "label": [1]}), tmp_path / "d.parquet")
    files = read(tmp_path / "d.parquet", TensorSpec("image", "bytes", (-1,))).tensors["image"]
    assert files.tolist() == [b"\xff\0"]
    for dtype, message in [("str", "not UTF-8"), ("float32", "not a number")]:
        with pytest.raises(InputError, match=message):
            read(tmp_path / "d.parquet", TensorSpec("image", dtype, (-1,)))


def test_named_columns_are_put_in_the_models_order(tmp_path):
    (tmp_path / "d.csv").write_text("B,target,A\n2,yes,1\n")
    spec = MatrixSpec("x", "float64", (-1, 2), ("a", "b"))
    assert read(tmp_path / "d.csv", spec).tensors["x"].tolist() == [[1, 2]]


def test_one_example_needs_no_batch_axis(tmp_path):
    np.save(tmp_path / "d.npy", np.ones((3, 4, 4)))
    spec = TensorSpec("x", "float32", (-1, 3, 4, 4))
    assert read(tmp_path / "d.npy", spec).tensors["x"].shape == (1, 3, 4, 4)


def test_float32_files_stay_float32_for_training(tmp_path):
    np.save(tmp_path / "d.npy", ROWS.astype(np.float32))
    matrix, names = read_matrix(tmp_path / "d.npy", ["2"])
    assert (matrix.dtype, matrix.tolist(), names) == (np.float32, [[2], [4.25], [6]], ("2",))


@pytest.mark.parametrize(
    ("document", "specs", "message"),
    [
        ([[1, 2, 3]], [X], "has 3 features, but the model takes 2"),
        ([[[1, 2, 3]]], [X], r"shape \[1, 1, 3\], but the model takes x: float32\[n, 2\]"),
        ([[1, 2], [3]], [X], "row 2 has 1 values where the first has 2"),
        ([[1, 2], [3, None]], [X], "row 2, column 2 is empty"),
        ([[1, 2], [3, "four"]], [X], "row 2, column 2 holds 'four'"),
        ([[1, 2], [3, 1e39]], [X], "row 2, column 2 holds 1e"),
        ([[1, float("nan")]], [X], "row 1, column 2 holds NaN"),
        ([[1, 10**400]], [X], "too large"),
        ([["a", "b"]], [X], "holds text"),
        ([{"a": 1, "b": 2}, {"a": 3}], [X], "row 2, column 'b' is empty"),
        ([{"a": 1, "b": 2}, {"a": 3, "b": "x"}], [X], "row 2, column 'b' holds 'x'"),
        ([{"age": 1.5, "town": "a"}], MIXED, "holds 1.5, which does not fit age: int64"),
        ([{"age": 1, "city": "a"}], MIXED, "unknown column 'town'"),
        ({"age": [[1], [2]], "town": ["a"]}, MIXED, "differ in their number of rows"),
        ([[300]], [TensorSpec("x", "uint8", (-1, 1))], "holds 300"),
        ([{"features": [1, 2]}, {"features": [1]}], [X], "observation 2 has 1 features"),
        ([{"x": [1, 2], "w": 1}, {"x": None, "w": 2}], [X], "row 2 has no list in 'x'"),
        ([], [X], "no rows"),
        ([[]], [X], "no rows"),
        (7, [X], "no rows"),
    ],
)
def test_a_mismatch_is_named(tmp_path, document, specs, message):
    as_json(document)(tmp_path / "d.json")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "d.json", *specs)


@pytest.mark.parametrize("name", ["d.npy", "d.npz", "d.parquet", "d.json", "d.png", "d.xlsx"])
@pytest.mark.parametrize(
    "content", [b"", b"PK\x03\x04 broken", b"\x93NUMPY\x01\x00\x08\x00{'descr'"]
)
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read(tmp_path / name, TensorSpec("x", "float32", (-1, 3, 4, 4)))


def test_pickled_arrays_are_not_loaded(tmp_path):
    np.savez(tmp_path / "d.npz", np.array([{}], object))
    with pytest.raises(InputError, match="not a NumPy file of numbers or text"):
        read(tmp_path / "d.npz", X)


def test_deep_nesting_is_refused(tmp_path):
    (tmp_path / "d.json").write_text("[" * 100_000)
    with pytest.raises(InputError, match="nests deeper"):
        read(tmp_path / "d.json", X)
    (tmp_path / "d.json").write_text("[" * 80 + "1" + "]" * 80)
    with pytest.raises(InputError, match=r"d\.json"):
        read(tmp_path / "d.json", X)


def test_a_header_that_promises_terabytes_is_refused(tmp_path):
    with (tmp_path / "d.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 2)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="not a NumPy file"):
        read(tmp_path / "d.npy", X)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("d.npz", lambda path: np.savez_compressed(path, np.zeros((100_000, 2)))),
        ("d.parquet", lambda path: pq.write_table(pa.table({"a": np.zeros(200_000)}), path)),
        ("d.parquet", lambda path: pq.write_table(pa.table({"a": ["x" * 2000] * 1000}), path)),
    ],
)
def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, name, write):
    monkeypatch.setattr(limits, "DATA_BYTES", limits.MIB)
    write(tmp_path / name)
    assert (tmp_path / name).stat().st_size < 50_000
    with pytest.raises(InputError, match="unpacks to 1 MiB, over the limit"):
        read(tmp_path / name, X)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "class").mkdir()
    striped = Image.new("RGB", (30, 10), "blue")
    striped.paste("red", (10, 0, 20, 10))
    striped.save(tmp_path / "a.png")
    Image.new("L", (8, 8), 51).save(tmp_path / "class/b.JPG", "JPEG")
    (tmp_path / "._a.png").write_text("a fork that macOS leaves behind")
    (tmp_path / "notes.txt").write_text("not an image")
    return tmp_path


def test_images_are_cropped_and_laid_out_as_the_model_wants(photos):
    first = read(photos, TensorSpec("x", "float32", (-1, 3, 4, 4))).tensors["x"]
    last = read(photos, TensorSpec("x", "uint8", (-1, 4, 4, 3))).tensors["x"]
    assert (first.shape, last.shape) == ((2, 3, 4, 4), (2, 4, 4, 3))
    np.testing.assert_allclose(first.mean(axis=(2, 3)), [[1, 0, 0], [0.2, 0.2, 0.2]], 1e-6)
    assert last[:, 0, 0].tolist() == [[255, 0, 0], [51, 51, 51]]


def test_images_go_as_they_are_to_a_model_of_bytes(photos):
    files = read(photos, TensorSpec("image", "bytes", (-1,))).tensors["image"]
    assert files.tolist() == [(photos / name).read_bytes() for name in ("a.png", "class/b.JPG")]


def test_images_do_not_fit_a_model_of_features(photos):
    with pytest.raises(InputError, match="holds images, but the model takes x"):
        read(photos, X)


@pytest.mark.parametrize(("dtype", "shape"), [("bytes", (-1,)), ("float32", (-1, 3, 4, 4))])
def test_an_image_of_billions_of_pixels_is_refused(tmp_path, dtype, shape):
    Image.new("1", (1, 1)).save(file := io.BytesIO(), "PNG")
    png = file.getvalue()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    (tmp_path / "a.png").write_bytes(
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    )
    with pytest.raises(InputError, match=r"a\.png: the image is over the limit"):
        read(tmp_path, TensorSpec("x", dtype, shape))


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zip"])
def test_a_packed_file_gives_the_same_rows(tmp_path, ending):
    FRAME.to_csv(table := tmp_path / f"d.csv.{ending}")
    FRAME.to_json(lines := tmp_path / f"d.jsonl.{ending}", orient="records", lines=True)
    assert read_matrix(table)[0].tolist() == read_matrix(lines)[0].tolist() == ROWS.tolist()
    table.write_bytes(table.read_bytes()[:-9])
    with pytest.raises(InputError, match="Unpack it, or copy it again"):
        read_matrix(table)
