//! The seam between the loop and a wire protocol. Sessions do no I/O, and are told the time.

use crate::blanks::Order;
use crate::clock::NEVER;
use crate::dialects::Told;
use crate::failure::Failure;
use crate::packing::Coding;

pub type CallId = usize;

/// An upload is copied into the output buffer about this much at a time.
pub const UPLOAD_CHUNK: usize = 256 << 10;

#[derive(Default)]
pub struct Answer {
    pub body: Vec<u8>,
    pub coding: Coding,
    /// Its type says that it is a stream, though it was not read as one.
    pub streamed: bool,
    /// Of one that was.
    pub told: Option<Box<Told>>,
}

pub enum Outcome {
    Reply(Answer),
    Failed(Failure),
    /// The server did not run the call, so it may be sent again.
    Unprocessed(Failure),
    /// The same, because it retired a connection on which it had taken others.
    Deferred,
}

/// What the sessions have read, for the lane to collect.
#[derive(Default)]
pub struct Inbox {
    /// When the bytes that are being parsed were read. Kept only where streams are timed.
    pub now: u64,
    /// Each event that is part of an answer, and its time.
    pub events: Vec<(CallId, u64)>,
    /// Likewise each empty chunk after the first of those. It is not timed, but ends a silence.
    pub blanks: Vec<(CallId, u64)>,
    pub finished: Vec<(CallId, Outcome)>,
}

pub trait Session {
    /// How many calls the server takes at once; `None` until it has said.
    fn limit(&self) -> Option<usize>;
    fn in_flight(&self) -> usize;
    /// A retired session takes no more calls, though those in flight may still finish.
    fn retired(&self) -> bool;
    fn send(&mut self, call: CallId, order: Order, now: u64, out: &mut Vec<u8>);
    /// Continues the request bodies that are still being sent.
    fn upload(&mut self, now: u64, out: &mut Vec<u8>);
    /// When a message that is being held back is due.
    fn due(&self) -> u64 {
        NEVER
    }
    /// Asks for a sign of life, if the protocol has a way to.
    fn ping(&self, _out: &mut Vec<u8>) {}
    /// Returns how much of `input` was used; the rest must be offered again with what follows.
    fn receive(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        inbox: &mut Inbox,
    ) -> Result<usize, Failure>;
    /// Says whether the call was in flight here.
    fn cancel(&mut self, call: CallId, out: &mut Vec<u8>) -> bool;
    /// Settles the calls in flight when the connection ends.
    fn close(&mut self, cause: &Failure, clean: bool, inbox: &mut Inbox);
}
