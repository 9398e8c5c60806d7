//! The HPACK blocks that make up each HTTP/2 call's headers, encoded before the clock starts.

use crate::clock::MILLISECOND;
use crate::hpack::{Common, literals};
use crate::plan::{Headers, Plan, Request, Target, Transport};

pub struct Heads {
    pub common: Common,
    /// Per request: what goes before the common headers, as pseudo-headers must, and what after.
    pub own: Vec<[Vec<u8>; 2]>,
}

fn owned(headers: &[(&str, &str)]) -> Headers {
    headers.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

impl Heads {
    pub fn new(plan: &Plan, target: &Target) -> Self {
        let grpc = plan.transport == Transport::Grpc;
        let route = |request: &Request| {
            let method = if grpc { "POST" } else { &request.method };
            owned(&[(":method", method), (":path", &target.paths[request.path])])
        };
        let first = route(&plan.requests[0]);
        let shared = plan.requests.iter().all(|request| route(request) == first);
        let mut common = if shared { first } else { Vec::new() };
        let scheme = if target.tls.is_some() { "https" } else { "http" };
        common.extend(owned(&[(":scheme", scheme), (":authority", &target.authority)]));
        if grpc {
            // grpc-timeout takes at most eight digits.
            let timeout = format!("{}m", plan.timeout_ns.div_ceil(MILLISECOND).min(99_999_999));
            common.extend(owned(&[
                ("te", "trailers"),
                ("content-type", "application/grpc"),
                ("grpc-timeout", &timeout),
                ("grpc-accept-encoding", "gzip"),
            ]));
            common.extend(owned(if plan.compress { &[("grpc-encoding", "gzip")] } else { &[] }));
        }
        common.extend(target.headers.iter().cloned());
        let own = plan.requests.iter().map(|request| {
            let before = if shared { Vec::new() } else { literals(&route(request)) };
            [before, literals(&request.headers)]
        });
        Self { common: Common::new(&common), own: own.collect() }
    }
}
