//! What one lane measured.

use serde::Serialize;
use serde_bytes::ByteBuf;

use crate::blanks::Order;
use crate::clock::{NEVER, SECOND};
use crate::failure::{Failure, Failures};
use crate::histogram::{Histogram, Packed};
use crate::packing::Coding;
use crate::plan::{Metric, Plan, Share};
use crate::replies::{Replies, Seen, Sighting};
use crate::scores::{Ending, Scores, stage_at};
use crate::session::Answer;
use crate::timing::{Figures, Timing};
use crate::trace::Trace;

/// Latencies and counts cover the requests that *started* in the window.
#[derive(Clone, Default, Serialize)]
pub struct Counts {
    pub sent: u64,
    pub replied: u64,
    /// Replies that *finished* in the window.
    pub replied_in_window: u64,
    pub unsent: u64,
    /// Replies whose type says that they are streams, though they were not read as such.
    pub streamed: u64,
    pub retries: u64,
    pub reconnects: u64,
    pub connections: u64,
    /// Those that had been answered and were still open when the sending ended.
    pub kept_connections: u64,
    /// Idle ones that were closed because another's first request was overdue.
    pub yielded_connections: u64,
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

#[derive(Default, Serialize)]
pub struct Tally {
    pub counts: Counts,
    pub failures: Failures,
    pub seconds: Vec<Second>,
    /// Request index, start, latency and place among the failures.
    samples: Vec<(usize, u64, u64, Option<usize>)>,
    /// Request index, reply body and counts.
    replies: Vec<(usize, Coding, ByteBuf, Seen)>,
    /// An even sample of the requests as they were sent: index, body and reply.
    transcripts: Vec<(usize, ByteBuf, Coding, ByteBuf)>,
    latency_by_group: Vec<Packed>,
    latency_by_stage: Vec<Packed>,
    latency_of_failures: Option<Packed>,
    pub scores: Scores,
    stream: Option<Figures<Packed>>,
    stream_by_stage: Vec<Figures<Packed>>,
    lag: Option<Packed>,
    trace: Trace,
    /// The least latency of a reply, the warm-up's included.
    quickest_ns: u64,
    /// On the run's clock.
    pub sending_ended_ns: u64,
    /// When, after that, fewer requests were out than had ever been.
    pub thinned_ns: Option<u64>,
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
    pub order: Order,
    pub start: u64,
    pub finish: u64,
    pub measured: bool,
    pub timing: Timing,
}

/// Keeps each of the replies that it is offered with the same chance.
struct Reservoir {
    room: usize,
    offered: usize,
    rng: fastrand::Rng,
    kept: Vec<(Order, Coding, Vec<u8>)>,
}

impl Reservoir {
    fn offer(&mut self, order: &Order, answer: &Answer) {
        self.offered += 1;
        let entry = || (order.clone(), answer.coding, answer.body.clone());
        if self.kept.len() < self.room {
            self.kept.push(entry());
        } else if self.room > 0
            && let Some(place) = self.kept.get_mut(self.rng.usize(..self.offered))
        {
            *place = entry();
        }
    }
}

pub struct Recorder<'p> {
    plan: &'p Plan,
    pub tally: Tally,
    pub window_end: u64,
    pub lag: Histogram,
    latency: Vec<Histogram>,
    by_stage: Vec<Histogram>,
    of_failures: Histogram,
    stream: Option<Figures<Histogram>>,
    stream_by_stage: Vec<Figures<Histogram>>,
    transcripts: Reservoir,
    second: (u64, u64, Histogram),
    max_samples: usize,
    replies: Replies,
}

impl<'p> Recorder<'p> {
    pub fn new(plan: &'p Plan, share: &Share) -> Self {
        let groups = plan.requests.iter().map(|request| request.group + 1).max().unwrap_or(0);
        Self {
            plan,
            tally: Tally {
                trace: Trace::new(share.turns),
                quickest_ns: NEVER,
                scores: Scores::new(groups, plan),
                ..Tally::default()
            },
            window_end: plan.duration_ns.map_or(NEVER, |duration| plan.warmup_ns + duration),
            lag: Histogram::new(2),
            latency: (0..groups).map(|_| Histogram::new(3)).collect(),
            by_stage: plan.stage_ends_ns.iter().map(|_| Histogram::new(3)).collect(),
            of_failures: Histogram::new(3),
            stream: plan.stream.map(|_| Figures::new()),
            stream_by_stage: (plan.stage_ends_ns.iter())
                .filter_map(|_| plan.stream.map(|_| Figures::new()))
                .collect(),
            transcripts: Reservoir {
                room: share.transcripts,
                offered: 0,
                rng: fastrand::Rng::with_seed(share.seed),
                kept: Vec::new(),
            },
            second: (0, 0, Histogram::new(2)),
            max_samples: share.max_samples,
            replies: Replies::new(plan, share),
        }
    }

