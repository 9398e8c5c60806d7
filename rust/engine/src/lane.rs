//! One share of the load: decides when each request starts, and accounts for how it ends.
//! Transport, pacing and stop rule are all inputs to this one loop.

use mio::Registry;
use mio::event::Event;
use slab::Slab;

use crate::clock::{Clock, MILLISECOND, NEVER, SECOND};
use crate::failure::{Code, Failure};
use crate::gather::Gather;
use crate::plan::{Plan, Share};
use crate::pool::Pool;
use crate::schedule::Schedule;
use crate::session::{CallId, Outcome, Route};
use crate::tally::{Counts, Exchange, Recorder, Tally};

/// A run that ends by count would never end against a dead server, so it waits only this long.
const PATIENCE: u64 = 2 * SECOND;

/// A server that recycles connections can turn a call away several times without running it. One
/// that refuses a stream twice is shedding load, which is a result.
fn most_retries(cause: &Failure) -> u8 {
    if cause.code == Code::Disconnected { 16 } else { 1 }
}

struct Call {
    request: usize,
    link: usize,
    /// Latency runs from here: the scheduled time in an open loop.
    start: u64,
    deadline: u64,
    measured: bool,
    retries: u8,
}

pub struct Lane<'p> {
    plan: &'p Plan,
    share: &'p Share,
    pub pool: Pool<'p>,
    pub recorder: Recorder<'p>,
    calls: Slab<Call>,
    schedule: Option<Schedule>,
    gather: Gather,
    position: usize,
    /// Requests of the window that were sent, skipped or given up.
    taken: u64,
    sending: bool,
    /// Whether a due request found no room. Waiting for room is the server's doing, not lag.
    blocked: bool,
    unblocked_at: u64,
    next_deadline: u64,
    /// When the number of calls on the wire was last noted, and that number.
    on_wire: (u64, usize),
}

impl<'p> Lane<'p> {
    pub fn new(
        plan: &'p Plan,
        share: &'p Share,
        route: &'p Route,
        registry: Registry,
        index: usize,
    ) -> Self {
        Self {
            plan,
            share,
            pool: Pool::new(plan, share, route, registry, index),
            recorder: Recorder::new(plan, share),
            calls: Slab::new(),
            schedule: Schedule::new(share, plan.warmup_ns),
            gather: Gather::default(),
            position: share.first % plan.order.len(),
            taken: 0,
            sending: true,
            blocked: false,
            unblocked_at: 0,
            next_deadline: NEVER,
            on_wire: (0, 0),
        }
    }

    pub fn done(&self) -> bool {
        !self.sending && self.calls.is_empty()
    }

    pub fn sending(&self) -> bool {
        self.sending
    }

    pub fn in_flight(&self) -> usize {
        self.on_wire.1
    }

    /// An open loop never pauses, since its next request may be due.
    pub fn pause_ns(&self) -> u64 {
        if self.schedule.is_none() && self.sending {
            self.gather.pause_ns(self.in_flight())
        } else {
            0
        }
    }

    pub fn wake_at(&self) -> u64 {
        let due = match &self.schedule {
            Some(schedule) if self.sending && !self.blocked => schedule.due(),
            _ => NEVER,
        };
        let open = self.sending || !self.plan.drain && !self.calls.is_empty();
        let end = if open { self.recorder.window_end } else { NEVER };
        let pool = if self.pool.finished.is_empty() { self.pool.wake_at } else { 0 };
        due.min(end).min(pool).min(self.next_deadline)
    }

    pub fn on_event(&mut self, key: usize, event: &Event, scratch: &mut [u8], clock: Clock) {
        self.pool.on_event(key, event, scratch, clock.now());
        self.advance(clock);
    }

    /// A closed loop has no schedule to be late for, so its lag is how late it notices a tick.
    pub fn on_tick(&mut self, tick: u64, now: u64) {
        if self.schedule.is_none() && self.sending && tick >= self.plan.warmup_ns {
            self.recorder.lag.record(now - tick);
        }
        self.recorder.roll(now);
    }

    pub fn advance(&mut self, clock: Clock) {
        let now = clock.now();
        self.pool.sweep(now);
        self.collect(now);
        if now >= self.next_deadline {
            self.expire(now);
        }
        if self.sending {
            self.dispatch(clock, now);
        }
        if !self.plan.drain && now >= self.recorder.window_end {
            self.abandon(now);
        }
        self.pool.flush(now);
        self.note_on_wire(now);
    }

    /// Ends the run early, leaving what is in flight.
    pub fn stop(&mut self, now: u64) {
        self.sending = false;
        self.collect(now);
        self.abandon(now);
        self.note_on_wire(now);
    }

