"""The clustering service, written apart from servemark's, with a fault on request.

Usage: clustering_server.py PORT MODEL_FILE FAULT
"""

import itertools
import json
import math
import os
import signal
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

port, model_file, fault = sys.argv[1:]
centroids = json.loads(Path(model_file).read_text())["centroids"]
served = itertools.count()

if fault == "swapped":
    centroids[3], centroids[7] = centroids[7], centroids[3]
if fault == "wont-start":
    sys.exit("no licence for <b>this</b> model")
if fault == "never-listens":
    print("still loading")
    time.sleep(600)
if fault == "stubborn":
    # Leaves a child in a session of its own, and neither of them heeds SIGTERM.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["sleep", "600"], start_new_session=True)


def predict(body, context):
    count = next(served)
    if count > 150 and fault == "dies":
        print("out of memory, sorry")
        os.kill(os.getpid(), signal.SIGKILL)
    if count > 150 and fault == "hangs":
        time.sleep(600)
    point = struct.unpack("<2d", body[2:])
    cluster = min(range(len(centroids)), key=lambda index: math.dist(point, centroids[index]))
    return bytes([8, 99 - cluster if count > 150 and fault == "wrong-under-load" else cluster])


server = grpc.server(ThreadPoolExecutor(4))
methods = {"Predict": grpc.unary_unary_rpc_method_handler(predict)}
server.add_registered_method_handlers("ml.ClusteringService", methods)
server.add_insecure_port(f"127.0.0.1:{port}")
server.start()
server.wait_for_termination()
