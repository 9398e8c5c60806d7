//! The load generator's per-request loop. It knows bytes, not models.
//!
//! A [`Plan`] is divided into lanes. Each lane sends its share of the load to one target and keeps
//! its own [`Tally`]; a thread drives one or more lanes from a single poll loop.

mod blanks;
mod body;
mod clock;
mod dialects;
mod download;
mod failure;
mod framing;
mod heads;
mod histogram;
mod hpack;
mod http1;
mod http2;
mod keepalive;
mod lane;
mod orders;
mod packing;
mod plan;
mod pool;
#[cfg(test)]
mod properties;
mod replies;
mod route;
mod run;
mod schedule;
mod scores;
mod seats;
mod session;
mod socket;
mod tally;
mod timing;
mod tls;
mod trace;
mod upload;

pub use plan::Plan;
pub use run::{Progress, Run};
pub use tally::Tally;
