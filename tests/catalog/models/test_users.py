import sys

import joblib
import numpy as np
import onnx
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support.hosted import load

from servemark.catalog.models import open_model
from servemark.codec import BadInputError
from servemark.core.errors import InputError
from servemark.data import read_dataset

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
LABELS = np.where(X[:, 0] > 0, "yes", "no")
FRAME = pd.DataFrame(
    {
        "home town": RNG.choice(["Köln", "Oslo"], 60),
        "income": X[:, 0] * 1000 + 5000,
        "rooms": RNG.integers(1, 4, 60),
        "owner": X[:, 1] > 0,
    }
)


def shown(specs):
    return ", ".join(map(str, specs))


def pickled(estimator, folder, data=None):
    joblib.dump(estimator, folder / "m.joblib")
    return open_model(str(folder / "m.joblib"), data)


def graph(text, folder, data=None):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    onnx.save(model, folder / "m.onnx")
    return open_model(str(folder / "m.onnx"), data)


def function(code, folder, name, data, source="f.py:predict"):
    (folder / "f.py").write_text(code)
    (folder / name).write_text(data)
    return open_model(f"{folder}/{source}", folder / name)


def answers(model, path):
    [answer] = model.reference([read_dataset(path, model.signature).tensors])
    return {name: array.tolist() for name, array in answer.items()}


