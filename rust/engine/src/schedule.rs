//! When each request of an open loop is due. Pure arithmetic, so a backlog takes no memory.

use crate::clock::SECOND;
use crate::plan::Share;

pub struct Schedule {
    gap_ns: f64,
    poisson: Option<fastrand::Rng>,
    phase_ns: u64,
    /// Mean gaps elapsed. Whole numbers add exactly, so a constant rate never drifts.
    gaps: f64,
}

impl Schedule {
    pub fn new(share: &Share) -> Option<Self> {
        let mut schedule = Self {
            gap_ns: SECOND as f64 / share.rate?,
            poisson: share.poisson.then(|| fastrand::Rng::with_seed(share.seed)),
            phase_ns: share.phase_ns,
            gaps: 0.0,
        };
        if share.poisson {
            schedule.advance();
        }
        Some(schedule)
    }

    pub fn due(&self) -> u64 {
        self.phase_ns + (self.gaps * self.gap_ns).round() as u64
    }

    pub fn advance(&mut self) {
        self.gaps += self.poisson.as_mut().map_or(1.0, |rng| -(1.0 - rng.f64()).ln());
    }
}