    fn dispatch(&mut self, clock: Clock, mut now: u64) {
        let end = self.recorder.window_end;
        let hopeless = end == NEVER
            && self.pool.unreachable.as_ref().is_some_and(|(since, _)| now > since + PATIENCE);
        loop {
            let start = self.schedule.as_ref().map_or(now, Schedule::due);
            let left = self.share.count.map_or(u64::MAX, |count| count - self.taken);
            if hopeless {
                self.pool.counts.unsent += left;
            }
            if let Some(span) = self.share.span_ns.filter(|_| left == 0 && self.plan.drain) {
                // The window ends with the schedule, so that one slow reply cannot stretch it.
                self.recorder.window_end = end.min(now.max(self.plan.warmup_ns + span));
            }
            if hopeless || left == 0 || start >= end {
                self.sending = false;
                return;
            }
            if start > now {
                return;
            }
            let stale = now - start > self.plan.timeout_ns;
            let room = !stale && self.calls.len() < self.share.max_in_flight;
            match room.then(|| self.pool.reserve()).flatten() {
                Some(link) => {
                    self.send(link, start, now);
                    now = clock.now();
                }
                None if stale || now >= end => {
                    self.pool.counts.unsent += u64::from(self.take(start).1)
                }
                None => {
                    self.blocked = true;
                    return;
                }
            }
        }
    }

    /// Moves on to the next request. Returns this one, and whether it is measured.
    fn take(&mut self, start: u64) -> (usize, bool) {
        let request = self.plan.order[self.position];
        self.position = (self.position + self.share.stride) % self.plan.order.len();
        self.schedule.iter_mut().for_each(Schedule::advance);
        let in_window = start >= self.plan.warmup_ns;
        self.taken += u64::from(in_window);
        (request, in_window && self.taken > self.share.skip)
    }

    fn send(&mut self, link: usize, start: u64, now: u64) {
        let (request, measured) = self.take(start);
        if std::mem::take(&mut self.blocked) {
            self.unblocked_at = now;
        }
        if measured && self.schedule.is_some() {
            self.recorder.lag.record(now - start.max(self.unblocked_at));
        }
        self.pool.counts.sent += u64::from(measured);
        let deadline = now + self.plan.timeout_ns;
        self.next_deadline = self.next_deadline.min(deadline);
        let call = self.calls.insert(Call { request, link, start, deadline, measured, retries: 0 });
        self.pool.submit(link, call, request, now);
    }

    fn collect(&mut self, now: u64) {
        let mut finished = std::mem::take(&mut self.pool.finished);
        for (id, outcome) in finished.drain(..) {
            let call = &mut self.calls[id];
            match outcome {
                _ if now >= call.deadline => self.settle(id, Err(self.timeout()), now),
                Outcome::Reply(body) => self.settle(id, Ok(body), now),
                Outcome::Unprocessed(cause) if call.retries < most_retries(&cause) => {
                    call.retries += 1;
                    self.pool.counts.retries += u64::from(call.measured);
                    self.pool.submit(call.link, id, call.request, now);
                }
                Outcome::Failed(cause) | Outcome::Unprocessed(cause) => {
                    self.settle(id, Err(cause), now);
                }
            }
        }
        // Retries may have failed at once. Either way, the buffer is used again.
        finished.append(&mut self.pool.finished);
        self.pool.finished = finished;
    }

    fn timeout(&self) -> Failure {
        let seconds = self.plan.timeout_ns as f64 / SECOND as f64;
        Failure::new(Code::Timeout, format!("no complete reply within {seconds} s"))
    }

    fn expire(&mut self, now: u64) {
        self.give_up(now, &self.timeout(), now);
        let next = self.calls.iter().map(|(_, call)| call.deadline).min().unwrap_or(NEVER);
        // Each sweep visits every call, so thousands of timeouts must share their sweeps.
        self.next_deadline = next.max(now + MILLISECOND);
    }

    fn abandon(&mut self, now: u64) {
        let cause = Failure::new(Code::Abandoned, "still in flight when the run was ended");
        self.give_up(NEVER, &cause, now);
    }

    /// Fails every call whose deadline is not after `deadline`.
    fn give_up(&mut self, deadline: u64, cause: &Failure, now: u64) {
        while !self.pool.finished.is_empty() {
            self.collect(now);
        }
        let overdue = self.calls.iter().filter(|(_, call)| call.deadline <= deadline);
        for (id, link) in overdue.map(|(id, call)| (id, call.link)).collect::<Vec<_>>() {
            self.pool.cancel(link, id);
            self.settle(id, Err(cause.clone()), now);
        }
    }

    fn settle(&mut self, id: CallId, result: Result<Vec<u8>, Failure>, finish: u64) {
        let Call { request, link, start, measured, .. } = self.calls.remove(id);
        self.pool.release(link);
        if result.is_ok() {
            self.gather.observe(finish - start);
        }
        let exchange = Exchange { request, start, finish, measured };
        self.recorder.record(&exchange, result, &mut self.pool.counts);
    }

    fn note_on_wire(&mut self, now: u64) {
        let window = |time: u64| time.clamp(self.plan.warmup_ns, self.recorder.window_end);
        let (since, count) = self.on_wire;
        let counts = &mut self.pool.counts;
        if window(now) > window(since) {
            counts.in_flight_ns += (window(now) - window(since)) as f64 * count as f64;
            counts.peak_in_flight = counts.peak_in_flight.max(count as u64);
        }
        self.on_wire = (now, self.calls.len() - self.pool.waiting - self.pool.finished.len());
    }

    pub fn counts(&self) -> &Counts {
        &self.pool.counts
    }

    pub fn finish(self) -> Tally {
        self.recorder.finish(self.pool.counts)
    }
}
