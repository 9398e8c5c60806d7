//! The REST routes.

use bytes::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, Response};
use percent_encoding::percent_decode_str;

use crate::app::App;
use crate::body::{Upload, Whole};
use crate::metrics::Route;
use crate::refusal::{Kind, Outcome, Refusal, bad};
use crate::{json, records, rest, tensor};

const JSON: &str = "application/json";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";
static JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

#[derive(Clone, Copy, PartialEq)]
enum Page {
    Infer,
    Predict,
    Live,
    Ready,
    ModelReady,
    Server,
    Model,
    Metrics,
}

pub async fn answer(app: &App, request: Request<Upload>) -> Response<Whole> {
    let page = match find(app, request.uri().path()) {
        Ok(page) => page,
        Err(refusal) => return refuse(refusal),
    };
    let (allowed, right) = match page {
        Page::Infer | Page::Predict => ("POST", request.method() == Method::POST),
        _ => ("GET, HEAD", matches!(*request.method(), Method::GET | Method::HEAD)),
    };
    if !right {
        let mut response = refuse(Kind::WrongMethod.because(format!("this path takes {allowed}")));
        response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(allowed));
        return response;
    }
    let outcome = match page {
        Page::Infer => app.metrics.begin(Route::Rest).end(infer(app, request).await),
        Page::Predict => app.metrics.begin(Route::Predict).end(predict(app, request).await),
        Page::Ready | Page::ModelReady if !app.is_ready() => {
            Err(Kind::Unavailable.because("the server is stopping"))
        }
        Page::Live | Page::Ready => {
            Ok(reply(JSON, format!(r#"{{"live":true,"ready":{}}}"#, app.is_ready())))
        }
        Page::ModelReady => {
            let mut body = b"{\"name\":".to_vec();
            json::write_string(&app.signature.name, &mut body);
            body.extend(b",\"ready\":true}");
            Ok(reply(JSON, body))
        }
        Page::Server => Ok(reply(
            JSON,
            r#"{"name":"servemark","version":"1","extensions":["binary_tensor_data"]}"#,
        )),
        Page::Model => Ok(reply(JSON, rest::metadata(&app.signature))),
        Page::Metrics => {
            Ok(reply(PROMETHEUS, app.metrics.page(app.queue.waiting(), app.budget.used())))
        }
    };
    outcome.unwrap_or_else(refuse)
}

fn find(app: &App, path: &str) -> Outcome<Page> {
    let unknown = || Kind::NotFound.because(format!("there is nothing at {path:.200}"));
    let Some(rest) = path.strip_prefix("/v2/models/") else {
        return match path {
            "/predict" => Ok(Page::Predict),
            "/v2/health/live" => Ok(Page::Live),
            "/v2/health/ready" => Ok(Page::Ready),
            "/v2" => Ok(Page::Server),
            "/metrics" => Ok(Page::Metrics),
            _ => Err(unknown()),
        };
    };
    let (name, rest) = segment(rest);
    let (version, rest) = rest.strip_prefix("/versions/").map_or(("", rest), segment);
    let page = match rest {
        "/infer" => Page::Infer,
        "/ready" => Page::ModelReady,
        "" => Page::Model,
        _ => return Err(unknown()),
    };
    let name = std::borrow::Cow::from(percent_decode_str(name));
    app.signature.require(&name, version.as_bytes()).map(|()| page)
}

fn segment(path: &str) -> (&str, &str) {
    path.split_at(path.find('/').unwrap_or(path.len()))
}

fn uncompressed(request: Request<Upload>) -> Outcome<Upload> {
    match request.headers().get(header::CONTENT_ENCODING) {
        Some(coding) if coding != "identity" => {
            Err(Kind::Unsupported
                .because("the server takes no Content-Encoding; send the plain body"))
        }
        _ => Ok(request.into_body()),
    }
}

async fn infer(app: &App, request: Request<Upload>) -> Outcome<Response<Whole>> {
    let stated = request.headers().get(&JSON_LENGTH).map(|it| it.to_str().ok()?.parse().ok());
    let decode = move |signature: &_, body: &[u8]| match stated {
        Some(None) => Err(bad!("Inference-Header-Content-Length is not a number of bytes")),
        _ => rest::read(signature, body, stated.flatten()),
    };
    let (inputs, wishes) = app.read(uncompressed(request)?, decode).await?;
    let outputs = app.predict(inputs).await?;
    let (body, json_length) = app
        .convert(tensor::size(&outputs), move |it| Ok(rest::write(it, wishes, &outputs)))
        .await?;
    let Some(json_length) = json_length else { return Ok(reply(JSON, app.budget.hold(body))) };
    let mut response = reply("application/octet-stream", app.budget.hold(body));
    response.headers_mut().insert(&JSON_LENGTH, json_length.into());
    Ok(response)
}

async fn predict(app: &App, request: Request<Upload>) -> Outcome<Response<Whole>> {
    let (calls, records) = app.read(uncompressed(request)?, records::read).await?;
    let _later = app.budget.reserve(calls.iter().skip(1).map(|it| tensor::size(it)).sum())?;
    let mut answers = Vec::with_capacity(calls.len());
    for inputs in calls {
        answers.push(app.predict(inputs).await?);
    }
    let bytes = answers.iter().map(|outputs| tensor::size(outputs)).sum();
    let body = app.convert(bytes, move |it| records::write(it, &answers, records)).await?;
    Ok(reply(JSON, app.budget.hold(body)))
}

#[inline]
fn reply(kind: &'static str, body: impl Into<Bytes>) -> Response<Whole> {
    let mut response = Response::new(Whole::rest(body.into()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn refuse(refusal: Refusal) -> Response<Whole> {
    let mut body = b"{\"error\":".to_vec();
    json::write_string(&refusal.message, &mut body);
    body.push(b'}');
    let mut response = reply(JSON, body);
    *response.status_mut() = refusal.kind.statuses().0;
    response
}
