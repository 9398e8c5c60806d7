//! Finds a dead connection by pinging it, as gRPC's clients do.

use crate::plan::Keepalive;

/// When a connection last showed life, and since when it owes an answer.
#[derive(Default)]
pub struct Pulse {
    read_at: u64,
    pinged_at: Option<u64>,
}

pub enum Due {
    Ping,
    Close,
}

impl Pulse {
    /// Any bytes will do: they need not be the ping's acknowledgement.
    pub fn beat(&mut self, now: u64) {
        *self = Self { read_at: now, pinged_at: None };
    }

    /// Only a `busy` connection is pinged, since servers hang up on clients that ping idle ones.
    pub fn due(&mut self, rules: Keepalive, busy: bool, now: u64) -> Option<Due> {
        match self.pinged_at {
            Some(at) => (now >= at + rules.timeout_ns).then_some(Due::Close),
            None if busy && now >= self.read_at + rules.silence_ns => {
                self.pinged_at = Some(now);
                Some(Due::Ping)
            }
            None => None,
        }
    }
}
