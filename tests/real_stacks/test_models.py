"""The exports and users' files that take PyTorch, TensorFlow or a download."""

import io

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images
from support.hosted import provision

from servemark.catalog.models import local, open_model, resnet
from servemark.catalog.packing import PACKAGE
from servemark.catalog.recipe import Site, with_handler
from servemark.catalog.runtimes import RUNTIMES
from servemark.data import read_dataset
from servemark.hosting.bundle import PYTHON, Bundle, start
from servemark.records.planned import Deployment

pytestmark = pytest.mark.timeout(1800)


def ask(model, runtime, folder, inputs):
    artifact = model.exports[RUNTIMES[runtime].format](folder)
    subject = local.Subject(model.name, runtime, artifact, model.requirements, model.options)
    return subject.answer(model.signature, inputs)


def run(parts, extra, code, *arguments):
    local.execute(provision(parts, extra), "-c", f"import sys\n{code}", *arguments)


def shown(signature):
    return ", ".join(map(str, signature.inputs + signature.outputs))


@pytest.fixture(scope="module")
def photos():
    """The two photographs that come with scikit-learn, in the forms that users' files take."""
    china, flower = map(Image.fromarray, load_sample_images().images)
    forms = [
        (china, "JPEG"),
        (flower, "JPEG"),
        (china.rotate(90, expand=True).convert("L"), "JPEG"),
        (flower.resize((101, 150)).convert("RGBA"), "PNG"),
        (flower.convert("P"), "PNG"),
    ]
    files = np.empty(len(forms), object)
    for index, (image, kind) in enumerate(forms):
        image.save(file := io.BytesIO(), kind)
        files[index] = file.getvalue()
    return files


@pytest.mark.parametrize("runtime", ["torch", "tensorflow"])
def test_kmeans_gives_the_reference_clusters(runtime, tmp_path):
    model = open_model("kmeans")
    inputs = [model.sample(rows, rows) for rows in (1, 5000)]
    pairs = zip(model.reference(inputs), ask(model, runtime, tmp_path, inputs), strict=True)
    for right, given in pairs:
        assert given["cluster_index"].tolist() == right["cluster_index"].tolist()


def test_resnet_is_the_model_that_timm_loads(photos, tmp_path):
    for index in range(2):
        (tmp_path / f"{index}.jpg").write_bytes(photos[index])
    code = """
import numpy, timm, torch
from PIL import Image
model = timm.create_model(f"hf-hub:{sys.argv[1]}", pretrained=True).eval()
config = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0}
prepare = timm.data.create_transform(**config)
images = [Image.open(f"{sys.argv[2]}/{index}.jpg").crop((106, 0, 533, 427)) for index in range(2)]
logits = model(torch.stack([prepare(image) for image in images]))
numpy.save(f"{sys.argv[2]}/logits.npy", logits.detach().numpy())
"""
    run(["torch"], ["timm==1.0.32"], code, resnet.REPOSITORY, tmp_path)
    model = open_model("resnet18")
    for variant in (model, model.as_image):
        [ours] = variant.reference([read_dataset(tmp_path, variant.signature).tensors])
        np.testing.assert_allclose(ours["logits"], np.load(tmp_path / "logits.npy"), atol=1e-3)


@pytest.mark.parametrize("runtime", ["torch", "tensorflow"])
@pytest.mark.parametrize("payload", ["tensor", "image"])
def test_resnet_answers_alike_in_every_runtime(runtime, payload, photos, tmp_path):
    model = open_model("resnet18")
    model = model.as_image if payload == "image" else model
    inputs = [model.sample(1, 0), model.sample(3, 1), *[{"image": photos}] * (payload == "image")]
    answers = model.reference(inputs)
    for sent, right, given in zip(
        inputs, answers, ask(model, runtime, tmp_path, inputs), strict=True
    ):
        assert model.compare(sent, right, given) is None
        assert np.array_equal(right["logits"].argmax(1), given["logits"].argmax(1))
    assert model.compare({}, answers[0], {"logits": answers[1]["logits"][:1]})


