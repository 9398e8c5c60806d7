//! Plays a server's bytes to a session as a socket would, and checks what must always hold.

use super::memory::measure;
use crate::blanks::Order;
use crate::failure::{Code, Failure, MAX_HEAD_BYTES};
use crate::plan::{Plan, Request, Target, Transport};
use crate::route::Route;
use crate::session::{Inbox, Outcome};

pub const KEPT: usize = 600;
pub const MAX_REPLY: usize = 1000;
/// Calls in flight over HTTP/2, on streams 1, 3, 5 and so on.
pub const CALLS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Reply(Vec<u8>),
    Failed(Code, String),
    Unprocessed(Code),
}

impl From<Outcome> for Ending {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Reply(answer) => Self::Reply(answer.body),
            Outcome::Deferred => Self::Unprocessed(Code::Disconnected),
            // Our own messages may quote as much of the reply as had arrived.
            Outcome::Failed(Failure { code: code @ (Code::Http(_) | Code::Grpc(_)), message }) => {
                Self::Failed(code, message)
            }
            Outcome::Failed(failure) => failed(failure.code),
            Outcome::Unprocessed(failure) => Self::Unprocessed(failure.code),
        }
    }
}

pub fn failed(code: Code) -> Ending {
    Ending::Failed(code, String::new())
}

#[derive(Debug, PartialEq)]
pub struct Played {
    /// In order of call.
    pub endings: Vec<Ending>,
    pub reusable: bool,
    pub written: Vec<u8>,
}

pub fn order(request: usize) -> Order {
    Order { request, ..Order::default() }
}

pub fn plan(transport: Transport) -> Plan {
    let target = Target {
        addresses: Vec::new(),
        authority: "test".into(),
        paths: vec!["/".into()],
        headers: Vec::new(),
        tls: None,
    };
    let request =
        |size| Request { method: "POST".into(), body: vec![7; size], ..Request::default() };
    Plan {
        transport,
        targets: vec![target],
        // The second is larger than HTTP/2's first window, so its upload waits for the server.
        requests: vec![request(10), request(70_000)],
        max_reply_bytes: MAX_REPLY,
        kept_reply_bytes: KEPT,
        ..Plan::default()
    }
}

/// The server sends `pieces`, then closes the connection.
pub fn play<'a>(transport: Transport, pieces: impl IntoIterator<Item = &'a [u8]>) -> Played {
    let plan = plan(transport);
    let route = Route::new(&plan, &plan.targets[0]).unwrap();
    let (mut out, mut unused, mut inbox) = (Vec::new(), Vec::new(), Inbox::default());
    let mut session = route.open(&plan, &mut out);
    let calls = if transport == Transport::Http { 1 } else { CALLS };
    (0..calls)
        .for_each(|call| session.send(call, order(usize::from(call == CALLS - 1)), 0, &mut out));
    out.clear();
    let (result, usage) = measure(|| {
        pieces.into_iter().try_for_each(|piece| {
            unused.extend_from_slice(piece);
            let used = session.receive(&unused, &mut out, &mut inbox)?;
            unused.drain(..used);
            assert!(unused.len() <= MAX_HEAD_BYTES, "{} bytes are held back", unused.len());
            assert_eq!(session.in_flight() + inbox.finished.len(), calls);
            Ok(())
        })
    });
    assert!(usage.peak < 8 * MAX_HEAD_BYTES as isize, "{usage:?}");
    assert!(usage.total < 256 * MAX_HEAD_BYTES as isize, "{usage:?}");
    let reusable = result.is_ok() && !session.retired();
    session.upload(0, &mut out);
    let clean = result.is_ok();
    let cause = result.err().unwrap_or(Failure::new(Code::Disconnected, "closed"));
    session.close(&cause, clean, &mut inbox);
    let mut finished = inbox.finished;
    finished.sort_by_key(|(call, _)| *call);
    assert!(finished.iter().map(|(call, _)| *call).eq(0..calls), "each call ends exactly once");
    let endings: Vec<Ending> = finished.into_iter().map(|(_, outcome)| outcome.into()).collect();
    assert!(!endings.iter().any(|end| matches!(end, Ending::Reply(body) if body.len() > KEPT)));
    Played { endings, reusable, written: out }
}
