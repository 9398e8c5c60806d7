//! Keeps each distinct reply to each request for judging, within a budget.

use std::collections::HashMap;

use serde::Serialize;
use serde_bytes::ByteBuf;

use crate::packing::Coding;
use crate::plan::{Plan, Share};

/// Roughly what a kept reply costs beyond its bytes, once Python holds it too.
const ENTRY_BYTES: usize = 512;

#[derive(Clone, Default, Serialize)]
pub struct Seen {
    measured: u64,
    in_window: u64,
    /// Measured, and within the objective's limits.
    good: u64,
    /// Measured and good, by the stage in which they were due.
    by_stage: Vec<(u64, u64)>,
}

/// One reply, as it counts.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub measured: bool,
    pub in_window: bool,
    pub good: bool,
    pub stage: Option<usize>,
}

impl Seen {
    fn add(&mut self, Sighting { measured, in_window, good, stage }: Sighting) {
        let (measured, good) = (u64::from(measured), u64::from(measured && good));
        self.measured += measured;
        self.in_window += u64::from(in_window);
        self.good += good;
        if let Some(stage) = stage {
            self.by_stage.resize(self.by_stage.len().max(stage + 1), (0, 0));
            self.by_stage[stage].0 += measured;
            self.by_stage[stage].1 += good;
        }
    }
}

type Content = (Coding, Vec<u8>);

pub struct Replies {
    /// Most servers always answer a request with the same bytes; comparing beats hashing.
    first: Vec<Option<(Content, Seen)>>,
    others: HashMap<(usize, Content), Seen>,
    budget: Budget,
}

/// Once it is spent, a quarter as much again goes to replies at growing gaps, so that a server
/// which goes wrong late is still caught.
struct Budget {
    left: usize,
    reserve: usize,
    beyond: u64,
    next: u64,
}

impl Budget {
    fn admits(&mut self, body: &[u8]) -> bool {
        let cost = body.len() + ENTRY_BYTES;
        if let Some(left) = self.left.checked_sub(cost) {
            self.left = left;
            return true;
        }
        self.beyond += 1;
        let due = self.beyond >= self.next;
        if due {
            // At this growth, each factor of e in replies takes a sixteenth of the reserve.
            let growth = (16.0 * cost as f64 / self.reserve as f64).exp();
            self.next = ((self.beyond as f64 * growth) as u64).max(self.beyond + 1);
        }
        due
    }
}

impl Replies {
    pub fn new(plan: &Plan, share: &Share) -> Self {
        let requests = if plan.judged { plan.requests.len() } else { 0 };
        let left = share.reply_budget_bytes;
        Self {
            first: vec![None; requests],
            others: HashMap::new(),
            budget: Budget { left, reserve: left / 4, beyond: 0, next: 0 },
        }
    }

    /// Replies without content count as one and the same, outside the budget.
    pub fn add(&mut self, request: usize, content: Option<Content>, sighting: Sighting) {
        let Some(first) = self.first.get_mut(request) else { return };
        let Some(content) = content else { return first.get_or_insert_default().1.add(sighting) };
        let known = match first {
            Some((known, counts)) if *known == content => counts,
            None if self.budget.admits(&content.1) => {
                &mut first.insert((tight(content), Seen::default())).1
            }
            None => return,
            Some(_) => {
                let key = (request, content);
                if let Some(counts) = self.others.get_mut(&key) {
                    return counts.add(sighting);
                }
                if !self.budget.admits(&key.1.1) {
                    return;
                }
                self.others.entry((request, tight(key.1))).or_default()
            }
        };
        known.add(sighting);
    }

    pub fn into_list(self) -> Vec<(usize, Coding, ByteBuf, Seen)> {
        let first = self.first.into_iter().enumerate();
        first
            .filter_map(|(request, reply)| reply.map(|(content, seen)| ((request, content), seen)))
            .chain(self.others)
            .map(|((request, (coding, body)), seen)| (request, coding, body.into(), seen))
            .collect()
    }
}

fn tight(mut content: Content) -> Content {
    content.1.shrink_to_fit();
    content
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_beyond_the_budget_are_sampled_to_the_end_within_the_reserve() {
        let mut budget = Budget { left: 4 << 20, reserve: 1 << 20, beyond: 0, next: 0 };
        let kept: Vec<_> = (0..2_000_000).filter(|_| budget.admits(&[0; 512])).collect();
        assert!(kept.len() << 10 <= 5 << 20);
        assert!(kept[kept.len() - 1] > 1_900_000);
    }
}
