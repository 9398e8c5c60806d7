"""Our own stacks answer NVIDIA's own client."""

import subprocess

import pytest
from support import graphs
from support.contract import FILE, echo, running

from servemark.hosting import environments

CLIENT = """
import importlib, sys
import numpy as np
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

kind, address, name = sys.argv[1:]
module = importlib.import_module(f"tritonclient.{kind}")
client = module.InferenceServerClient(address)
as_json = {"as_json": True} if kind == "grpc" else {}
assert client.is_server_live() and client.is_server_ready() and client.is_model_ready(name, "1")
assert client.get_server_metadata(**as_json)["name"] == "servemark"

for options in [{}, {"binary_data": False}] if kind == "http" else [{}]:
    sent, inputs = {}, []
    for spec in client.get_model_metadata(name, **as_json)["inputs"]:
        shape = [3, *map(int, spec["shape"][1:])]
        numbers = np.arange(np.prod(shape)).reshape(shape)
        if spec["datatype"] == "BYTES":
            item = b"\\xff\\0!" if spec["name"] == "file" else "żółw".encode()
            array = np.full(shape, item, object)
        else:
            array = numbers.astype(triton_to_np_dtype(spec["datatype"]))
        sent[spec["name"]] = array
        inputs.append(module.InferInput(spec["name"], shape, spec["datatype"]))
        inputs[-1].set_data_from_numpy(array, **({} if spec["name"] == "file" else options))
    result = client.infer(name, inputs, request_id="r7")
    assert result.get_response(**as_json)["id"] == "r7"
    for key, array in sent.items():
        assert result.as_numpy(f"{key}_out").tolist() == array.tolist(), key
    result = client.infer(name, inputs, "1", [module.InferRequestedOutput("int16_out", **options)])
    assert result.as_numpy("int16_out").tolist() == sent["int16"].tolist()
    assert result.as_numpy("int8_out") is None

try:
    client.infer(name, inputs[1:])
except InferenceServerException as error:
    print(error.status(), error.message())
"""


@pytest.mark.parametrize(
    ("stack", "kind", "status"),
    [("grpcio", "grpc", "INVALID_ARGUMENT"), ("fastapi", "http", "400")],
)
def test_tritonclient_is_answered(stack, kind, status, tmp_path):
    python = environments.provision([], ["tritonclient[grpc,http]==2.75.0"])
    with running(stack, echo(FILE), tmp_path) as server:
        address = server.hosted.endpoints[kind][0].address
        command = [python, "-c", CLIENT, kind, address, "my-model.v2"]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{status} the model takes inputs" in done.stdout


@pytest.mark.parametrize(("kind", "status"), [("grpc", "INVALID_ARGUMENT"), ("http", "400")])
def test_tritonclient_is_answered_by_the_native_server(kind, status, tmp_path):
    python = environments.provision([], ["tritonclient[grpc,http]==2.75.0"])
    with graphs.running("tonic", graphs.echo(), tmp_path) as server:
        command = [python, "-c", CLIENT, kind, server.hosted.endpoints[kind][0].address]
        done = subprocess.run([*command, "my-model.v2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{status} the input int8 is missing" in done.stdout