    /// A request of the window that found no room.
    pub fn unsent(&mut self, request: usize, due: u64) {
        self.tally.scores.add(self.plan, request, due, Ending::Unsent);
    }

    /// Between two events of a measured call that was due at `start`.
    pub fn gap(&mut self, start: u64, gap: u64) {
        self.streams(stage_at(self.plan, start)).for_each(|figures| figures.gap.record(gap));
    }

    /// The whole load's figures and the stage's, if streams are timed.
    fn streams(&mut self, stage: Option<usize>) -> impl Iterator<Item = &mut Figures<Histogram>> {
        self.stream.iter_mut().chain(stage.and_then(|stage| self.stream_by_stage.get_mut(stage)))
    }

    pub fn record(
        &mut self,
        exchange: &Exchange,
        result: Result<Answer, Failure>,
        counts: &mut Counts,
    ) {
        let Exchange { order: Order { request, .. }, start, finish, measured, .. } = *exchange;
        counts.exchanges += 1;
        let latency = finish - start;
        if result.is_ok() {
            self.tally.quickest_ns = self.tally.quickest_ns.min(latency);
        }
        let Some(elapsed) = finish.checked_sub(self.plan.warmup_ns) else { return };
        self.roll(finish);
        self.tally.last_finish_ns = elapsed;
        let failure = match result {
            Ok(answer) => {
                self.record_reply(exchange, answer, counts);
                None
            }
            Err(failure) if measured => {
                self.second.1 += 1;
                self.of_failures.record(latency);
                self.tally.scores.add(self.plan, request, start, Ending::Failed);
                Some(self.tally.failures.count(failure))
            }
            Err(_) => None,
        };
        if measured && self.tally.samples.len() < self.max_samples {
            self.tally.samples.push((request, start - self.plan.warmup_ns, latency, failure));
        }
    }

    fn record_reply(&mut self, exchange: &Exchange, answer: Answer, counts: &mut Counts) {
        let Exchange { ref order, start, finish, measured, ref timing } = *exchange;
        let (plan, latency, in_window) = (self.plan, finish - start, finish < self.window_end);
        let usage = answer.told.as_ref().map(|told| told.usage).unwrap_or_default();
        counts.replied += u64::from(measured);
        counts.replied_in_window += u64::from(in_window);
        counts.streamed += u64::from(answer.streamed);
        self.second.2.record(latency);
        self.tally.trace.add(start, finish);
        self.tally.scores.finished(plan, finish);
        let late = plan.limits.iter().enumerate().fold(0, |late, (index, limit)| {
            let missed = match limit.metric {
                Metric::Latency => latency > limit.ns,
                _ => timing.misses(index, limit, start, &usage),
            };
            late | u32::from(missed) << index
        });
        let mut stage = None;
        if measured {
            stage = self.tally.scores.add(plan, order.request, start, Ending::Replied { late });
            self.latency[plan.requests[order.request].group].record(latency);
            stage.into_iter().for_each(|stage| self.by_stage[stage].record(latency));
            self.streams(stage).for_each(|figures| figures.record(timing, start, &usage));
            self.transcripts.offer(order, &answer);
        }
        let sighting = Sighting { measured, in_window, good: late == 0, stage };
        let judged = plan.requests[order.request].judged;
        self.replies.add(order.request, judged.then_some((answer.coding, answer.body)), sighting);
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
        self.tally.latency_by_stage = self.by_stage.iter_mut().map(Histogram::take).collect();
        self.tally.latency_of_failures = Some(self.of_failures.take());
        self.tally.stream = self.stream.as_mut().map(Figures::take);
        self.tally.stream_by_stage = self.stream_by_stage.iter_mut().map(Figures::take).collect();
        for (order, coding, reply) in self.transcripts.kept {
            let request = &self.plan.requests[order.request];
            let pieces = request.script.as_ref().and_then(|script| script.messages.first());
            let body =
                pieces.map_or_else(|| request.body.clone(), |it| order.filled(it, self.plan));
            self.tally.transcripts.push((order.request, body.into(), coding, reply.into()));
        }
        self.tally.lag = Some(self.lag.take());
        self.tally.replies = self.replies.into_list();
        self.tally
    }
}
