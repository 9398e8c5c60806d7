//! What one lane measured.

use std::collections::hash_map::{Entry, HashMap};

use serde::Serialize;
use serde_bytes::ByteBuf;

use crate::clock::{NEVER, SECOND};
use crate::failure::{Code, Failure};
use crate::histogram::{Histogram, Packed};
use crate::plan::{Plan, Share};

const MESSAGES_PER_CODE: usize = 8;

/// Latencies and counts cover the requests that *started* in the window. Throughput counts the
/// replies that *finished* in it, so that neither edge of the window biases either.
#[derive(Clone, Default, Serialize)]
pub struct Counts {
    pub sent: u64,
    pub replied: u64,
    pub replied_in_window: u64,
    pub unsent: u64,
    pub retries: u64,
    pub reconnects: u64,
    pub connections: u64,
    /// Every request, warm-up included: the divisor for the byte counts.
    pub exchanges: u64,
    pub bytes_out: u64,
    pub bytes_in: u64,
    pub peak_in_flight: u64,
    /// Requests on the wire, integrated over the window.
    pub in_flight_ns: f64,
}

#[derive(Clone, Serialize)]
pub struct Second {
    index: u64,
    failed: u64,
    latency: Packed,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Seen {
    measured: u64,
    in_window: u64,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub counts: Counts,
    /// Each distinct failure, and how often it came.
    pub failures: Vec<(Failure, u64)>,
    pub seconds: Vec<Second>,
    /// Request index, start, latency and failure code.
    samples: Vec<(usize, u64, u64, Option<Code>)>,
    /// Request index, reply body and counts.
    replies: Vec<(usize, ByteBuf, Seen)>,
    latency_by_group: Vec<Packed>,
    lag: Option<Packed>,
    last_finish_ns: u64,
    /// The length of the window, unless it simply ended with the last reply.
    window_ns: Option<u64>,
    pub effort: Effort,
}

/// What the lane's thread spent, from the start of the window.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Effort {
    pub cpu_ns: u64,
    pub elapsed_ns: u64,
    /// While it was sending: a long wait for the last reply would dilute it.
    pub busy_share: f64,
}

/// One finished request.
pub struct Exchange {
    pub request: usize,
    pub start: u64,
    pub finish: u64,
    pub measured: bool,
}

pub struct Recorder<'p> {
    plan: &'p Plan,
    pub tally: Tally,
    pub window_end: u64,
    pub lag: Histogram,
    latency: Vec<Histogram>,
    second: (u64, u64, Histogram),
    max_samples: usize,
    replies: Replies,
}

impl<'p> Recorder<'p> {
    pub fn new(plan: &'p Plan, share: &Share) -> Self {
        let groups = plan.requests.iter().map(|request| request.group + 1).max().unwrap_or(0);
        Self {
            plan,
            tally: Tally::default(),
            window_end: plan.duration_ns.map_or(NEVER, |duration| plan.warmup_ns + duration),
            lag: Histogram::new(2),
            latency: (0..groups).map(|_| Histogram::new(3)).collect(),
            second: (0, 0, Histogram::new(2)),
            max_samples: share.max_samples,
            replies: Replies::new(plan, share),
        }
    }

    pub fn record(
        &mut self,
        exchange: &Exchange,
        result: Result<Vec<u8>, Failure>,
        counts: &mut Counts,
    ) {
        let Exchange { request, start, finish, measured } = *exchange;
        counts.exchanges += 1;
        let Some(elapsed) = finish.checked_sub(self.plan.warmup_ns) else { return };
        self.roll(finish);
        self.tally.last_finish_ns = elapsed;
        let latency = finish - start;
        if measured && self.tally.samples.len() < self.max_samples {
            let code = result.as_ref().err().map(|failure| failure.code);
            self.tally.samples.push((request, start - self.plan.warmup_ns, latency, code));
        }
        match result {
            Ok(body) => {
                let seen = Seen {
                    measured: measured.into(),
                    in_window: (finish < self.window_end).into(),
                };
                counts.replied += seen.measured;
                counts.replied_in_window += seen.in_window;
                self.second.2.record(latency);
                if measured {
                    self.latency[self.plan.requests[request].group].record(latency);
                }
                self.replies.add(request, body, seen);
            }
            Err(failure) if measured => {
                self.second.1 += 1;
                self.count_failure(failure);
            }
            Err(_) => {}
        }
    }

