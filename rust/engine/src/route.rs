//! A target with its requests encoded once, before the clock starts.

use crate::plan::{Plan, Target, Transport};
use crate::session::Session;
use crate::tls::Connector;
use crate::{heads, http1, http2};

pub struct Route {
    heads: Heads,
    pub tls: Option<Connector>,
}

enum Heads {
    Http(Vec<http1::Start>),
    Http2(heads::Heads),
}

impl Route {
    pub fn new(plan: &Plan, target: &Target) -> Result<Self, String> {
        let heads = match plan.transport {
            Transport::Http => Heads::Http(
                plan.requests.iter().map(|each| http1::Start::new(target, each)).collect(),
            ),
            _ => Heads::Http2(heads::Heads::new(plan, target)),
        };
        let tls = target.tls.as_ref().map(|tls| Connector::new(tls, plan.transport)).transpose()?;
        Ok(Self { heads, tls })
    }

    pub fn open<'p>(&'p self, plan: &'p Plan, out: &mut Vec<u8>) -> Box<dyn Session + 'p> {
        match &self.heads {
            Heads::Http(heads) => Box::new(http1::Http1::new(plan, heads)),
            Heads::Http2(heads) => Box::new(http2::Http2::new(plan, heads, out)),
        }
    }
}
