"""Triton's ModelStreamInfer, against gRPC's own server and protobuf's own parser."""

import contextlib
import json
import struct
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from google.protobuf import descriptor_pb2, message_factory
from support import grpc_server

import servemark
from servemark.catalog.protocols import protos
from servemark.core.errors import InputError

VLLM = {
    "text_input": ("BYTES", [1]),
    "stream": ("BOOL", [1]),
    "sampling_parameters": ("BYTES", [1]),
    "exclude_input_in_output": ("BOOL", [1]),
}
TENSORRT = {
    "text_input": ("BYTES", [-1, 1]),
    "max_tokens": ("INT32", [-1, 1]),
    "min_tokens": ("INT32", [-1, 1]),
    "end_id": ("INT32", [-1, 1]),
    "top_p": ("FP32", [-1, 1]),
    "seed": ("UINT64", [-1, 1]),
    "stream": ("BOOL", [-1, 1]),
}


@pytest.fixture(scope="module")
def pb():
    file = Path(grpc_server.__file__).with_name("triton_stream.proto")
    compiled = descriptor_pb2.FileDescriptorSet.FromString(
        protos.compile_proto(file, [file.parent])
    )
    found = message_factory.GetMessages(compiled.file)
    return SimpleNamespace(**{name.split(".")[1]: it for name, it in found.items()})


@contextlib.contextmanager
def triton(pb, inputs, ending="final"):
    """Yields its URL, and the inputs of each request."""
    seen = []

    def response(text=None, final=False):
        whole = {"parameters": {"triton_final_response": {"bool_param": final}}}
        if text:
            whole["outputs"] = [{"name": "text_output", "datatype": "BYTES", "shape": [1]}]
            whole["raw_output_contents"] = [struct.pack("<I", len(text)) + text]
        return pb.ModelStreamInferResponse(infer_response=whole).SerializeToString()

    def answer(messages, context):
        message = next(messages)
        if message == b"\x10\1":
            yield pb.RepositoryIndexResponse(models=[{"name": "m"}] * 2).SerializeToString()
            return
        if message == pb.ModelMetadataRequest(name="m").SerializeToString():
            listed = [{"name": n, "datatype": it[0], "shape": it[1]} for n, it in inputs.items()]
            yield pb.ModelMetadataResponse(name="m", inputs=listed).SerializeToString()
            return
        request = pb.ModelInferRequest.FromString(message)
        assert (request.model_name, [it.name for it in request.outputs]) == ("m", ["text_output"])
        for it in request.inputs:
            assert (it.datatype, it.shape) == (inputs[it.name][0], [1] * len(inputs[it.name][1]))
        seen.append({it.name: it.contents.ListFields()[0][1][0] for it in request.inputs})
        time.sleep(0.05)
        yield from (response(b" a") for _ in range(3 if seen[-1]["stream"] else 1))
        if ending == "error":
            yield pb.ModelStreamInferResponse(error_message="out of memory").SerializeToString()
        elif ending and request.parameters["triton_enable_empty_final_response"].bool_param:
            yield response(final=True)

    with grpc_server.serve(answer, shape="stream_stream") as address:
        yield f"grpc://{address}", seen


def load(url, **options):
    return servemark.load(url, protocol="triton-stream", requests=4, **options)


def test_vllm_takes_its_settings_as_json(pb):
    with triton(pb, VLLM) as (url, seen):
        found = load(url, prompt_tokens=200, output_tokens=3, extra={"top_k": 5}, check_answers=2)
    assert (found["ok"], found["stream"]["chunks"], found["answers"]["different"]) == (4, 12, 0)
    assert found["stream"]["ttft_ms"]["min"] >= 50
    assert "uncounted-tokens" in found["flags"]
    assert (len(seen), len({it["text_input"] for it in seen})) == (6, 4)
    assert {len(it["text_input"].split()) for it in seen} == {200}
    wanted = {"max_tokens": 3, "ignore_eos": True, "temperature": 0, "top_k": 5}
    assert json.loads(seen[0]["sampling_parameters"]) == wanted
    assert seen[0]["exclude_input_in_output"]


def test_tensorrt_takes_them_as_tensors(pb, tmp_path):
    (data := tmp_path / "prompts.txt").write_text('Say "é"\n')
    extra = {"top_p": 0.5, "end_id": -1, "seed": 2**63}
    with triton(pb, TENSORRT) as (url, seen):
        found = load(url, data=data, output_tokens=300, extra=extra, stream=False)
        with pytest.raises(InputError, match="Did you mean 'top_p'"):
            load(url, extra={"topp": 1})
    assert (found["ok"], found["stream"]) == (4, None)
    assert seen[0].pop("text_input").decode().endswith('] Say "é"')
    assert seen[0] == {"max_tokens": 300, "min_tokens": 300, "stream": False, **extra}


@pytest.mark.parametrize(("ending", "kind"), [("error", "stream-error"), (None, "truncated")])
def test_a_request_can_fail_on_a_healthy_stream(pb, ending, kind):
    with triton(pb, VLLM, ending) as (url, _):
        assert load(url)["failed"] == {kind: 4}


def test_a_model_of_tensors_is_refused(pb):
    with (
        triton(pb, {"x": ("FP32", [-1, 4])}) as (url, _),
        pytest.raises(InputError, match="oip-grpc"),
    ):
        load(url)
