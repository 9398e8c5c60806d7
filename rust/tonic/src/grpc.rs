//! `inference.GRPCInferenceService`. A unary call needs none of tonic's layers, so it has none.

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response};
use prost::Message;

use crate::app::App;
use crate::body::{Upload, Whole};
use crate::config::Spec;
use crate::metrics::Route;
use crate::protobuf;
use crate::refusal::{Kind, Outcome, bad};
use crate::signature::Signature;
use messages::model_metadata_response::TensorMetadata;

#[allow(dead_code, reason = "ModelInfer's messages only serve the tests of `protobuf`")]
pub mod messages {
    tonic::include_proto!("inference");
}

pub const SERVICE: &str = "inference.GRPCInferenceService";
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/inference.bin"));
/// A message follows a byte that says if it is compressed, and four of its length.
const PREFIX: usize = 5;

/// The method of our service that a path names.
pub fn method(path: &str) -> Option<&str> {
    path.strip_prefix('/')?.strip_prefix(SERVICE)?.strip_prefix('/')
}

pub async fn answer(app: &App, request: Request<Upload>) -> Outcome<Response<Whole>> {
    let (uri, body) = (request.uri().clone(), request.into_body());
    let mut framed = match method(uri.path()).unwrap_or_default() {
        "ModelInfer" => app.metrics.begin(Route::Grpc).end(infer(app, body).await)?,
        other => {
            let (method, ready) = (other.to_owned(), app.is_ready());
            app.read(body, move |signature, body| about(signature, &method, unframe(body)?, ready))
                .await?
        }
    };
    let length = u32::try_from(framed.len() - PREFIX)
        .map_err(|_| Kind::TooLarge.because("the reply is larger than max: 4 GiB"))?;
    framed[1..PREFIX].copy_from_slice(&length.to_be_bytes());
    let mut response = Response::new(Whole::grpc(app.budget.hold(framed)));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
    Ok(response)
}

fn unframe(body: &[u8]) -> Outcome<&[u8]> {
    match body.split_first_chunk::<PREFIX>() {
        Some(([1, ..], _)) => Err(Kind::Unsupported.because("the server takes no compression")),
        Some((&[0, ref length @ ..], message))
            if u32::from_be_bytes(*length) as usize == message.len() =>
        {
            Ok(message)
        }
        _ => Err(bad!("the call must hold exactly one whole message")),
    }
}

async fn infer(app: &App, body: Upload) -> Outcome<Vec<u8>> {
    let (inputs, wishes) = app.read(body, |it, body| protobuf::read(it, unframe(body)?)).await?;
    let outputs = app.predict(inputs).await?;
    let mut framed = vec![0; PREFIX];
    protobuf::write(&app.signature, wishes, &outputs, &mut framed);
    Ok(framed)
}

fn about(signature: &Signature, method: &str, request: &[u8], ready: bool) -> Outcome<Vec<u8>> {
    if method.starts_with("Model") {
        // ModelMetadataRequest has the same fields.
        let named =
            messages::ModelReadyRequest::decode(request).map_err(|error| bad!("{error}"))?;
        signature.require(named.name.as_bytes(), named.version.as_bytes())?;
    }
    let described = |spec: &Spec| TensorMetadata {
        name: spec.name.clone(),
        datatype: spec.dtype.datatype().into(),
        shape: spec.shape.clone(),
    };
    let message = match method {
        "ServerLive" => messages::ServerLiveResponse { live: true }.encode_to_vec(),
        "ServerReady" => messages::ServerReadyResponse { ready }.encode_to_vec(),
        "ModelReady" => messages::ModelReadyResponse { ready }.encode_to_vec(),
        "ServerMetadata" => messages::ServerMetadataResponse {
            name: "servemark".into(),
            version: "1".into(),
            extensions: vec!["binary_tensor_data".into()],
        }
        .encode_to_vec(),
        "ModelMetadata" => messages::ModelMetadataResponse {
            name: signature.name.clone(),
            versions: vec!["1".into()],
            platform: "onnxruntime".into(),
            inputs: signature.inputs.iter().map(described).collect(),
            outputs: signature.outputs.iter().map(described).collect(),
        }
        .encode_to_vec(),
        _ => return Err(Kind::Unsupported.because(format!("there is no method {method}"))),
    };
    Ok([&[0; PREFIX], &message[..]].concat())
}
