"""Files of prompts, lengths, and the JSON that carries them."""

import base64
import json
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servemark.catalog.llm import lengths, reading, rest
from servemark.catalog.llm.composing import said
from servemark.catalog.llm.protocol import Ask, Manner
from servemark.core.errors import InputError

ONE, TWO = "What is a cat, in short?", "Name the café's three rivers"
SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": ONE}
VALUES = st.recursive(
    st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def read(tmp_path, name, text, encoding="utf-8"):
    (path := tmp_path / name).write_bytes(text.encode(encoding))
    return reading.read(path, 10)


def texts(ask):
    return [text.parts[0] for text in ask.texts]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", f"{ONE}\r\n\r\n {TWO}\r\n"),
        ("prompts", f"{ONE}\n{TWO}"),
        ("a.jsonl", f'{{"Prompt": "{ONE}"}}\r\n\r\n{{"id": 2, "text": "{TWO}"}}\r\n'),
        ("a.jsonl", f'"{ONE}"\n{{"body": {{"prompt": "{TWO}"}}}}'),
        ("a.jsonl", f'["{ONE}"]\n["{TWO}"]'),
        ("a.JSON", f'[\n "{ONE}",\n {{"prompt": "{TWO}"}}\n]'),
        ("a.json", f'{{"prompts": ["{ONE}", "{TWO}"]}}'),
        ("a.json", f'{{\n "prompt": "{ONE}"\n}}\n{{\n "prompt": "{TWO}"\n}}\n'),
        ("a.txt", f'{{"prompt": "{ONE}"}}\n{{"prompt": "{TWO}"}}'),
        ("a.csv", f'id,Prompt,topic\n1,"{ONE}",a b c\n\n2,{TWO},d e f\n'),
        ("a.csv", f"id;prompt\r\n1;{ONE}\r\n2;{TWO}\r\n"),
    ],
)
def test_prompts_are_read_as_people_save_them(tmp_path, name, text, encoding):
    assert [texts(it) for it in read(tmp_path, name, text, encoding)] == [[ONE], [TWO]]


def test_a_conversation_ends_with_what_awaits_an_answer(tmp_path):
    turns = [{"from": who, "value": who} for who in ("gpt", "human", "gpt", "human", "gpt")]
    records = [
        {"conversations": turns},
        {"conversations": []},
        {"messages": [SYSTEM, USER, {"role": "assistant", "content": "No."}], "max_tokens": 7},
    ]
    first, second = read(tmp_path, "a.json", json.dumps(records))
    assert texts(first) == ["human", "gpt", "human"]
    assert (texts(second), second.output_tokens) == (["Be brief.", ONE], 7)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt": "cut', "line 3.* not valid JSON"),
        ('{"answer": "a"}', "line 3 has no prompt"),
        ('{"prompt": 5}', "line 3 has no prompt"),
        ('{"messages": [{"content": "a"}]}', "line 3 has a message without a role"),
        ('{"prompt": "a", "max_tokens": -1}', "line 3: max_tokens"),
        ("[" * 100_000, "nests deeper"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "a.jsonl", f'{{"prompt": "a"}}\n\n{line}\n')


def test_distributions_have_their_bounds_mean_and_deviation():
    even, normal = (lengths.drawn("-", it, 1000, 0) for it in ("100..400", "200 ~ 50"))
    assert (min(even), max(even), statistics.fmean(even)) == (100, 400, pytest.approx(250, abs=0.1))
    assert (statistics.fmean(normal), round(statistics.stdev(normal))) == (200, 50)
    assert even != sorted(even)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text(), VALUES)
def test_any_text_and_any_extra_field_stay_what_they_were(text, value):
    request = rest.CHAT.encode(Ask((said("user", text),)), Manner(text, extra={"more": value}))
    body = json.loads(b"".join(request.script.messages[0]))
    assert (body["model"], body["messages"][0]["content"], body["more"]) == (text, text, value)


@pytest.mark.parametrize(
    ("vectors", "right"),
    [
        ([[0.5, 1], [1, 2]], True),
        ([base64.b64encode(bytes(8)).decode(), [1, 2]], True),
        ([[1, 2], [1]], False),
        ([[1, None], [1, 2]], False),
        ([[1, float("nan")], [1, 2]], False),
        ([None, None], False),
    ],
)
def test_vectors_are_finite_and_of_one_length(vectors, right):
    reply = json.dumps({"data": [{"embedding": it} for it in vectors]}).encode()
    assert (rest.EMBEDDINGS.judge(reply, 2) is None) == right