def test_a_pipeline_of_mixed_columns_needs_no_data_and_reads_a_spreadsheets_file(tmp_path):
    encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    columns = make_column_transformer(
        (encoder, ["home town"]), (OneHotEncoder(), [2, 3]), (StandardScaler(), ["income"])
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(FRAME, LABELS)
    model = pickled(pipeline, tmp_path)
    assert shown(model.signature.inputs + model.signature.outputs) == (
        "home town: str[n], income: float64[n], rooms: int64[n], owner: bool[n], output: str[n]"
    )
    assert "runs any code" in model.notice

    predict, inputs = load(model, "sklearn", tmp_path), model.sample(50, 1)
    assert predict(inputs)["output"].tolist() == pipeline.predict(pd.DataFrame(inputs)).tolist()
    assert set(predict(inputs)["output"]) == {"yes", "no"}
    with pytest.raises(BadInputError, match="unknown categories"):
        predict({**inputs, "home town": np.array([b"Rome"] * 50, object)})

    saved = FRAME.assign(label=LABELS).iloc[:, ::-1].rename(columns=str.upper)
    saved.to_csv(tmp_path / "d.csv", sep=";", decimal=",", encoding="utf-8-sig")
    assert answers(model, tmp_path / "d.csv") == {"output": pipeline.predict(FRAME).tolist()}


def test_named_numeric_columns_travel_as_one_matrix(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    forest = RandomForestRegressor(3, random_state=0, n_jobs=-1).fit(frame, X[:, :2])
    frame[["c", "a", "b"]].to_parquet(tmp_path / "d.parquet")
    model = pickled(forest, tmp_path, tmp_path / "d.parquet")
    assert shown(model.signature.inputs) == "features: float64[n, 3]"
    assert shown(model.signature.outputs) == "output: float64[n, 2]"
    given = answers(model, tmp_path / "d.parquet")["output"]
    np.testing.assert_allclose(given, forest.predict(frame))


def test_a_text_pipeline_gets_words_that_it_knows(tmp_path):
    texts = ["a good film", "a dull story"]
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, [1, 0])
    model = pickled(pipeline, tmp_path)
    assert shown(model.signature.inputs + model.signature.outputs) == (
        "text: str[n], output: int64[n]"
    )
    assert set(" ".join(model.sample(9, 0)["text"]).split()) == {"good", "film", "dull", "story"}


@pytest.mark.parametrize(
    ("content", "message"),
    [(LogisticRegression(), "not fitted"), ({}, "dict, which has no predict")],
)
def test_a_pickle_that_cannot_predict_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        pickled(content, tmp_path)


def test_an_onnx_classifier_with_zipmap_and_string_labels(tmp_path):
    classifier = LogisticRegression().fit(X, LABELS)
    onnx.save(to_onnx(classifier, X[:1].astype(np.float32)), tmp_path / "m.onnx")
    model = open_model(str(tmp_path / "m.onnx"))
    assert shown(model.signature.outputs) == (
        "output_label: str[n], output_probability: float32[n, 2]"
    )
    answer = load(model, "onnxruntime", tmp_path)({"X": X.astype(np.float32)})
    assert answer["output_label"].tolist() == classifier.predict(X).tolist()
    np.testing.assert_allclose(answer["output_probability"], classifier.predict_proba(X), atol=1e-5)

    np.save(tmp_path / "d.npy", X[:, :2])
    with pytest.raises(InputError, match="has 2 features, but the model takes 3"):
        open_model(str(tmp_path / "m.onnx"), tmp_path / "d.npy")


def test_an_onnx_graph_of_a_fixed_batch_with_several_inputs_and_outputs(tmp_path):
    text = "g (float[4,2] a, float[4,2] b) => (float[4,2] s, bool[4,2] l) {s=Add(a,b) l=Less(a,b)}"
    model = graph(text, tmp_path)
    assert model.fixed_batch == 4
    inputs = model.sample(4, 0)
    [answer] = model.reference([inputs])
    assert np.array_equal(answer["s"], inputs["a"] + inputs["b"])
    assert np.array_equal(answer["l"], inputs["a"] < inputs["b"])
    with pytest.raises(InputError, match=r"shape \[1, 2\], but the model takes \[4, 2\]"):
        model.reference([model.sample(1, 0)])


def test_random_integers_stay_within_an_embedding_table(tmp_path):
    table = ",".join(map(str, range(12)))
    text = f"g (int64[n,m] i) => (float[n,m] y) <float[12] t = {{{table}}}> {{y = Gather(t, i)}}"
    model = graph(text, tmp_path)
    assert set(model.sample(100, 0)["i"].flat) == set(range(10))
    assert shown(model.signature.outputs) == "y: float32[n, n]"


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (tmp_path / "m.onnx").touch()
    with pytest.raises(InputError, match=r"\.\[onnx\]"):
        open_model(str(tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    ("code", "name", "data", "expected"),
    [
        ("def predict(x, k=2): return k * x.sum(1)", "d.csv", "1,2\n3,4", {"output": [6, 14]}),
        (
            "def predict(n, word): return {'said': [w * int(k) for w, k in zip(word, n)], 'n': n}",
            "d.csv",
            "Word,label,N\nab,x,2\nc,y,1",
            {"said": ["abab", "c"], "n": [2, 1]},
        ),
        (
            "def predict(row): return row['a'] - row['b'], row['a'] > 1",
            "d.json",
            '[{"a": 5, "b": 2}]',
            {"output_0": [3], "output_1": [True]},
        ),
        (
            "import numpy\ndef predict(i): return numpy.array([7, 8, 9])[i]",
            "d.csv",
            "2,0",
            {"output": [[9, 7]]},
        ),
        (
            "W = float(open('d.txt').read())\ndef predict(x): return float(W * x.sum())",
            "d.txt",
            "3",
            {"output": [9]},
        ),
    ],
)
def test_a_function_takes_its_signature_from_the_data(tmp_path, code, name, data, expected):
    assert answers(function(code, tmp_path, name, data), tmp_path / name) == expected


def test_a_function_in_a_package_is_found_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/net.py").write_text("def score(x): return x.reshape(1, 2).sum(1)")
    (tmp_path / "d.csv").write_text("1,2\n")
    monkeypatch.chdir(tmp_path)
    model = open_model("pkg.net:score", tmp_path / "d.csv", ["numpy>=1"])
    assert (model.fixed_batch, model.requirements) == (1, ("numpy>=1",))
    (tmp_path / "pkg/net.py").write_text("def score(x): return x.reshape(1, 2).max(1)")
    assert open_model("pkg.net:score", tmp_path / "d.csv", ["numpy>=1"]).digest != model.digest


def test_a_function_may_change_its_input_in_place(tmp_path):
    model = function("def predict(x):\n x -= 1\n return x", tmp_path, "d.csv", "1,2")
    wire = np.frombuffer(np.array([3.0, 4.0]).tobytes()).reshape(1, 2)
    assert load(model, "python", tmp_path)({"x": wire})["output"].tolist() == [[2, 3]]


def test_a_pickle_that_needs_its_training_script_says_so(tmp_path):
    (tmp_path / "m.pkl").write_bytes(b"c__main__\nMyScaler\n.")
    with pytest.raises(InputError, match=r"MyScaler.*module beside the file"):
        open_model(str(tmp_path / "m.pkl"))


def test_a_model_that_never_repeats_itself_says_so(tmp_path):
    code = "import numpy\ndef predict(x): return numpy.random.rand(len(x), 9)"
    assert "only shapes are checked" in function(code, tmp_path, "d.csv", "1,2").notice


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def other(x): pass", "no function named predict"),
        ("import absent_module", "absent_module.*requirements"),
        ("def predict(x) pass", "SyntaxError"),
        ("def predict(x): pass", "holds a NoneType"),
        ("def predict(x): return x @ [1, 2, 3]", r"fails on the rows of .*x: float64\[n, 2\]"),
    ],
)
def test_a_broken_function_is_reported_before_anything_starts(tmp_path, code, message):
    with pytest.raises(InputError, match=message):
        function(code, tmp_path, "d.csv", "1.5,2")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("m.onnx", "cannot load m.onnx"),
        ("m.pkl.gz", "cannot load m.pkl.gz"),
        ("m.pt", "not TorchScript"),
        ("m.keras", "model.export"),
        ("m.bin", "not of a known model format"),
        ("m.json", "not valid JSON"),
        ("m.py", "Give some examples with --data"),
    ],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, name, message):
    (tmp_path / name).write_text("something else")
    with pytest.raises(InputError, match=message):
        open_model(str(tmp_path / name))


def test_a_wrong_name_or_path_is_refused(tmp_path):
    for source, message in [
        ("resnet", "Did you mean 'resnet18'"),
        (f"{tmp_path}/m.onnx", "No such file"),
        (f"{tmp_path}/m.py:predict", "No such file"),
        (str(tmp_path), "without a saved_model.pb"),
    ]:
        with pytest.raises(InputError, match=message):
            open_model(source)
