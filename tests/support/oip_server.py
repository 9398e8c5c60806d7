"""The checksum model over OIP's JSON, with a known cost per request.

Usage: oip_server.py PORT SLOTS SECONDS [cache | slow-start | drift]
"""

import asyncio
import itertools
import json
import sys
import time

import http_server
import numpy as np

from servemark.catalog.models import open_model

port, slots, seconds, quirk = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), sys.argv[4:]
model, known, served, free = (
    open_model("checksum"),
    set(),
    itertools.count(),
    asyncio.Semaphore(slots),
)


async def infer(request, writer):
    number, cost = next(served), seconds
    if quirk == ["cache"] and request.body in known:
        cost = 0
    if quirk == ["slow-start"] and number < 20:
        cost *= 5
    if quirk == ["drift"]:
        cost *= 1 + number / 200
    known.add(request.body)
    [tensor] = json.loads(request.body)["inputs"]
    inputs = {tensor["name"]: np.array(tensor["data"], np.float32).reshape(tensor["shape"])}
    [(name, answer)] = model.reference([inputs])[0].items()
    async with free:
        await asyncio.sleep(cost)
    output = {"name": name, "datatype": "INT32", "shape": answer.shape, "data": answer.tolist()}
    return http_server.reply(json.dumps({"model_name": "model", "outputs": [output]}).encode())


with http_server.serve(infer, port=port):
    time.sleep(3600)
