"""Users' models on the real frameworks, and those that take PyTorch, MLflow or Hugging Face."""

import numpy as np
import pytest
from support import cli
from support.hosted import provision
from support.tables import customers, shown

from servemark.catalog.models import local, open_model, text
from servemark.core.errors import InputError

pytestmark = pytest.mark.timeout(1800)
SENTENCES = ["A wonderful, moving film.", "Dull.", "It went on and on, and said nothing. " * 60]


def write(parts, extra, code, folder):
    python = provision(parts, extra)
    local.execute(python, "-c", f"import os, sys\nos.chdir(sys.argv[1])\n{code}", folder)


def answers(model):
    return model.reference([model.data.tensors])[0]


def trials_on_frameworks(folder, keys, steady="false"):
    deployments = (
        f'[[deployment]]\nstack = "{it}"\nsteady = {steady}\n'
        for it in ("torchserve", "triton", "mlserver")
    )
    load = "repeat = 1\n[load]\nconcurrency = 4\nduration = 0.5\nwarmup = 0\n"
    (folder / "e.toml").write_text(f"{keys}\n{load}" + "".join(deployments))
    cli.run("run", folder / "e.toml", "--out", folder / "out")
    trials = cli.report(folder / "out")["trials"]
    assert len(trials) == 8
    assert all(it["sent"] == it["verified"] > 0 for it in trials if it["status"] == "ok")
    return {(it["stack"], it["protocol"]): it["reason"] for it in trials if it["status"] != "ok"}


def test_gaps_and_infinities_travel_wherever_they_can(tmp_path):
    (tmp_path / "f.py").write_text(
        "import numpy\ndef predict(age, plan):\n"
        "    return list(map(repr, plan)), age, numpy.where(age > 50, -numpy.inf, age)"
    )
    customers()[0].to_csv(tmp_path / "d.csv", index=False)
    skipped = trials_on_frameworks(tmp_path, 'model = "f.py"\ndata = "d.csv"')
    assert list(skipped) == [("mlserver", "oip-json")]
    assert "infinite" in skipped["mlserver", "oip-json"]


def test_a_scalar_and_rows_of_unequal_length_travel_everywhere(tmp_path):
    (tmp_path / "f.py").write_text("def predict(x, t):\n    assert t.shape == ()\n    return x * t")
    (tmp_path / "d.json").write_text('{"x": [[1.5, 2], [3]], "t": 2}')
    # TorchServe's long warm-up takes minutes, so only this test has it.
    assert trials_on_frameworks(tmp_path, 'model = "f.py"\ndata = "d.json"', steady="true") == {}


def test_an_exported_program_declares_its_own_inputs(tmp_path):
    code = """
import torch
class Net(torch.nn.Module):
    def forward(self, x, k, *, scale):
        return {"y": (x.bfloat16() * scale * k).sum(1)}
rows = {"x": {0: torch.export.Dim("n")}, "k": None, "scale": None}
example = (torch.ones(4, 2), 3), {"scale": torch.tensor(1.0)}
program = torch.export.export(Net(), *example, dynamic_shapes=rows)
torch.export.save(program, "m.pt2")
torch.save(torch.nn.Linear(2, 2).state_dict(), "weights.pt")
"""
    write(["torch"], [], code, tmp_path)
    model = open_model(str(tmp_path / "m.pt2"))
    assert shown(model.signature.inputs + model.signature.outputs) == (
        "x: float32[n, 2], scale: float32[], y: float32[n]"
    )
    [answer] = model.reference([{"x": np.float32([[1, 2]]), "scale": np.array(2, np.float32)}])
    assert answer["y"].tolist() == [18]
    with pytest.raises(InputError, match=r"torch\.export\.save"):
        open_model(str(tmp_path / "weights.pt"))


def test_text_models_by_name_answer_as_their_own_libraries_do(tmp_path):
    sentiment = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    (tmp_path / "d.txt").write_text("\n".join(SENTENCES))
    code = f"""
import numpy, sentence_transformers as st, transformers
from sentence_transformers import models
texts = [it.strip() for it in {SENTENCES!r}]
model = st.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
numpy.save("embeddings.npy", model.encode(texts))
own = st.SentenceTransformer(modules=[model[0], models.Pooling(384, "cls"), models.Dense(384, 8)])
own.save("own")
numpy.save("own.npy", own.encode(texts))
classify = transformers.pipeline("text-classification", {sentiment!r}, device="cpu")
said = classify(texts, truncation=True)
numpy.save("scores.npy", [it["score"] for it in said])
"""
    write(["torch"], [text.TRANSFORMERS, "sentence-transformers"], code, tmp_path)
    model = open_model("hf:Xenova/all-MiniLM-L6-v2", tmp_path / "d.txt")
    assert list(model.exports) == ["onnx"]
    assert "pooled as sentence-transformers/all-MiniLM-L6-v2" in model.notice
    np.testing.assert_allclose(
        answers(model)["embedding"], np.load(tmp_path / "embeddings.npy"), atol=1e-4
    )
    own = answers(open_model(str(tmp_path / "own"), tmp_path / "d.txt"))
    np.testing.assert_allclose(own["embedding"], np.load(tmp_path / "own.npy"), atol=1e-4)
    said = answers(open_model(f"hf:{sentiment}", tmp_path / "d.txt"))
    assert said["label"].tolist() == ["POSITIVE", "NEGATIVE", "NEGATIVE"]
    np.testing.assert_allclose(said["scores"].max(1), np.load(tmp_path / "scores.npy"), atol=1e-4)


def test_folders_that_mlflow_wrote_answer_as_its_pyfunc_does(tmp_path):
    frame, left = customers()
    frame.drop(columns="plan").assign(left=left).to_csv(tmp_path / "d.csv", index=False)
    code = """
import lightgbm, mlflow, numpy, pandas, xgboost
from sklearn.ensemble import HistGradientBoostingClassifier as Forest
x = pandas.read_csv("d.csv")
y, pins = x.pop("left"), {"pip_requirements": ["mlflow", "numpy==2.0.0"]}
forest = Forest(max_iter=3).fit(x, y)
how = {"serialization_format": "cloudpickle", "pyfunc_predict_fn": "predict_proba"}
mlflow.sklearn.save_model(forest, "a", **how, **pins)
mlflow.xgboost.save_model(xgboost.XGBClassifier(n_estimators=3).fit(x, y), "b", **pins)
boosted = lightgbm.LGBMRegressor(n_estimators=3).fit(x, y)
mlflow.lightgbm.save_model(boosted, "c", **pins)
mlflow.lightgbm.save_model(boosted.booster_, "d", **pins)
for name in "abcd":
    numpy.save(name, mlflow.pyfunc.load_model(name).predict(x))
"""
    libraries = [
        "mlflow-skinny==3.19.0",
        "skops",
        "pandas",
        "lightgbm==4.7.0",
        "xgboost-cpu==3.2.0",
    ]
    write(["sklearn"], libraries, code, tmp_path)
    for name in "abcd":
        given = answers(open_model(str(tmp_path / name), tmp_path / "d.csv"))["output"]
        np.testing.assert_allclose(given, np.load(tmp_path / f"{name}.npy"))


def test_a_pickle_from_a_release_with_no_wheel_names_the_way_out(tmp_path):
    (tmp_path / "m.pkl").write_bytes(b"\x80\x04\x8c\x10_sklearn_version\x94\x8c\x060.22.1\x94.")
    with pytest.raises(InputError, match=r"scikit-learn==0\.22\.1.*--python"):
        open_model(str(tmp_path / "m.pkl"))
