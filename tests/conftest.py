import gc
import ssl
from types import SimpleNamespace

import pytest
import trustme
from hypothesis import settings

import servemark  # noqa: F401 - turns usage tracking off before a test imports ONNX Runtime

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")


def pytest_make_parametrize_id(val, argname):
    """Archives hold the time when they were made, and workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None


def pytest_runtest_setup():
    """Test servers live in this process. A full collection of all that earlier tests left would
    stall them for a third of a second, which a load then measures."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def pki(tmp_path):
    """A private CA, a server context that it signed, and a client certificate."""
    authority = trustme.CA()
    server, client = (
        authority.issue_cert("127.0.0.1", "models.test"),
        authority.issue_cert("client.test"),
    )
    files = SimpleNamespace(**{name: tmp_path / f"{name}.pem" for name in ("ca", "cert", "key")})
    authority.cert_pem.write_to_path(files.ca)
    client.cert_chain_pems[0].write_to_path(files.cert)
    client.private_key_pem.write_to_path(files.key)
    files.server, files.context = server, ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.configure_cert(files.context)
    authority.configure_trust(files.context)
    return files