def test_torch_does_not_fall_back_to_the_cpu(tmp_path, monkeypatch):
    model, runtime = open_model("kmeans"), RUNTIMES["torch"]
    site = Site(
        Deployment("it", "", "torch", device="cuda"), model, model.exports["torch"](tmp_path)
    )
    timer = (PYTHON, "-m", f"{PACKAGE}.guest.inprocess", "inputs", "result")
    with_handler(site, Bundle(timer)).write(tmp_path / "bundle")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with start(tmp_path / "bundle", runtime.python(), {}, tmp_path / "log") as process:
        assert process.guardian.wait() == 1
    assert "PyTorch finds no GPU" in process.log_tail()


def test_a_users_torchscript_takes_its_signature_from_the_data(tmp_path):
    code = """
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding.from_pretrained(torch.tensor([[1.0, 0], [0, 1]]))
    def forward(self, kind, size):
        scores = self.table(kind) * size
        return scores.argmax(1), scores
torch.jit.trace(Net(), (torch.tensor([0]), torch.ones(1, 1))).save(sys.argv[1])
"""
    run(["torch"], [], code, tmp_path / "m.pt")
    np.savez(tmp_path / "d.npz", size=[[2.5], [4]], kind=[1, 0])
    model = open_model(str(tmp_path / "m.pt"), tmp_path / "d.npz")
    assert shown(model.signature) == (
        "kind: int64[n], size: float32[n, 1], output_0: int64[n], output_1: float32[n, 2]"
    )
    [answer] = model.reference([read_dataset(tmp_path / "d.npz", model.signature).tensors])
    assert [array.tolist() for array in answer.values()] == [[1, 0], [[0, 2.5], [4, 0]]]


def test_a_users_savedmodel_with_variables_and_text(tmp_path):
    code = """
import tensorflow as tf
module = tf.Module()
module.scale = tf.Variable(3.0)
specs = [tf.TensorSpec([None, 2], tf.float32, "x"), tf.TensorSpec([None], tf.string, "word")]
serve = lambda x, word: {"y": x * module.scale, "loud": tf.strings.upper(word)}
module.serve = tf.function(serve, input_signature=specs, autograph=False)
tf.saved_model.save(module, sys.argv[1], signatures=module.serve)
"""
    run(["tensorflow"], [], code, tmp_path / "model/1")
    model = open_model(str(tmp_path / "model"))
    assert shown(model.signature) == (
        "word: str[n], x: float32[n, 2], loud: str[n], y: float32[n, 2]"
    )
    inputs = model.sample(2, 0)
    [answer] = model.reference([inputs])
    assert np.array_equal(answer["y"], 3 * inputs["x"])
    assert answer["loud"].tolist() == [word.upper() for word in inputs["word"]]


def test_a_pickle_is_served_by_the_scikit_learn_that_wrote_it(tmp_path):
    code = """
import joblib
from sklearn import compose, linear_model, pipeline, preprocessing
columns = compose.make_column_transformer(
    (preprocessing.StandardScaler(), [0]), remainder="passthrough"
)
model = pipeline.make_pipeline(columns, linear_model.LinearRegression())
joblib.dump(model.fit([[0, 0], [1, 0], [0, 1]], [0, 2, 3]), sys.argv[1])
"""
    run(["sklearn"], ["pandas", "scikit-learn==1.5.2"], code, tmp_path / "m.joblib")
    model = open_model(str(tmp_path / "m.joblib"))
    assert "scikit-learn==1.5.2" in model.requirements
    [answer] = model.reference([{"features": np.ones((1, 2))}])
    assert answer["output"] == pytest.approx([5])


def test_a_function_gets_its_requirements(tmp_path):
    code = "import inflection\ndef predict(words): return [inflection.pluralize(w) for w in words]"
    (tmp_path / "f.py").write_text(code)
    (tmp_path / "requirements.txt").write_text("inflection==0.5.1\n")
    (tmp_path / "d.csv").write_text("word\nmouse\n")
    model = open_model(f"{tmp_path}/f.py", tmp_path / "d.csv", [f"{tmp_path}/requirements.txt"])
    [answer] = model.reference([read_dataset(tmp_path / "d.csv", model.signature).tensors])
    assert answer["output"].tolist() == ["mice"]
