//! Which request a lane sends next: the next turn of a conversation, or the next of the plan.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::blanks::{Order, mix, unix_ns};
use crate::plan::{Plan, Share};

pub struct Orders<'p> {
    plan: &'p Plan,
    share: &'p Share,
    position: usize,
    number: u64,
    continued: VecDeque<Order>,
}

impl<'p> Orders<'p> {
    pub fn new(plan: &'p Plan, share: &'p Share) -> Self {
        let (position, number) = (share.first % plan.order.len(), share.numbering.0);
        Self { plan, share, position, number, continued: VecDeque::new() }
    }

    /// `slot` is the call's place among those of this lane that are in flight.
    pub fn next(&mut self, slot: usize) -> Order {
        let (number, worker) = (self.number, (slot * self.share.turns + self.share.turn) as u64);
        self.number += self.share.numbering.1;
        if let Some(order) = self.continued.pop_front() {
            return Order { number, worker, time_ns: unix_ns(), ..order };
        }
        let request = self.plan.order[self.position];
        self.position = (self.position + self.share.stride) % self.plan.order.len();
        let time_ns = self.plan.requests[request].script.as_ref().map_or(0, |_| unix_ns());
        Order {
            request,
            number,
            worker,
            time_ns,
            seed: mix(self.plan.salt, !number),
            answers: None,
        }
    }

    pub fn answered(&mut self, order: &Order, text: &[u8]) {
        if let Some(request) = self.plan.requests[order.request].next {
            let mut answers = order.answers.as_deref().cloned().unwrap_or_default();
            answers.push(text.to_vec());
            self.continued.push_back(Order { request, answers: Some(Rc::new(answers)), ..*order });
        }
    }
}
