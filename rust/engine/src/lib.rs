//! The load generator's per-request loop. It knows bytes, not models.
//!
//! A [`Plan`] is divided into lanes. Each lane sends its share of the load to one target and keeps
//! its own [`Tally`]; a thread drives one or more lanes from a single poll loop.

mod clock;
mod failure;
mod gather;
mod grpc;
mod histogram;
mod hpack;
mod http1;
mod http2;
mod lane;
mod plan;
mod pool;
mod run;
mod schedule;
mod session;
mod socket;
mod tally;
mod tls;

pub use plan::Plan;
pub use run::{Progress, Run};
pub use tally::Tally;
