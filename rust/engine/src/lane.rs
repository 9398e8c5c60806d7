//! One share of the load: decides when each request starts, and accounts for how it ends.
//! Transport, pacing and stop rule are all inputs to this one loop.

use mio::Registry;
use mio::event::Event;
use slab::Slab;

use crate::blanks::Order;
use crate::clock::{Clock, MILLISECOND, NEVER, SECOND};
use crate::failure::{Code, Failure};
use crate::orders::Orders;
use crate::plan::{Plan, Share};
use crate::pool::Pool;
use crate::route::Route;
use crate::schedule::Schedule;
use crate::seats::Seats;
use crate::session::{Answer, CallId, Outcome};
use crate::tally::{Counts, Exchange, Recorder, Tally};
use crate::timing::Timing;

/// A run that ends by count would never end against a dead server, so it waits only this long.
const PATIENCE: u64 = 2 * SECOND;

/// A server that recycles connections can turn a call away several times without running it. One
/// that refuses a stream twice is shedding load, which is a result.
fn most_retries(cause: &Failure) -> u8 {
    if cause.code == Code::Disconnected { 16 } else { 1 }
}

struct Call {
    order: Order,
    link: usize,
    /// Latency runs from here: the scheduled time in an open loop.
    start: u64,
    /// For its next event, if that is sooner than `last_deadline`.
    deadline: u64,
    last_deadline: u64,
    timing: Timing,
    measured: bool,
    retries: u8,
}

impl Call {
    fn heard(&mut self, at: u64, silence_ns: u64) {
        if at < self.deadline {
            self.deadline = self.last_deadline.min(at + silence_ns);
        }
    }
}