    /// One status can mean several things, told apart by its message. Messages that differ every
    /// time, by a request id say, are counted under the first with their code.
    fn count_failure(&mut self, failure: Failure) {
        let failures = &mut self.tally.failures;
        let alike = |(known, _): &(Failure, u64)| known.code == failure.code;
        let full = failures.iter().filter(|entry| alike(entry)).count() >= MESSAGES_PER_CODE;
        let same = failures.iter().position(|(known, _)| *known == failure);
        match same.or_else(|| failures.iter().position(alike).filter(|_| full)) {
            Some(index) => failures[index].1 += 1,
            None => failures.push((failure, 1)),
        }
    }

    /// Closes every second of the window that has ended by `now`, the silent ones too.
    pub fn roll(&mut self, now: u64) {
        while self.plan.warmup_ns + (self.second.0 + 1) * SECOND <= now {
            self.close_second();
        }
    }

    fn close_second(&mut self) {
        let (index, failed, latency) = &mut self.second;
        self.tally.seconds.push(Second { index: *index, failed: *failed, latency: latency.take() });
        (*index, *failed) = (*index + 1, 0);
    }

    pub fn finish(mut self, counts: Counts) -> Tally {
        self.tally.counts = counts;
        self.tally.window_ns =
            (self.window_end != NEVER).then(|| self.window_end.saturating_sub(self.plan.warmup_ns));
        self.close_second();
        self.tally.latency_by_group = self.latency.iter_mut().map(Histogram::take).collect();
        self.tally.lag = Some(self.lag.take());
        self.tally.replies = self.replies.into_list();
        self.tally
    }
}

/// Each distinct reply to each request, until the budget is spent.
struct Replies {
    /// Most servers always answer a request with the same bytes; comparing beats hashing.
    first: Vec<Option<(Vec<u8>, Seen)>>,
    others: HashMap<(usize, Vec<u8>), Seen>,
    budget: usize,
}

/// Roughly what a kept reply costs beyond its bytes, once Python holds it too.
const ENTRY_BYTES: usize = 512;

impl Replies {
    fn new(plan: &Plan, share: &Share) -> Self {
        let requests = if plan.kept_reply_bytes > 0 { plan.requests.len() } else { 0 };
        Self {
            first: vec![None; requests],
            others: HashMap::new(),
            budget: share.reply_budget_bytes,
        }
    }

    fn add(&mut self, request: usize, body: Vec<u8>, seen: Seen) {
        let Some(first) = self.first.get_mut(request) else { return };
        let cost = body.capacity() + ENTRY_BYTES;
        let known = match first {
            Some((known, counts)) if *known == body => counts,
            None if cost <= self.budget => {
                self.budget -= cost;
                &mut first.insert((body, Seen::default())).1
            }
            _ => match self.others.entry((request, body)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) if cost <= self.budget => {
                    self.budget -= cost;
                    entry.insert(Seen::default())
                }
                _ => return,
            },
        };
        known.measured += seen.measured;
        known.in_window += seen.in_window;
    }

    fn into_list(self) -> Vec<(usize, ByteBuf, Seen)> {
        let first = self.first.into_iter().enumerate();
        first
            .filter_map(|(request, reply)| reply.map(|(body, seen)| ((request, body), seen)))
            .chain(self.others)
            .map(|((request, body), seen)| (request, body.into(), seen))
            .collect()
    }
}
