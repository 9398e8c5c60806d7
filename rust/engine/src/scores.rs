//! How requests ended: by group, and by the stage and the second in which they were due.

use serde::Serialize;

use crate::clock::SECOND;
use crate::plan::Plan;

#[derive(Clone, Copy)]
pub enum Ending {
    Unsent,
    Failed,
    /// With a bit for each limit of the objective that it missed.
    Replied {
        late: u32,
    },
}

#[derive(Clone, Default, Serialize)]
pub struct Score {
    unsent: u64,
    failed: u64,
    replied: u64,
    good: u64,
    /// By limit. It ends with the last that was ever missed.
    late: Vec<u64>,
}

impl Score {
    fn add(&mut self, ending: Ending) {
        match ending {
            Ending::Unsent => self.unsent += 1,
            Ending::Failed => self.failed += 1,
            Ending::Replied { late } => {
                self.replied += 1;
                self.good += u64::from(late == 0);
                let limits = (u32::BITS - late.leading_zeros()) as usize;
                self.late.resize(self.late.len().max(limits), 0);
                (0..limits).for_each(|index| self.late[index] += u64::from(late >> index & 1));
            }
        }
    }
}

#[derive(Default, Serialize)]
pub struct Scores {
    by_group: Vec<Score>,
    by_stage: Vec<Score>,
    by_second: Vec<Score>,
    /// Replies that finished in each stage, whenever they were due.
    finished_by_stage: Vec<u64>,
}

/// `time` is on the run's clock, and not before the window.
pub fn stage_at(plan: &Plan, time: u64) -> Option<usize> {
    let stage = plan.stage_ends_ns.partition_point(|&end| plan.warmup_ns + end <= time);
    (stage < plan.stage_ends_ns.len()).then_some(stage)
}

impl Scores {
    pub fn new(groups: usize, plan: &Plan) -> Self {
        Self {
            by_group: vec![Score::default(); groups],
            by_stage: vec![Score::default(); plan.stage_ends_ns.len()],
            by_second: Vec::new(),
            finished_by_stage: vec![0; plan.stage_ends_ns.len()],
        }
    }

    /// Returns the stage in which it was due.
    pub fn add(&mut self, plan: &Plan, request: usize, due: u64, ending: Ending) -> Option<usize> {
        let second = ((due - plan.warmup_ns) / SECOND) as usize;
        if second >= self.by_second.len() {
            self.by_second.resize(second + 1, Score::default());
        }
        self.by_second[second].add(ending);
        self.by_group[plan.requests[request].group].add(ending);
        stage_at(plan, due).inspect(|&stage| self.by_stage[stage].add(ending))
    }

    /// By limit, in all groups together.
    pub fn late(&self) -> Vec<u64> {
        let limits = self.by_group.iter().map(|score| score.late.len()).max().unwrap_or(0);
        let of =
            |limit: usize| self.by_group.iter().filter_map(|score| score.late.get(limit)).sum();
        (0..limits).map(of).collect()
    }

    pub fn finished(&mut self, plan: &Plan, at: u64) {
        stage_at(plan, at).into_iter().for_each(|stage| self.finished_by_stage[stage] += 1);
    }
}
