"""Secrets stay out of what is shown and stored, however a server echoes them."""

import base64
import html
import json
import string
import sys
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli, http_server

from servemark.catalog.models import open_model
from servemark.core import secrets
from servemark.core.errors import InputError
from servemark.core.wire import Endpoint, Tls, parse_url, parse_urls
from servemark.engine.redaction import printable, secrets_of
from servemark.hosting import supervisor
from servemark.records import store

TOKEN = "q8Zr/Kx2+Vb7/Wm4+Ty9Lp3Ac=="


def each(escape):
    return lambda text: "".join(c if c.isalnum() else escape(c) for c in text)


ESCAPINGS = {
    "json": lambda text: json.dumps(text)[1:-1],
    "php": lambda text: json.dumps(text)[1:-1].replace("/", r"\/"),
    "dotnet": each(lambda c: rf"\u{ord(c):04X}" if c.isascii() else json.dumps(c)[1:-1]),
    "percent": lambda text: quote(text, safe=""),
    "form": quote_plus,
    "html": html.escape,
    "decimal": each(lambda c: f"&#{ord(c)};"),
    "hexadecimal": each(lambda c: f"&#x{ord(c):X};"),
    "repr": lambda text: repr(f"{text}'\"")[1:-4],
    "bytes": lambda text: repr(f"{text}'\"".encode())[2:-4],
    "octal": each(lambda c: "".join(f"\\{byte:03o}" for byte in c.encode())),
}
escapings = st.lists(st.sampled_from(list(ESCAPINGS)), max_size=3)
tokens = st.text(
    string.ascii_letters + string.digits + "+/=%&\\\"'<>;:_-.é😀", min_size=8, max_size=60
)


def escaped(text, names):
    for name in names:
        text = ESCAPINGS[name](text)
    return text


def shown(text, *headers, query=""):
    return printable(text, secrets_of([Endpoint("http", "h", 1, f"/?{query}", headers)], []))


@settings(max_examples=400)
@given(tokens, escapings)
def test_a_token_is_hidden_whole_under_any_three_escapings(token, names):
    text = shown(f"( {escaped(token, names)} )", ("Authorization", f"Bearer {token}"))
    assert text == "( [hidden] )"


@given(escapings, st.integers(4, len(TOKEN)), st.sampled_from(["", "'", "...", "…", "%2", r"\u00"]))
def test_a_token_that_was_cut_short_is_hidden(names, kept, rest):
    text = shown(f"bad: {escaped(TOKEN[:kept], names)}{rest}", ("x-key", TOKEN))
    assert text.removesuffix(rest) == "bad: [hidden]"


@given(st.integers(0, 40), st.sampled_from([300, 16 << 10]))
def test_our_own_cuts_leave_no_start_of_a_token(before_the_cut, cut):
    filler = "x" if cut == 300 else " "
    assert TOKEN[:4] not in shown(filler * (cut - before_the_cut) + TOKEN, ("x-key", TOKEN))


@pytest.mark.parametrize(
    ("echo", "header", "query"),
    [
        ("hunter2", "Basic " + base64.b64encode(b"ada:hunter2").decode(), ""),
        ("ada:hunter2", "Basic " + base64.b64encode(b"ada:hunter2").decode(), ""),
        ("a1b2c", "theme=dark; session=a1b2c", ""),
        ("pÃ¤sswÃ¶rd", "pässwörd", ""),
        (r"p\xe4ssw\xf6rd", "pässwörd", ""),
        (TOKEN.lower(), TOKEN, ""),
        (TOKEN.replace("+", "-").replace("/", "_"), TOKEN, ""),
        (TOKEN[10:], TOKEN, ""),
        ("s3cr3t", "", "s3cr3t"),
        (TOKEN, "", quote(TOKEN, safe="")),
        (TOKEN.replace("+", " "), "", f"v=1&key={TOKEN}"),
        ("7", "7", ""),
    ],
)
def test_a_part_or_a_decoded_form_is_hidden(echo, header, query):
    assert shown(f"no: {echo}!", ("authorization", header), query=query) == "no: [hidden]!"


def test_the_rest_of_a_message_stays_readable():
    text = r"401: send a Bearer token in session as application/json, 100% \"valid\" &amp; 17 long"
    headers = ("Authorization", f"Bearer {TOKEN}"), ("Accept", "application/json"), ("n", "7")
    assert shown(text, *headers, ("Cookie", "session=0a9b8c7d")) == text


@given(st.text())
def test_any_text_can_be_searched(text):
    assert shown(text + r"\ud800 \U00ffffff \u{110000} &#0; %ff", ("x", text)).isprintable()


@pytest.mark.parametrize("url", ["ada:hunter2@host/p", "http://ada:hunter2/x@host", "host?hunter2"])
def test_a_mistyped_url_or_header_is_not_repeated_with_its_password(url):
    with pytest.raises(InputError) as in_url:
        parse_url(url)
    with pytest.raises(InputError) as in_header:
        parse_urls(["http://host"], Tls(), (("Authorization hunter2", "x"),))
    assert "hunter2" not in f"{in_url.value} {in_header.value}"


def test_an_index_loses_its_password_and_ssh_keeps_its_user():
    assert secrets.without_passwords("a @ https://me:pw@host/a.whl") == "a @ https://host/a.whl"
    assert "git@host" in secrets.without_passwords("a @ git+ssh://git@host/a")


def test_the_environments_credentials_stay_out_of_a_servers_log(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", TOKEN)
    monkeypatch.setenv("DATABASE", "postgres://ada:correct-horse@db/x")
    program = (
        "import os, urllib.parse as p; print('x' * (2**20 - 200)); print('got', *map(p.quote, "
    )
    program += "[os.environ['HUB_TOKEN'], os.environ['DATABASE']] * 5))"
    with supervisor.supervise(
        [sys.executable, "-c", program], tmp_path, tmp_path / "log"
    ) as server:
        server.guardian.wait()
        tail = server.log_tail()
    for text in (tail[-1000:], (tmp_path / "log").read_text()[-1000:]):
        assert "got" in text
        assert not [part for part in ("q8Zr", "Vb7", "Lp3Ac", "horse") if part in text]


def test_a_models_error_does_not_quote_the_environments_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", TOKEN)
    (tmp_path / "m.py").write_text("import os\nraise OSError('denied ' + os.environ['HUB_TOKEN'])")
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match=r"denied \[hidden\]"):
        open_model(f"{tmp_path}/m.py:predict", tmp_path / "rows.csv")


@pytest.mark.parametrize("status", [200, 401])
def test_an_echo_reaches_neither_the_terminal_nor_the_folder(status, tmp_path):
    async def echo(request, writer):
        said = f"{request.headers['authorization']} {request.path}"
        forms = (ESCAPINGS[name](said) for name in ("php", "dotnet", "percent"))
        return http_server.reply(" ".join(forms).encode(), status)

    (tmp_path / "right").write_text("fine")
    options = "--header", f"Authorization: Bearer {TOKEN}", "--expect", "right", "--out", "out"
    with http_server.serve(echo) as server:
        done = cli.run(
            "load", f"{server.url}/?Nd5/Ue6+Hs", *options, "-n", 3, cwd=tmp_path, status=1
        )
    text = done.stdout + done.stderr + repr(store.read(tmp_path / "out"))
    assert "[hidden]" in text
    assert not [part for part in ("q8Zr", "Vb7", "Lp3Ac", "Nd5", "Ue6") if part in text]
