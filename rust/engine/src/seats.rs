//! Finds out whether our idle HTTP/1.1 connections keep a server from taking another.
//!
//! A simple server gives each connection a process or a thread until it closes. A connection that
//! has been answered and is still open holds one of those *seats*. When a first request waits for
//! long while a seat is idle, the server is taken to be full, and for a while its last seat is given
//! up after each reply. A slow reply can look the same, so the guess is dropped if giving up a
//! seat brings no reply, and is put to the test again at ever longer intervals.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use crate::clock::MILLISECOND;

/// Long enough for every thread to have had a tick.
const NEWS_LASTS: u64 = 25 * MILLISECOND;
/// The replies for which the first guess holds. Each further one holds 16 times as long.
const FIRST_GUESS: u64 = 256;

/// Shared by all the lanes that load one server.
#[derive(Default)]
pub struct Seats {
    /// Whether any connection has been established.
    pub reached: AtomicBool,
    grace_ns: [u64; 2],
    held: AtomicUsize,
    known: AtomicUsize,
    slowest_ns: AtomicU64,
    wanted_until: AtomicU64,
    /// The latest wait that was too long, and until when that is news.
    overdue: (AtomicU64, AtomicU64),
    guessed_at: AtomicU64,
    given_up_at: AtomicU64,
    guesses: AtomicU32,
    replies_left: AtomicU64,
}

pub struct Seat<'p>(&'p Seats);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.held.fetch_sub(1, Relaxed);
    }
}

impl Seats {
    pub fn new(grace_ns: [u64; 2]) -> Self {
        Self { grace_ns, ..Self::default() }
    }

    pub fn take(&self) -> Seat<'_> {
        let held = self.held.fetch_add(1, Relaxed) + 1;
        if self.known.fetch_max(held, Relaxed) < held {
            self.guesses.store(0, Relaxed);
        }
        Seat(self)
    }

    fn too_long(&self, waited: u64) -> bool {
        let slowest = self.slowest_ns.load(Relaxed);
        let single = slowest > 0 && self.known.load(Relaxed) == 1;
        waited > 2 * slowest + self.grace_ns[usize::from(!single)]
    }

    pub fn note_reply(&self, mut asked_at: u64, first: bool, now: u64) {
        if first && self.replies_left.load(Relaxed) > 0 {
            if self.too_long(now.saturating_sub(asked_at.max(self.given_up_at.load(Relaxed)))) {
                self.replies_left.store(0, Relaxed);
                self.guesses.store(0, Relaxed);
            } else {
                // Until then it was waiting for us, which says nothing of the server's speed.
                asked_at = asked_at.max(self.guessed_at.load(Relaxed));
            }
        }
        let latency = now.saturating_sub(asked_at);
        if latency > self.slowest_ns.load(Relaxed) {
            self.slowest_ns.fetch_max(latency, Relaxed);
        }
    }

    /// A connection's first request has had no reply for so long.
    pub fn note_wait(&self, waited: u64, now: u64) {
        self.wanted_until.store(now + NEWS_LASTS, Relaxed);
        if self.too_long(waited) {
            self.overdue.0.store(waited, Relaxed);
            self.overdue.1.store(now + NEWS_LASTS, Relaxed);
        }
    }

    pub fn wanted(&self, now: u64) -> bool {
        now < self.wanted_until.load(Relaxed)
    }

    pub fn starved(&self, now: u64) -> bool {
        // A reply may since have shown that the server is simply slow.
        now < self.overdue.1.load(Relaxed) && self.too_long(self.overdue.0.load(Relaxed))
    }

    pub fn guess_full(&self, now: u64) {
        if self.replies_left.load(Relaxed) == 0 {
            self.guessed_at.store(now, Relaxed);
            let earlier = self.guesses.fetch_add(1, Relaxed).min(8);
            self.known.store(self.held.load(Relaxed), Relaxed);
            self.replies_left.store(FIRST_GUESS << (4 * earlier), Relaxed);
        }
    }

    /// Whether a seat that is idle must be given up.
    pub fn must_give_up(&self, now: u64) -> bool {
        let full = self.replies_left.load(Relaxed) > 0
            && self.held.load(Relaxed) >= self.known.load(Relaxed)
            && self.replies_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        if full {
            self.given_up_at.store(now, Relaxed);
        }
        full
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = MILLISECOND;

    /// One reply took 10 ms, and another connection's request has waited since.
    fn guess(seats: &Seats) {
        let _idle = seats.take();
        seats.note_reply(0, true, 10 * MS);
        seats.note_wait(25 * MS, 35 * MS);
        assert!(!seats.starved(35 * MS));
        seats.note_wait(40 * MS, 50 * MS);
        assert!(seats.starved(50 * MS));
        seats.guess_full(50 * MS);
        assert!(seats.must_give_up(50 * MS));
    }

    #[test]
    fn a_guess_holds_only_if_the_freed_seat_brings_a_reply() {
        for (replied_at, holds) in [(60 * MS, true), (500 * MS, false)] {
            let seats = Seats::new([10 * MS, 250 * MS]);
            guess(&seats);
            seats.note_reply(10 * MS, true, replied_at);
            let _seat = seats.take();
            let given_up = (0..1000).filter(|_| seats.must_give_up(replied_at)).count();
            assert_eq!(given_up, if holds { 255 } else { 0 });
        }
    }

    #[test]
    fn a_slow_first_reply_explains_the_wait_of_the_others() {
        let seats = Seats::new([10 * MS, 250 * MS]);
        seats.note_wait(990 * MS, 995 * MS);
        let _seat = seats.take();
        seats.note_reply(0, true, 1000 * MS);
        assert!(!seats.starved(1005 * MS));
    }
}
