"""`servemark kmeans fit`, and the model file that it writes."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from support import cli
from typer.testing import CliRunner

from servemark.catalog.models import open_model
from servemark.cli import app
from servemark.core.errors import InputError
from servemark.kmeans import blobs, distances, model_file

CENTRES = np.array([[0.0, 0], [50, 0], [0, 50]])
POINTS = blobs.around(CENTRES, 90, seed=0, spread=1).round(3)
ROWS = [f"{x},{y}" for x, y in POINTS]


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """Runs the command in this process, in a folder where data.csv holds the given lines."""
    monkeypatch.chdir(tmp_path)

    def run(lines, *options):
        (tmp_path / "data.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        arguments = ["kmeans", "fit", "data.csv", "-k", "3", "--out", "model.json", *options]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


def test_writes_a_model_that_can_be_served_with_labels_and_a_plot(tmp_path):
    (tmp_path / "data.csv").write_text("\n".join(["x,y", *ROWS]))
    options = ["--clusters", 3, "--out", "model.json", "--labels", "l.csv", "--plot", "p.PNG"]
    done = cli.run("kmeans", "fit", "data.csv", *options, cwd=tmp_path)
    assert "90 rows of 2 features: 'x', 'y'" in done.stdout
    centroids = model_file.read(tmp_path / "model.json")
    assert distances.nearest(CENTRES, centroids)[1].max() < 1
    [served] = open_model(str(tmp_path / "model.json")).reference([{"features": POINTS}])
    np.testing.assert_array_equal(
        np.loadtxt(tmp_path / "l.csv", skiprows=1), served["cluster_index"]
    )
    with Image.open(tmp_path / "p.PNG") as picture:
        assert picture.format == "PNG"


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (ROWS, []),
        (["\ufeffx;y", *(row.replace(",", ";").replace(".", ",") for row in ROWS)], []),
        (["Shops by place", "", "x,y", *ROWS[:9], "", *ROWS[9:]], []),
        (["name,x,y", *(f"shop,{row}" for row in ROWS)], ["--columns", "x, y"]),
        (
            ['id,"x, km",y', *(f"7,{row}" for row in ROWS)],
            ["--columns", '"x, km"', "--columns", "3"],
        ),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_model(fit, tmp_path, lines, options):
    fit(["x,y", *ROWS])
    clean = (tmp_path / "model.json").read_bytes()
    fit(lines, *options)
    assert (tmp_path / "model.json").read_bytes() == clean


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["x,y", *ROWS[:4], "1.5,", *ROWS[4:]], [], r"(row|line) 6.*'y'"),
        (["name,x,y", *(f"shop,{row}" for row in ROWS)], [], r"(row|line) 2.*'name'"),
        (ROWS[:2], [], "only 2 rows"),
        (ROWS, ["--out", "data.csv"], "would overwrite the data"),
        (ROWS, ["--labels", "./model.json"], "would overwrite the file of --out"),
        (ROWS, ["--labels", "."], "is a folder"),
        (ROWS, ["--plot", "plot.pdf"], r"\.svg or \.png"),
        (ROWS, ["--labels", "data.csv/labels.csv"], "cannot write"),
    ],
)
def test_a_mistake_is_named_and_costs_no_file(fit, tmp_path, lines, options, message):
    (tmp_path / "model.json").write_text("the old model")
    with pytest.raises(InputError, match=message):
        fit(lines, *options)
    assert (tmp_path / "model.json").read_text() == "the old model"
    assert (tmp_path / "data.csv").read_text().splitlines() == lines
    assert len(list(tmp_path.iterdir())) == 2


def test_says_when_clusters_stay_empty_or_iterations_run_out(fit):
    assert "Only 2 of the clusters hold rows" in fit(["1,1", "2,2"] * 5)
    assert "--max-iterations" in fit(ROWS, "--max-iterations", "1")


@pytest.mark.parametrize(
    ("columns", "title"), [("1", "<b>&x"), ("1,2", "<b>&x"), ("1,2,3", "First principal component")]
)
def test_plots_any_number_of_features_and_keeps_names_as_text(fit, tmp_path, columns, title):
    fit(["<b>&x,y,z", *(f"{row},1" for row in ROWS)], "--columns", columns, "--plot", "p.svg")
    texts = list(ElementTree.parse(tmp_path / "p.svg").getroot().itertext())
    assert title in texts
    assert "90 rows in 3 clusters" in texts


def test_a_model_file_keeps_every_bit_and_linfas_is_read_too(tmp_path):
    path, centroids = tmp_path / "model.json", np.random.default_rng(0).normal(size=(4, 3))
    model_file.write(path, centroids)
    assert model_file.read(path).tobytes() == centroids.tobytes()
    array = {"v": 1, "dim": [4, 3], "data": centroids.ravel().tolist()}
    path.write_text(json.dumps({"centroids": array}))
    assert model_file.read(path).tobytes() == centroids.tobytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade"),
        ({"format": "other"}, "not a K-means model"),
        ({"centroids": []}, "no centroids"),
        ({"centroids": [[1, 2], [3]]}, "centroid 1 must be a list as long"),
        ({"centroids": [[1, float("nan")]]}, "centroid 0 holds nan"),
        ({"centroids": {"dim": [2, 2], "data": [1]}}, "holds 1 values"),
    ],
)
def test_a_damaged_model_file_is_explained(tmp_path, change, message):
    path = tmp_path / "model.json"
    path.write_text(json.dumps({"format": "servemark-kmeans", "version": 1} | change))
    with pytest.raises(InputError, match=message):
        model_file.read(path)
