"""Asking a server for a model's signature, through headers, a path prefix and TLS."""

import contextlib
import http.server
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import pytest

from servemark.catalog.protocols import PROTOCOLS, protos
from servemark.core.errors import ServemarkError
from servemark.core.tensors import Signature, TensorSpec
from servemark.core.wire import Endpoint, Tls
from servemark.hosting.ports import free_ports
from servemark.measure import asking

KEY = (("X-Key", "hunter2"),)
EXPECTED = Signature((TensorSpec("x", "float32", (-1, 3)),), (TensorSpec("y", "str", (-1,)),))
OIP = {
    "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}],
    "outputs": [{"name": "y", "datatype": "BYTES", "shape": [-1]}],
}
SIGNATURE_DEF = {
    "inputs": {
        "x": {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": "-1"}, {"size": "3"}]}}
    },
    "outputs": {"y": {"dtype": "DT_STRING", "tensor_shape": {"dim": [{"size": "-1"}]}}},
}
PAGES = {
    "/api/v2/models/m?k=1": OIP,
    "/api/v2/models/bare?k=1": {"name": "bare", "inputs": []},
    "/api/v2/models/odd?k=1": [1],
    "/api/v1/models/m/metadata?k=1": {
        "metadata": {"signature_def": {"signature_def": {"serving_default": SIGNATURE_DEF}}}
    },
}


class Pages(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers["X-Key"] == "hunter2"
        self.send_response(200 if allowed and self.path in PAGES else 404 if allowed else 401)
        self.end_headers()
        self.wfile.write(json.dumps(PAGES.get(self.path, "no page for hunter2")).encode())


@pytest.fixture
def rest(pki):
    with http.server.HTTPServer(("127.0.0.1", 0), Pages) as server:
        server.socket = pki.context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        tls = Tls(pki.ca, server_name="models.test")
        yield Endpoint("http", "127.0.0.1", server.server_port, "/api/?k=1", headers=KEY, tls=tls)
        server.shutdown()


@pytest.mark.parametrize("name", ["oip-json", "tfserving-json"])
def test_over_rest(rest, name):
    for server in (rest, replace(rest, tls=Tls(verify=False))):
        assert asking.signature(server, PROTOCOLS[name], "m") == EXPECTED


@pytest.mark.parametrize(
    ("change", "model", "cause"),
    [
        ({"headers": ()}, "m", "HTTP 401"),
        ({"tls": Tls()}, "m", "certificate"),
        ({}, "absent", "HTTP 404"),
        ({}, "odd", "describes no model"),
    ],
)
def test_a_failure_names_its_cause_and_no_secret(rest, change, model, cause):
    with pytest.raises(ServemarkError, match=cause) as caught:
        asking.signature(replace(rest, **change), PROTOCOLS["oip-json"], model)
    assert "hunter2" not in str(caught.value) and "k=1" not in str(caught.value)


def test_over_grpc_with_a_client_certificate(pki):
    def metadata(_, context):
        if dict(context.invocation_metadata()).get("x-key") != "hunter2":
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "")
        return protos.own_message("inference", "inference.ModelMetadataResponse")(
            **OIP
        ).SerializeToString()

    server = grpc.server(ThreadPoolExecutor(1))
    handlers = {"ModelMetadata": grpc.unary_unary_rpc_method_handler(metadata)}
    server.add_registered_method_handlers("inference.GRPCInferenceService", handlers)
    pair = (pki.server.private_key_pem.bytes(), pki.server.cert_chain_pems[0].bytes())
    keys = grpc.ssl_server_credentials([pair], pki.ca.read_bytes(), require_client_auth=True)
    port = server.add_secure_port("127.0.0.1:0", keys)
    endpoint = Endpoint("grpc", "127.0.0.1", port, headers=KEY, tls=Tls(pki.ca, pki.cert, pki.key))
    protocol, unverified = PROTOCOLS["oip-grpc"], replace(endpoint.tls, ca_file=None, verify=False)
    with contextlib.ExitStack() as stack:
        server.start()
        stack.callback(server.stop, 0)
        assert asking.signature(endpoint, protocol, "m") == EXPECTED
        assert asking.signature(replace(endpoint, tls=unverified), protocol, "m") == EXPECTED
        with pytest.raises(ServemarkError, match="UNAUTHENTICATED"):
            asking.signature(replace(endpoint, headers=()), protocol, "m")


@pytest.mark.parametrize("name", [name for name, it in PROTOCOLS.items() if it.read_signature])
def test_a_closed_port_is_one_clear_error(name):
    protocol = PROTOCOLS[name]
    with pytest.raises(ServemarkError, match="refused"):
        asking.signature(Endpoint(protocol.transport, "127.0.0.1", *free_ports(1)), protocol, "m")
