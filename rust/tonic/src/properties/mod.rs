//! Seeded properties of the codecs and the queue. `FUZZ=1000 cargo test` runs 1,000 times as many.

mod cases;
mod codecs;
mod json;
mod queue;
