//! When each request of an open loop is due. Pure arithmetic, so a backlog takes no memory.

use crate::clock::SECOND;
use crate::plan::Share;

pub struct Schedule {
    gap_ns: f64,
    poisson: Option<Poisson>,
    phase_ns: u64,
    /// Mean gaps elapsed. Whole numbers add exactly, so a constant rate never drifts.
    gaps: f64,
}

struct Poisson {
    rng: fastrand::Rng,
    counted: Option<Window>,
}

/// Where a set number of arrivals must fall, in mean gaps.
struct Window {
    start: f64,
    end: f64,
    left: u64,
}

impl Poisson {
    fn after(&mut self, previous: f64) -> f64 {
        let free = previous + self.exponential();
        let (start, end, left) = match &mut self.counted {
            Some(window) if free >= window.start => {
                let left = window.left;
                window.left = left.saturating_sub(1);
                (previous.max(window.start), window.end, left)
            }
            _ => return free,
        };
        if left == 0 {
            return end;
        }
        // Given their number, Poisson arrivals are uniform over the window, and this is the
        // earliest of those that are left. Drawn freely, each lane would end at its own time.
        start - (end - start) * (-self.exponential() / left as f64).exp_m1()
    }

    fn exponential(&mut self) -> f64 {
        -(1.0 - self.rng.f64()).ln()
    }
}

impl Schedule {
    pub fn new(share: &Share, warmup_ns: u64) -> Option<Self> {
        let gap_ns = SECOND as f64 / share.rate?;
        let counted = share.count.zip(share.span_ns).map(|(left, span_ns)| Window {
            start: warmup_ns as f64 / gap_ns,
            end: (warmup_ns + span_ns) as f64 / gap_ns,
            left,
        });
        let rng = fastrand::Rng::with_seed(share.seed);
        let poisson = share.poisson.then_some(Poisson { rng, counted });
        let mut schedule = Self { gap_ns, poisson, phase_ns: share.phase_ns, gaps: 0.0 };
        if share.poisson {
            schedule.advance();
        }
        Some(schedule)
    }

    pub fn due(&self) -> u64 {
        self.phase_ns + (self.gaps * self.gap_ns).round() as u64
    }

    pub fn advance(&mut self) {
        let previous = self.gaps;
        self.gaps = self.poisson.as_mut().map_or(previous + 1.0, |it| it.after(previous));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counted_arrivals_fill_their_window_with_exponential_gaps() {
        for seed in 0..20 {
            let counted = Some(Window { start: 50.0, end: 10_050.0, left: 10_000 });
            let mut poisson = Poisson { rng: fastrand::Rng::with_seed(seed), counted };
            let all = std::iter::successors(Some(0.0), |&at| Some(poisson.after(at)));
            let inside: Vec<f64> =
                all.skip_while(|&at| at < 50.0).take_while(|&at| at < 10_050.0).collect();
            assert_eq!(inside.len(), 10_000);
            assert!((inside[5_000] - 5_050.0).abs() < 200.0);
            for mean_gaps in [0.1, 1.0, 3.0] {
                let longer = inside.windows(2).filter(|pair| pair[1] - pair[0] > mean_gaps).count();
                assert!((longer as f64 / 10_000.0 - f64::exp(-mean_gaps)).abs() < 0.015);
            }
        }
    }
}
