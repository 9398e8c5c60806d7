import base64
import contextlib
import time
import uuid
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servemark.core.errors import InputError
from servemark.ghz import template
from servemark.ghz.calls import Call, Crew, UnsettledError
from servemark.ghz.functions import functions_of

N = "{{.RequestNumber}}"


def firsts(calls):
    return [call.messages[0] for call in calls]


def test_unique_values_stay_unique_in_a_timed_run_on_two_threads(send):
    data = [
        {"id": N, "count": n, "name": "{{.UUID}}", "labels": ["{{randomString 24 | upper}}"]}
        | {"photo": "{{randomString 16}}", "at": "{{.Timestamp}}", "wide": "{{.TimestampUnixNano}}"}
        for n in (1, 2, 3)
    ]
    metadata = '{"id": "{{.UUID}}", "at": "{{now.UnixNano}}", "who": "{{.WorkerID}}"}'
    began = time.time()
    _, calls = send("One", "-z 500ms -c 4 --connections 2 --cpus 2", data, "-m", metadata)
    sent = firsts(calls)
    for field in ("id", "name", "labels", "photo"):
        assert len({str(it.get(field)) for it in sent}) == len(sent) >= 4
    for call, it in zip(calls, sent, strict=True):
        assert it["count"] == int(it.get("id", 0)) % 3 + 1
        assert (call.metadata["id"], call.metadata["at"]) == (it["name"], it["wide"])
        assert (uuid.UUID(it["name"]).version, len(base64.b64decode(it["photo"]))) == (4, 12)
        assert began - 1 < datetime.fromisoformat(it["at"]).timestamp() <= time.time()
        assert it["labels"][0].isupper()
    assert {call.metadata["who"] for call in calls} == {"g0c0", "g1c1", "g2c0", "g3c1"}


def test_blanks_make_the_same_message_as_values_in_every_kind_of_field(send):
    def data(number):
        numbers = ("count", "id", "code", "wide", "weight", "price", "serial", "size", "wait_ms")
        return dict.fromkeys(numbers, f"{{{{{number}}}}}") | {
            "name": f'é"\n{{{{printf "%03d" (mul {number} 600)}}}}',
            "delta": f"{{{{sub 1 {number}}}}}",
            "features": [0.5, f"{{{{{number}}}}}", 2, 3],
            "parts": [{"gift": "true"}, {"photo": f"{{{{print {number} | b64enc}}}}"}],
            "shelves": {f"{{{{{number}}}}}": {"name": "a"}, "9": {"id": f"{{{{{number}}}}}"}},
            "extra": {"a": [None, 1, {"b": f"{{{{{number}}}}}"}]},
            "other": {"@type": "type.googleapis.com/shop.Item", "id": f"{{{{{number}}}}}"},
        }

    _, filled = send("One", "-r 100 -z 30ms -c 1", data(".RequestNumber"))
    _, written = send("One", "-n 3 -c 1", [data(n) for n in range(3)])
    assert firsts(filled) == firsts(written)
    assert firsts(filled)[2]["name"] == 'é"\n1200'
    assert send("One", "-z 200ms -c 1", data("(mod (div .RequestNumber 2) 3)"))[1]


def test_cycles_and_small_random_choices_work_in_a_timed_run(send):
    data = {
        "id": N,
        "gift": "{{eq (mod .RequestNumber 3) 1}}",
        "name": '{{index (list "a" "b") (randomInt 0 2)}}{{newUUID}}',
    }
    sent = firsts(send("One", "-z 300ms -c 40", data)[1])
    assert all(it.get("gift", False) == (int(it.get("id", 0)) % 3 == 1) for it in sent)
    assert {it["name"][0] for it in sent} == {"a", "b"}
    assert len({it["name"] for it in sent}) == len(sent)