pub struct Lane<'p> {
    plan: &'p Plan,
    share: &'p Share,
    pub pool: Pool<'p>,
    pub recorder: Recorder<'p>,
    calls: Slab<Call>,
    schedule: Option<Schedule<'p>>,
    orders: Orders<'p>,
    /// How many may be in flight, and the changes to that which are still to come.
    cap: usize,
    levels: &'p [(u64, usize)],
    /// Requests of the window that were sent, skipped or given up.
    taken: u64,
    sending: bool,
    most_calls: usize,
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
        seats: &'p Seats,
        registry: Registry,
        index: usize,
    ) -> Self {
        Self {
            plan,
            share,
            pool: Pool::new(plan, share, route, seats, registry, index),
            recorder: Recorder::new(plan, share),
            calls: Slab::new(),
            schedule: Schedule::new(plan, share),
            orders: Orders::new(plan, share),
            cap: share.max_in_flight,
            levels: &plan.levels,
            taken: 0,
            sending: true,
            most_calls: 0,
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

    pub fn wake_at(&self) -> u64 {
        let due = match &self.schedule {
            Some(schedule) if self.sending && !self.blocked => schedule.due,
            _ => NEVER,
        };
        let open = self.sending || !self.plan.drain && !self.calls.is_empty();
        let end = if open { self.recorder.window_end } else { NEVER };
        let pool = if self.pool.inbox.finished.is_empty() { self.pool.wake_at } else { 0 };
        let level = self
            .levels
            .first()
            .filter(|_| self.sending)
            .map_or(NEVER, |level| self.plan.warmup_ns + level.0);
        due.min(end).min(level).min(pool).min(self.next_deadline)
    }

    pub fn on_event(&mut self, key: usize, event: &Event, scratch: &mut [u8], clock: Clock) {
        self.pool.on_event(key, event, scratch, clock);
        self.advance(clock);
    }

    /// A closed loop has no schedule to be late for, so its lag is how late it notices a tick.
    pub fn on_tick(&mut self, tick: u64, now: u64) {
        if self.schedule.is_none() && self.sending && tick >= self.plan.warmup_ns {
            self.recorder.lag.record(now - tick);
        }
        self.recorder.roll(now);
    }

    pub fn tend_connections(&mut self, now: u64) {
        self.pool.give_way(now, self.sending);
        self.pool.keep_alive(now);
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
        if !self.sending && self.calls.len() < self.most_calls {
            self.recorder.tally.thinned_ns.get_or_insert(now);
        }
        self.pool.flush(now);
        self.note_on_wire(now);
    }

    /// Ends the run early, leaving what is in flight.
    pub fn stop(&mut self, now: u64) {
        self.end_sending(now);
        self.collect(now);
        self.abandon(now);
        self.note_on_wire(now);
    }

    fn end_sending(&mut self, now: u64) {
        if std::mem::take(&mut self.sending) {
            self.recorder.tally.sending_ended_ns = now;
            self.pool.counts.kept_connections = self.pool.seated();
        }
    }

    fn dispatch(&mut self, clock: Clock, mut now: u64) {
        while let [(from, level), later @ ..] = self.levels
            && now.saturating_sub(self.plan.warmup_ns) >= *from
        {
            let Share { turn, turns, .. } = *self.share;
            (self.cap, self.levels) = ((level + turns - 1 - turn) / turns, later);
        }
        let end = self.recorder.window_end;
        let hopeless = end == NEVER
            && self.pool.unreachable.as_ref().is_some_and(|(since, _)| now > since + PATIENCE);
        loop {
            let start = self.schedule.as_ref().map_or(now, |schedule| schedule.due);
            let left = self.share.count.map_or(u64::MAX, |count| count - self.taken);
            if hopeless {
                self.pool.counts.unsent += left;
            }
            if let Some(schedule) = self.schedule.as_ref().filter(|_| left == 0 && self.plan.drain)
            {
                // The window ends with the schedule, so that one slow reply cannot stretch it.
                self.recorder.window_end = end.min(now.max(schedule.end));
            }
            if hopeless || left == 0 || start >= end {
                return self.end_sending(now);
            }
            if start > now {
                return;
            }
            let stale = now - start > self.plan.timeout_ns;
            let room = !stale && self.calls.len() < self.cap;
            match room.then(|| self.pool.reserve()).flatten() {
                Some(link) => {
                    self.send(link, start, now);
                    now = clock.now();
                }
                None if stale || now >= end => {
                    if let (order, true) = self.take(start) {
                        self.pool.counts.unsent += 1;
                        self.recorder.unsent(order.request, start);
                    }
                }
                None => {
                    self.blocked = true;
                    return;
                }
            }
        }
    }

    /// Moves on to the next request. Returns this one, and whether it is measured.
    fn take(&mut self, start: u64) -> (Order, bool) {
        let order = self.orders.next(self.calls.vacant_key());
        self.schedule.iter_mut().for_each(Schedule::advance);
        let in_window = start >= self.plan.warmup_ns;
        self.taken += u64::from(in_window);
        (order, in_window && self.taken > self.share.skip)
    }

    fn send(&mut self, link: usize, start: u64, now: u64) {
        let (order, measured) = self.take(start);
        if std::mem::take(&mut self.blocked) {
            self.unblocked_at = now;
        }
        if measured && self.schedule.is_some() {
            self.recorder.lag.record(now - start.max(self.unblocked_at));
        }
        self.pool.counts.sent += u64::from(measured);
        let last_deadline = now + self.plan.timeout_ns;
        let deadline = self.plan.stream.map_or(NEVER, |it| now + it.silence_ns).min(last_deadline);
        self.next_deadline = self.next_deadline.min(deadline);
        let call = self.calls.insert(Call {
            order: order.clone(),
            link,
            start,
            deadline,
            last_deadline,
            timing: Timing::default(),
            measured,
            retries: 0,
        });
        self.most_calls = self.most_calls.max(self.calls.len());
        self.pool.submit(link, call, order, now);
    }

    /// Returns the calls that have had all the events that were wanted.
    fn time_events(&mut self) -> Vec<CallId> {
        let (Some(rules), mut enough) = (&self.plan.stream, Vec::new()) else { return Vec::new() };
        for (id, at) in self.pool.inbox.events.drain(..) {
            let call = &mut self.calls[id];
            if let Some(gap) = call.timing.note(at, &self.plan.limits).filter(|_| call.measured) {
                self.recorder.gap(call.start, gap);
            }
            call.heard(at, rules.silence_ns);
            let lasted = at - (call.last_deadline - self.plan.timeout_ns);
            if rules.cancel_at_event.is_some_and(|count| call.timing.events >= count)
                || rules.cancel_after_ns.is_some_and(|ns| lasted >= ns)
            {
                enough.push(id);
            }
        }
        for (id, at) in self.pool.inbox.blanks.drain(..) {
            self.calls[id].heard(at, rules.silence_ns);
        }
        enough
    }

    fn collect(&mut self, now: u64) {
        let enough = self.time_events();
        let mut finished = std::mem::take(&mut self.pool.inbox.finished);
        for (id, outcome) in finished.drain(..) {
            let call = &mut self.calls[id];
            match outcome {
                _ if now >= call.deadline => self.settle(id, Err(self.timeout(id)), now),
                Outcome::Reply(answer) => self.settle(id, Ok(answer), now),
                Outcome::Deferred => self.resend(id, now),
                Outcome::Unprocessed(cause) if call.retries < most_retries(&cause) => {
                    call.retries += 1;
                    self.resend(id, now);
                }
                Outcome::Failed(cause) | Outcome::Unprocessed(cause) => {
                    self.settle(id, Err(cause), now);
                }
            }
        }
        // Retries may have failed at once. Either way, the buffer is used again.
        finished.append(&mut self.pool.inbox.finished);
        self.pool.inbox.finished = finished;
        for id in enough {
            if self.calls.contains(id) {
                self.cancel(id, Failure::new(Code::Grpc(1), "context canceled"), now);
            }
        }
    }

    fn resend(&mut self, id: CallId, now: u64) {
        let call = &self.calls[id];
        self.pool.counts.retries += u64::from(call.measured);
        self.pool.submit(call.link, id, call.order.clone(), now);
    }

    fn timeout(&self, id: CallId) -> Failure {
        let (call, seconds) = (&self.calls[id], |ns| ns as f64 / SECOND as f64);
        let message = match self.plan.stream.filter(|_| call.deadline < call.last_deadline) {
            Some(rules) => format!("the stream was silent for {} s", seconds(rules.silence_ns)),
            None => format!("no complete reply within {} s", seconds(self.plan.timeout_ns)),
        };
        Failure::new(Code::Timeout, message)
    }

    fn expire(&mut self, now: u64) {
        self.give_up(now, Self::timeout, now);
        let next = self.calls.iter().map(|(_, call)| call.deadline).min().unwrap_or(NEVER);
        // Each sweep visits every call, so thousands of timeouts must share their sweeps.
        self.next_deadline = next.max(now + MILLISECOND);
    }

    fn abandon(&mut self, now: u64) {
        let cause =
            |_: &Self, _| Failure::new(Code::Abandoned, "still in flight when the run was ended");
        self.give_up(NEVER, cause, now);
    }

    /// Fails every call whose deadline is not after `deadline`.
    fn give_up(&mut self, deadline: u64, cause: fn(&Self, CallId) -> Failure, now: u64) {
        while !self.pool.inbox.finished.is_empty() {
            self.collect(now);
        }
        let overdue = self.calls.iter().filter(|(_, call)| call.deadline <= deadline);
        for id in overdue.map(|(id, _)| id).collect::<Vec<_>>() {
            self.cancel(id, cause(self, id), now);
        }
    }

    fn cancel(&mut self, id: CallId, cause: Failure, now: u64) {
        self.pool.cancel(self.calls[id].link, id);
        self.settle(id, Err(cause), now);
    }

    fn settle(&mut self, id: CallId, result: Result<Answer, Failure>, finish: u64) {
        let Call { order, link, start, measured, timing, .. } = self.calls.remove(id);
        self.pool.release(link, finish);
        if let Ok(Answer { told: Some(told), .. }) = &result {
            self.orders.answered(&order, &told.text);
        }
        let exchange = Exchange { order, start, finish, measured, timing };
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
        self.on_wire = (now, self.calls.len() - self.pool.waiting - self.pool.inbox.finished.len());
    }

    pub fn counts(&self) -> &Counts {
        &self.pool.counts
    }

    pub fn finish(self) -> Tally {
        self.recorder.finish(self.pool.counts)
    }
}
