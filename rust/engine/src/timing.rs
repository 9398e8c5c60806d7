//! The figures of streams: each call's, as its events come, and their histograms.

use serde::Serialize;

use crate::dialects::Usage;
use crate::histogram::{Histogram, Packed};
use crate::plan::{Limit, Metric};

/// One call's events. It takes the same room however many there are.
#[derive(Default)]
pub struct Timing {
    pub events: u64,
    first: u64,
    last: u64,
    longest_gap: u64,
    /// For each limit of the objective, the gaps that passed it.
    long_gaps: Vec<u64>,
}

impl Timing {
    /// Returns the gap since the event before.
    pub fn note(&mut self, at: u64, limits: &[Limit]) -> Option<u64> {
        self.events += 1;
        let gap = at - std::mem::replace(&mut self.last, at);
        if self.events == 1 {
            self.first = at;
            return None;
        }
        self.longest_gap = self.longest_gap.max(gap);
        for (index, limit) in limits.iter().enumerate() {
            if limit.metric == Metric::Gap && gap > limit.ns {
                self.long_gaps.resize(limits.len(), 0);
                self.long_gaps[index] += 1;
            }
        }
        Some(gap)
    }

    /// Some servers fill the field with zero.
    fn counted(&self, usage: &Usage) -> Option<u64> {
        usage.output_tokens.filter(|&tokens| tokens > 0)
    }

    pub fn tokens(&self, usage: &Usage) -> u64 {
        self.counted(usage).unwrap_or(self.events)
    }

    fn ttft(&self, start: u64) -> Option<u64> {
        (self.events > 0).then(|| self.first.saturating_sub(start))
    }

    /// Whether several tokens came all at once, after a far longer wait. Their pace is unknown.
    fn buffered(&self, start: u64, usage: &Usage) -> bool {
        let (tokens, span) = (self.timed_tokens(usage), self.last_token(usage) - self.first);
        tokens >= 8 && 50 * span < self.ttft(start).unwrap_or(0) && span < 2_000_000
    }

    /// Less the reasoning that was never sent.
    fn timed_tokens(&self, usage: &Usage) -> u64 {
        let tokens = self.tokens(usage);
        tokens.checked_sub(usage.hidden_tokens).filter(|&it| it > 0).unwrap_or(tokens)
    }

    /// An answer's last tokens may have no text: its end token, and any that a model makes when it
    /// is told to go on. Some servers send an empty chunk for each, and others nothing.
    fn last_token(&self, usage: &Usage) -> u64 {
        let unseen = self.timed_tokens(usage).saturating_sub(self.events);
        let gap = (self.last - self.first).checked_div(self.events.saturating_sub(1));
        let (needed, tail) =
            (gap.unwrap_or(0).saturating_mul(unseen), usage.ended_at.saturating_sub(self.last));
        // A wait that is unlike theirs at the chunks' pace is the server's way of ending.
        if (needed / 4..=needed.saturating_mul(4)).contains(&tail) {
            self.last + tail
        } else if matches!(unseen.checked_sub(usage.blanks), Some(0 | 1)) {
            self.last.max(usage.last_blank)
        } else {
            self.last
        }
    }

    fn tpot(&self, start: u64, usage: &Usage) -> Option<u64> {
        let last = self.last_token(usage);
        // One chunk says nothing of the time for each of its tokens.
        ((self.events > 1 || last > self.last) && !self.buffered(start, usage))
            .then(|| (last - self.first).checked_div(self.timed_tokens(usage).saturating_sub(1)))?
    }

    /// A request misses a limit on gaps if its own gaps would.
    pub fn misses(&self, index: usize, limit: &Limit, start: u64, usage: &Usage) -> bool {
        match limit.metric {
            Metric::Latency => false,
            Metric::Ttft => self.ttft(start) > Some(limit.ns),
            _ if self.buffered(start, usage) => true,
            Metric::Tpot => self.tpot(start, usage) > Some(limit.ns),
            Metric::Stall => self.longest_gap > limit.ns,
            Metric::Gap => self.long_gaps.get(index).is_some_and(|&long| {
                long as f64 > (1.0 - limit.percentile / 100.0) * (self.events - 1) as f64 + 1e-9
            }),
        }
    }
}

#[derive(Serialize)]
pub struct Figures<T> {
    ttft: T,
    tpot: T,
    /// Recorded as they come, so those of streams that then fail are among them.
    pub gap: T,
    stall: T,
    output_tokens: T,
    prompt_tokens: T,
    cached_tokens: T,
    prefill: T,
    decode: T,
    chunks: u64,
    /// Streams whose tokens the server counted.
    counted: u64,
    /// Streams of several tokens that all came at once.
    buffered: u64,
}

impl Figures<Histogram> {
    pub fn new() -> Self {
        let new = || Histogram::new(3);
        Self {
            ttft: new(),
            tpot: new(),
            gap: new(),
            stall: new(),
            output_tokens: new(),
            prompt_tokens: new(),
            cached_tokens: new(),
            prefill: new(),
            decode: new(),
            chunks: 0,
            counted: 0,
            buffered: 0,
        }
    }

    pub fn record(&mut self, timing: &Timing, start: u64, usage: &Usage) {
        let (tokens, buffered) = (timing.tokens(usage), timing.buffered(start, usage));
        for (histogram, value) in [
            (&mut self.ttft, timing.ttft(start)),
            (&mut self.tpot, timing.tpot(start, usage)),
            (&mut self.stall, (timing.events > 1 && !buffered).then_some(timing.longest_gap)),
            (&mut self.output_tokens, Some(tokens)),
            (&mut self.prompt_tokens, usage.prompt_tokens),
            (&mut self.cached_tokens, usage.cached_tokens),
            (&mut self.prefill, usage.prefill_ns),
            (&mut self.decode, usage.decode_ns),
        ] {
            // A server can state any number, and a histogram has an end.
            value.into_iter().for_each(|value| histogram.record(value.min(1 << 50)));
        }
        self.chunks += timing.events;
        self.counted += u64::from(timing.counted(usage).is_some());
        self.buffered += u64::from(buffered);
    }

    pub fn take(&mut self) -> Figures<Packed> {
        Figures {
            ttft: self.ttft.take(),
            tpot: self.tpot.take(),
            gap: self.gap.take(),
            stall: self.stall.take(),
            output_tokens: self.output_tokens.take(),
            prompt_tokens: self.prompt_tokens.take(),
            cached_tokens: self.cached_tokens.take(),
            prefill: self.prefill.take(),
            decode: self.decode.take(),
            chunks: self.chunks,
            counted: self.counted,
            buffered: self.buffered,
        }
    }
}
