import numpy as np
import pytest
from support.contract import Contract, echo, running


@pytest.fixture(scope="module", params=["grpcio", "fastapi"])
def stack(request):
    return request.param


class TestLightStacks(Contract):
    def test_a_bad_request_does_not_fail_its_batch(self, stack, tmp_path):
        with running(stack, echo(), tmp_path, max_batch=4, batch_wait_s=0.2) as server:
            inputs = server.samples(4)
            inputs[1]["int8"] = np.full((1, 2), 13, "int8")
            inputs[2]["int8"] = np.zeros((1, 2), "int16")
            result, _ = server.send(server.protocols[0], inputs, concurrency=4)
        assert (result.ok, result.failed_by_kind) == (2, {"server-error": 1, "bad-request": 1})
