"""Answers TensorFlow Serving's gRPC with the official message classes and TensorFlow itself.

It is no TensorFlow Serving, and says nothing of its speed. The model `echo` gives its inputs back.
Usage: tfserving_grpc_peer.py PORT SAVED_MODEL
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import get_model_metadata_pb2, predict_pb2, prediction_service_pb2_grpc

port, folder = sys.argv[1:]
model = tf.saved_model.load(folder)


class Service(prediction_service_pb2_grpc.PredictionServiceServicer):
    def Predict(self, request, context):  # noqa: N802
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        if request.model_spec.name == "echo":
            outputs = {f"{name}_out": array for name, array in inputs.items()}
        else:
            call = model.signatures[request.model_spec.signature_name]
            outputs = call(**{name: tf.constant(array) for name, array in inputs.items()})
        tensors = {name: tf.make_tensor_proto(value) for name, value in outputs.items()}
        return predict_pb2.PredictResponse(outputs=tensors, model_spec=request.model_spec)

    def GetModelMetadata(self, request, context):  # noqa: N802
        saved = saved_model_pb2.SavedModel.FromString(Path(folder, "saved_model.pb").read_bytes())
        signatures = dict(saved.meta_graphs[0].signature_def)
        reply = get_model_metadata_pb2.GetModelMetadataResponse(model_spec=request.model_spec)
        [field] = request.metadata_field
        reply.metadata[field].Pack(get_model_metadata_pb2.SignatureDefMap(signature_def=signatures))
        return reply


server = grpc.server(ThreadPoolExecutor(1))
prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(), server)
server.add_insecure_port(f"127.0.0.1:{port}")
server.start()
print("ready", flush=True)
server.wait_for_termination()