def test_what_no_blank_expresses_is_rendered_for_a_known_count_and_else_refused(send):
    data = {"name": "{{.UUID | trunc 13}}", "id": "1{{.RequestNumber}}"}
    for flags in ("-n 20 -c 4 --connections 2 --cpus 2", "-r 100 -z 200ms"):
        sent = firsts(send("One", flags, data)[1])
        assert len({it["name"] for it in sent}) == 20
        assert {it["id"] for it in sent} == {f"1{n}" for n in range(20)}
    for flags in ("-z 1s", "-n 100001"):
        with pytest.raises(InputError, match=r"trunc needs a value .* limit is 100,000 calls"):
            send("One", flags, data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_need_be_json_only_after_its_template(encoding, send, tmp_path):
    text = (
        '{"features": [{{range $i := until 3}}{{if $i}},{{end}}{{add $i $.RequestNumber}}{{end}}]}'
    )
    (tmp_path / "data").write_text(text + "\r\n", encoding)
    _, calls = send("One", "-n 2 -c 1", None, "-D", tmp_path / "data")
    assert firsts(calls) == [{"features": [0, 1, 2]}, {"features": [1, 2, 3]}]


@pytest.mark.parametrize("name", ["{{.UUID}}", "{{.UUID | sha1sum}}"])
@pytest.mark.parametrize(("flag", "distinct"), [("", 2), ("--stream-dynamic-messages", 6)])
def test_a_streams_messages_are_filled_anew_only_if_asked(name, flag, distinct, send):
    _, calls = send("Up", f"-n 2 --stream-call-count 3 {flag}", {"name": name})
    names = [message["name"] for call in calls for message in call.messages]
    assert (len(names), len(set(names))) == (6, distinct)


@pytest.mark.parametrize(
    ("data", "says"),
    [
        ({"name": "{{.Nmber}}"}, r"--data, line 1, at \{\{\.Nmber\}\}: a call has no field Nmber"),
        ({"name": "{{bcrypt 1}}"}, "no function bcrypt"),
        ({"name": "{{if 1}}"}, "has no {{end}}"),
        ({"name": "{{`a}}"}, "is not closed"),
        ({"name": "{{$x}}"}, r"\$x is not defined"),
        ({"name": "{{div 1 0}}"}, "division by zero"),
        ({"name": "{{upper}}"}, "upper does not take these arguments"),
        ({"id": "{{.UUID}}"}, "is not a shop.Item"),
        ({"count": "{{.TimestampUnixNano}}"}, "out of range"),
        ({"name": "{{range 999999999999}}{{$a := until 9999}}{{end}}"}, "limit of 1,000,000 steps"),
        ({"name": "{{until 999999999999}}"}, "limit of 1,000,000 steps"),
        ({"name": "{{repeat 999999999999 `a`}}"}, "length of a text"),
        ({"name": "{{$a := `a`}}{{range 99}}{{$a = cat $a $a}}{{end}}"}, "length of a text|steps"),
        ({"name": "{{" + "(" * 200 + "1" + ")" * 200 + "}}"}, "nesting"),
        ({"photo": "images/cat.png"}, "takes bytes in base64"),
        ({"photo": "/home/me/images/cat"}, "takes bytes in base64"),
        ({"parts": [{"photo": "data:image/png;base64,AAAA"}]}, "takes bytes in base64"),
    ],
)
def test_mistakes_and_endless_work_are_refused_before_any_call(data, says, send, shop):
    with pytest.raises(InputError, match=says):
        send("One", "-z 1s", data)
    assert shop.calls == []


def test_each_spelling_of_base64_a_wrapper_and_plain_braces_are_sent(send):
    data = [{"photo": it} for it in ("+/8=", "+/8", "-_8", "+/\n8=")]
    assert firsts(send("One", "-n 4", data)[1]) == [{"photo": "+/8="}] * 4
    assert firsts(send("Word", "-n 1", '"foo"')[1]) == ["foo"]
    assert firsts(send("One", "-n 1", {"name": "{{"})[1]) == [{"name": "{{"}]
    assert firsts(send("One", "-n 1 --disable-template-data", {"name": N})[1]) == [{"name": N}]


WORDS = ["(", ")", "|", "$x", ":=", "=", ".", "$", ".UUID", ".RequestNumber", "1", "-2", "0.5"]
WORDS += ['"%d"', '"a"', '""', "nil", "true", ",", "if", "else", "end", "range", "with", "}}{{"]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(data=st.data())
def test_any_template_is_rendered_or_refused_cleanly(data, shop):
    call = Call(shop.method("shop.Till/One"), Crew(None, 1, 1, False), set())
    functions = functions_of(call, only_go=False)
    first = data.draw(st.sampled_from(sorted(functions)) | st.sampled_from(WORDS))
    text = " ".join(["{{", first, *data.draw(st.lists(st.sampled_from(WORDS), max_size=4)), "}}"])
    with contextlib.suppress(InputError, UnsettledError):
        made = template.render(template.parse(text, "--data", functions), call, functions)
        assert bool(call.pieces(made)) == bool(made)
