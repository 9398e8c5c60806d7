"""Certificates as people make them with openssl. Whatever is lenient, verification is not."""

import datetime
import shlex
import ssl
import subprocess

import grpc
import pytest
import trustme
from support import grpc_server, http_server

import servemark


def openssl(folder, words):
    subprocess.run(["openssl", *shlex.split(words)], cwd=folder, check=True, capture_output=True)


def self_signed(folder, name, subject="localhost", key="ec -pkeyopt ec_paramgen_curve:P-256"):
    files = f"-keyout {name}.key -out {name}.pem"
    openssl(folder, f"req -x509 -newkey {key} -nodes {files} -subj /CN={subject}")
    return folder / f"{name}.pem"


def version_1(folder, name, subject, signer):
    openssl(folder, f"req -newkey rsa:2048 -nodes -keyout {name}.key -out r -subj /CN={subject}")
    openssl(folder, f"x509 -req -in r -CA {signer}.pem -CAkey {signer}.key -out {name}.pem")
    return folder / f"{name}.pem"


def serving(certificate, clients=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    if clients:
        context.load_verify_locations(clients)
        context.verify_mode = ssl.CERT_REQUIRED
    return http_server.serve(ssl=context)


def ok(server, host="localhost", **options):
    url = f"https://{host}:{server.port}"
    return servemark.load(url, concurrency=2, requests=6, **options)["ok"]


@pytest.mark.parametrize(
    "key", ["rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-521", "ed25519"], ids=lambda it: it[-8:]
)
def test_a_self_signed_certificate_is_its_own_authority(key, tmp_path):
    own = self_signed(tmp_path, "own", key=key)
    with serving(own) as server:
        assert ok(server, cacert=own) == ok(server, insecure=True) == 6


def test_version_1_certificates_serve_on_both_sides(tmp_path):
    authority = self_signed(tmp_path, "ca", "authority")
    client = version_1(tmp_path, "client", "someone", "ca")
    with serving(version_1(tmp_path, "server", "localhost", "ca"), authority) as server:
        assert ok(server, cacert=authority, cert=client, key=client.with_suffix(".key")) == 6


def test_an_address_may_stand_in_the_subject_of_a_certificate_that_lists_no_name(tmp_path):
    own = self_signed(tmp_path, "own", "127.0.0.1")
    with serving(own) as server:
        assert ok(server, "127.0.0.1", cacert=own) == 6


def test_grpc_takes_a_self_signed_certificate(tmp_path):
    own = self_signed(tmp_path, "own")
    pair = (own.with_suffix(".key").read_bytes(), own.read_bytes())
    with grpc_server.serve(credentials=grpc.ssl_server_credentials([pair])) as address:
        url = f"grpcs://localhost:{address.partition(':')[2]}/a.B/C"
        assert servemark.load(url, body=b"x" * 100_000, requests=6, cacert=own)["ok"] == 6


@pytest.mark.parametrize(
    ("subject", "host", "trusted", "cause"),
    [
        ("other.test", "localhost", "own", "hostname mismatch"),
        ("127.0.0.2", "127.0.0.1", "own", "IP address mismatch"),
        ("127.0.0.1 -addext subjectAltName=DNS:a.test", "127.0.0.1", "own", "IP address mismatch"),
        ("localhost -addext subjectAltName=DNS:a.test", "localhost", "own", "hostname mismatch"),
        ("localhost", "localhost", "twin", "self-signed"),
        ("127.0.0.1", "127.0.0.1", "twin", "self-signed"),
        ("localhost", "localhost", None, "self-signed"),
    ],
)
def test_a_wrong_name_or_a_stranger_is_refused(subject, host, trusted, cause, tmp_path):
    own, _ = (self_signed(tmp_path, name, subject) for name in ("own", "twin"))
    with serving(own) as server, pytest.raises(servemark.ServemarkError, match=cause):
        ok(server, host, cacert=trusted and tmp_path / f"{trusted}.pem")
    assert server.requests == []


@pytest.mark.parametrize("trusted", ["its authority", "itself"])
def test_an_expired_certificate_is_refused(trusted, tmp_path):
    authority, past = trustme.CA(), datetime.datetime(2020, 1, 1)
    expired = authority.issue_cert("localhost", not_after=past)
    pem = authority.cert_pem if trusted == "its authority" else expired.cert_chain_pems[0]
    pem.write_to_path(tmp_path / "trusted.pem")
    expired.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with (
        http_server.serve(ssl=context) as server,
        pytest.raises(servemark.ServemarkError, match="expired"),
    ):
        ok(server, cacert=tmp_path / "trusted.pem")


def test_the_systems_authorities_can_be_named_in_the_environment(pki, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(pki.ca))
    with http_server.serve(ssl=pki.context) as server:
        assert ok(server, "127.0.0.1") == 6


def test_an_encrypted_key_is_refused_without_a_prompt(pki, tmp_path):
    openssl(tmp_path, "pkey -in key.pem -aes128 -passout pass:secret -out locked.pem")
    with (
        http_server.serve(ssl=pki.context) as server,
        pytest.raises(servemark.InputError, match="not an unencrypted PEM key"),
    ):
        ok(server, "127.0.0.1", cacert=pki.ca, cert=pki.cert, key=tmp_path / "locked.pem")
