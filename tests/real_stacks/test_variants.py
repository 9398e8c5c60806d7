"""Variants that take PyTorch, Hugging Face, MLflow or an environment of the model's own."""

import numpy as np
import pandas as pd
import pytest
from support import cli
from support.converted import shoppers
from support.hosted import provision

from servemark.catalog.models import local, open_model
from servemark.catalog.variants import offered
from servemark.experiment.variants import open_variants
from servemark.hosting import interpreters

pytestmark = pytest.mark.timeout(1800)
THINGS = ["film", "meal", "hotel room", "phone", "concert", "book", "train ride", "haircut"]
VERDICTS = ["was a delight", "was dull and far too long", "is the best yet", "broke my heart"]


def write(python, code, folder):
    local.execute(python, "-c", f"import os, sys\nos.chdir(sys.argv[1])\n{code}", folder)


def fidelities(model, data=None, labels=None):
    opened = open_variants(model, data, offered(model), labels)
    assert all(it.model.signature == model.signature for it in opened)
    assert [it.fidelity.reason for it in opened if it.fidelity.status == "failed"] == []
    return {it.name: it.fidelity for it in opened}


@pytest.fixture
def reviews(tmp_path):
    rows = [(f"The {thing} {verdict}.", thing) for thing in THINGS for verdict in VERDICTS]
    pd.DataFrame(rows, columns=["text", "topic"]).to_csv(tmp_path / "reviews.csv", index=False)
    return tmp_path / "reviews.csv"


def test_torchscript_and_exported_programs_convert(tmp_path):
    code = """
import numpy, torch
torch.manual_seed(0)
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(8, 64), torch.nn.Linear(64, 3)
    def forward(self, x):
        hidden = self.first(x).relu()
        return {"logits": self.second(hidden), "size": hidden.sum(1)}
net, rows = Net().eval(), torch.randn(200, 8)
numpy.save("rows.npy", rows.numpy())
torch.jit.trace(net, rows, strict=False).save("script.pt")
free = {"x": {0: torch.export.Dim("n")}}
torch.export.save(torch.export.export(net, (rows,), dynamic_shapes=free), "program.pt2")
"""
    write(provision(["torch"]), code, tmp_path)
    for file in ("script.pt", "program.pt2"):
        found = fidelities(
            open_model(str(tmp_path / file), tmp_path / "rows.npy"), tmp_path / "rows.npy"
        )
        assert [it.status for it in found.values()] == ["exact", "exact", "lossy"]
        assert 0 < found["onnx-int8"].loss < 0.1


def test_minilm_has_int8s_gain_and_loss_from_one_command(reviews, tmp_path):
    model = ["--model", "hf:Xenova/all-MiniLM-L6-v2", "--data", reviews, "--labels", "topic"]
    variants = ["--variant", "original", "--variant", "onnx-int8"]
    load = ["--stack", "fastapi", "--protocol", "oip-json", "--quick", "--repeat", 1]
    done = cli.run("run", *model, *variants, *load, "--out", tmp_path / "out")
    assert "onnx-int8's answers depend on the rest of the batch" in done.stderr
    report = cli.report(tmp_path / "out")
    assert [(it["variant"], it["status"]) for it in report["trials"]] == [
        ("original", "ok"),
        ("onnx-int8", "ok"),
    ]
    int8 = report["variants"][1]
    assert (int8["status"], int8["rows"], int8["measure"]) == ("lossy", 32, "cosine")
    assert int8["loss"] == pytest.approx(1 - int8["cosine_mean"])
    assert 0.95 < int8["cosine_worst"] < int8["cosine_mean"] < 1
    assert int8["neighbours"] > 0.8


def test_a_text_model_converts_from_its_weights(reviews):
    found = fidelities(open_model("hf:sentence-transformers/all-MiniLM-L6-v2", reviews), reviews)
    assert [it.status for it in found.values()] == ["exact", "exact", "lossy"]
    assert found["onnx-int8"].loss < 0.1


def test_resnets_convolutions_are_quantised_for_tensors_and_files():
    original = open_model("resnet18")
    _, int8 = open_variants(original, None, offered(original))
    assert (int8.fidelity.status, int8.fidelity.generated) == ("lossy", True)
    assert int8.model.batch_effect is None
    files = [original.as_image.sample(2, 0)]
    right, given = (it.as_image.reference(files)[0]["logits"] for it in (original, int8.model))
    assert 0.9 < np.corrcoef(right.ravel(), given.ravel())[0, 1] < 1


def test_an_older_scikit_learn_converts_and_its_environment_stays_as_it_is(tmp_path):
    rows, targets = shoppers(500, 0)
    rows.assign(y=targets["three"]).to_csv(data := tmp_path / "rows.csv", index=False)
    code = """
import joblib, pandas
from sklearn import compose, decomposition, ensemble, impute, pipeline, preprocessing
x = pandas.read_csv("rows.csv")
y = x.pop("y")
numbers = pipeline.make_pipeline(
    impute.SimpleImputer(), preprocessing.StandardScaler(), decomposition.PCA(2)
)
texts = preprocessing.OneHotEncoder(min_frequency=20)
steps = compose.make_column_transformer((numbers, ["age", "debt"]), (texts, ["plan", "zone"]))
model = pipeline.make_pipeline(steps, ensemble.RandomForestClassifier(9, random_state=0))
joblib.dump(model.fit(x, y), "m.joblib")
"""
    python = provision(["sklearn"], ["pandas", "scikit-learn==1.3.2", "numpy<2"])
    write(python, code, tmp_path)
    options = {"predict_with": "predict_proba", "python": python}
    found = fidelities(open_model(str(tmp_path / "m.joblib"), data, **options), data, "y")["onnx"]
    assert (found.status, found.score_change) == ("exact", 0)
    assert found.options == ("--variant", "onnx", "--python", str(python))
    assert "lacks onnx" in interpreters.lacks(python, ["onnx"])
