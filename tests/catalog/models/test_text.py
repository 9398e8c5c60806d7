"""Text models, on a tiny one whose answers can be worked out by hand."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.tables import answers, save_graph, shown
from tokenizers import Tokenizer, models, pre_tokenizers

from servemark.catalog.models import open_model
from servemark.catalog.runtimes.loaders import text
from servemark.core.errors import InputError

WORDS = ["[PAD]", "[UNK]", "good", "bad", "film", "very"]
TABLE = np.float32([[9, 9], [0, 0], [1, 0], [-1, 0], [0, 2], [3, 4]])
SENTENCES = ["good film", "very, very bad film", "NA"]
TOKENS = [[2, 4], [5, 1, 5, 3, 4], [1]]
EMBED = "(float[n,m,2] last_hidden_state) {last_hidden_state = Gather(table, input_ids)}"
CLASSIFY = """(float[n,2] logits) <int64[1] one = {1}, int64[1] two = {2}> {
    mask = Cast<to=1>(attention_mask) weights = Unsqueeze(mask, two)
    rows = Gather(table, input_ids) kept = Mul(rows, weights)
    logits = ReduceSum<keepdims=0>(kept, one)
}"""


def folder_of(folder, body=EMBED, **settings):
    graph = save_graph(
        f"g (int64[n,m] input_ids, int64[n,m] attention_mask) => {body}", folder / "model.onnx"
    )
    model = onnx.load(graph)
    model.graph.initializer.append(numpy_helper.from_array(TABLE, "table"))
    onnx.save(model, graph)
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=128)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, content in settings.items():
        path = folder / {"pooling": "1_Pooling/config.json"}.get(name, f"{name}.json")
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))
    (folder / "d.txt").write_text("\r\n\r\n".join(SENTENCES))
    return str(folder)


def modules(*kinds):
    paths = {"Transformer": "", "Pooling": "1_Pooling"}
    return [
        {"type": f"sentence_transformers.models.{it}", "path": paths.get(it, it)} for it in kinds
    ]


@pytest.mark.parametrize(
    ("pooling", "pooled"),
    [
        ({"pooling_mode_cls_token": True}, lambda rows: rows[0]),
        (
            {"pooling_mode_max_tokens": True, "pooling_mode_mean_tokens": True},
            lambda rows: np.r_[rows.max(0), rows.mean(0)],
        ),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda rows: rows.sum(0) / len(rows) ** 0.5),
        (
            {"pooling_mode_weightedmean_tokens": True},
            lambda rows: np.average(rows, 0, range(1, len(rows) + 1)),
        ),
        ({"pooling_mode": "lasttoken"}, lambda rows: rows[-1]),
    ],
)
def test_embeddings_use_the_models_own_pooling(tmp_path, pooling, pooled):
    folder = folder_of(tmp_path, modules=modules("Transformer", "Pooling"), pooling=pooling)
    model = open_model(folder, tmp_path / "d.txt")
    right = [pooled(TABLE[tokens]) for tokens in TOKENS]
    np.testing.assert_allclose(answers(model)["embedding"], right, rtol=1e-6)
    assert not model.notice


def test_the_models_length_limit_and_normalising_apply(tmp_path):
    folder = folder_of(
        tmp_path,
        modules=modules("Transformer", "Pooling", "Normalize"),
        pooling={"pooling_mode_mean_tokens": True},
        sentence_bert_config={"max_seq_length": 1, "do_lower_case": True},
    )
    given = answers(open_model(folder), {"text": np.array(["VERY bad"], object)})
    np.testing.assert_allclose(given["embedding"], [[0.6, 0.8]])


def test_with_no_pooling_named_the_mean_is_served_and_said(tmp_path):
    model = open_model(folder_of(tmp_path), tmp_path / "d.txt")
    assert shown(model.signature.inputs + model.signature.outputs) == (
        "text: str[n], embedding: float32[n, 2]"
    )
    np.testing.assert_allclose(answers(model)["embedding"][0], [0.5, 1])
    assert "mean of its tokens" in model.notice


def test_a_classifier_gives_its_labels_and_scores(tmp_path):
    config = {"architectures": ["BertForSequenceClassification"], "id2label": {0: "no", 1: "yes"}}
    model = open_model(folder_of(tmp_path, CLASSIFY, config=config), tmp_path / "d.txt")
    given, logits = answers(model), np.array([TABLE[tokens].sum(0) for tokens in TOKENS])
    assert given["label"].tolist() == ["yes", "yes", "no"]
    np.testing.assert_allclose(
        given["scores"], np.exp(logits) / np.exp(logits).sum(1)[:, None], 1e-6
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.txt", "\n".join(SENTENCES).encode("utf-16")),
        ("d.csv", b'id,Review,stars\n1,good film,5\n2,"very, very bad film",1\n3,NA,2\n'),
        ("d.csv", b"lang;text\nen;good film\nen;very, very bad film\nen;NA\n"),
        ("d.jsonl", "\n".join(map(json.dumps, SENTENCES)).encode()),
        (
            "d.jsonl",
            "\n".join(
                json.dumps({"body": it, "tags": ["a"], "by": {"id": 1}}) for it in SENTENCES
            ).encode(),
        ),
    ],
    ids=range(5),
)
def test_sentences_come_from_lines_tables_and_records(tmp_path, name, content):
    folder = folder_of(tmp_path)
    (tmp_path / name).write_bytes(content)
    assert open_model(folder, tmp_path / name).data.tensors["text"].tolist() == SENTENCES


def test_a_sentence_is_run_at_about_its_own_length_whatever_shares_its_batch(tmp_path):
    folder_of(tmp_path)
    shapes, feeds = (
        [],
        [
            {"name": it, "dtype": "int64", "shape": [-1, -1]}
            for it in ("input_ids", "attention_mask")
        ],
    )

    def forward(tokens):
        shapes.append(tokens["input_ids"].shape)
        return {"last_hidden_state": TABLE[tokens["input_ids"]]}

    recipe = open_model(str(tmp_path)).options["text"]
    call = text.around(
        forward, feeds, (tmp_path / "tokenizer.json").read_text(), recipe, False
    ).call
    given = call({"text": ["film " * 60, "good " * 4, "bad " * 5]})["embedding"]
    assert shapes == [(2, 5), (1, 60)]
    assert given.tolist() == TABLE[[4, 2, 3]].tolist()


def test_what_is_no_text_model_or_no_sentence_is_explained(tmp_path):
    folder = folder_of(tmp_path)
    (tmp_path / "d.csv").write_text("question,answer\nis it a good film,it is very bad\n")
    with pytest.raises(InputError, match=r"'question', 'answer'.*call the one to send 'text'"):
        open_model(folder, tmp_path / "d.csv")
    folder_of(tmp_path, config={"architectures": ["GPT2LMHeadModel"]})
    with pytest.raises(InputError, match="must embed or classify"):
        open_model(folder)
    with pytest.raises(InputError, match="hf:OWNER/NAME"):
        open_model("hf:../x")
