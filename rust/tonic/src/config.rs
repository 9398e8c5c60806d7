//! What the ONNX server is told: its bundle's `server.json`, and where the runtime's library lies.

use std::path::PathBuf;

use serde::Deserialize;

use crate::tensor::Dtype;

#[derive(Deserialize)]
pub struct Config {
    pub library: PathBuf,
    pub artifact: PathBuf,
    pub model_name: String,
    pub inputs: Vec<Spec>,
    pub outputs: Vec<Spec>,
    pub finite_only: bool,
    pub workers: usize,
    pub threads: usize,
    /// In requests. Zero turns dynamic batching off.
    pub max_batch: usize,
    pub limits: Limits,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub message_bytes: usize,
    pub queue_requests: usize,
    /// Of all the requests that are arriving or waiting, and the large replies not yet sent.
    pub queue_bytes: usize,
    /// How long a body may take to arrive, and a connection may stay without a request.
    pub client_timeout_s: f64,
    /// How long calls in flight may take to finish after a stop.
    pub grace_s: f64,
}

#[derive(Clone, Deserialize)]
pub struct Spec {
    pub name: String,
    pub dtype: Dtype,
    /// -1 stands for any size.
    pub shape: Vec<i64>,
    /// Whether the first axis is the batch.
    pub per_row: bool,
    /// A name for each of a record's values, if they have any.
    #[serde(default)]
    pub columns: Vec<String>,
    /// What the graph gets in place of a missing text.
    #[serde(default)]
    pub filler: String,
    /// Whether the empty text is a missing one too.
    #[serde(default)]
    pub fills_blanks: bool,
    /// Whether it is a matrix of text in which some columns spell numbers.
    #[serde(default)]
    pub spells_numbers: bool,
}
