//! When each request of an open loop is due. Pure arithmetic, so a backlog takes no memory.
//!
//! A place in the schedule is the number of arrivals expected before it. Constant arrivals are at
//! whole places and Poisson ones at exponential gaps; the stages turn a place into a time. A
//! replay lists the time of each whole place.

use crate::clock::{NEVER, SECOND};
use crate::plan::{Plan, Share, Stage};

pub struct Schedule<'p> {
    timetable: Timetable<'p>,
    poisson: Option<Poisson>,
    /// Whole numbers add exactly, so a constant rate never drifts.
    place: f64,
    step: f64,
    pub due: u64,
    /// When the counts of all lanes are through.
    pub end: u64,
}

/// The stages that are not over, and the place and time at which the first of them began.
#[derive(Clone, Copy)]
struct Timetable<'p> {
    stages: &'p [Stage],
    listed: &'p [[u8; 8]],
    place: f64,
    seconds: f64,
}

impl Timetable<'_> {
    /// Places must be asked for in order.
    fn time_of(&mut self, place: f64) -> u64 {
        while let [Stage { start_rps, end_rps, seconds }, later @ ..] = self.stages {
            let (into, all) =
                ((place - self.place).max(0.0), (start_rps + end_rps) / 2.0 * seconds);
            // In floating point, 100 a second for 1.1 s is a little over 110.
            if into < all - 1e-6 {
                // The rate's square grows in step with the place, and the mean rate is midway.
                let growth = 2.0 * (end_rps - start_rps) / seconds;
                let rate = (start_rps * start_rps + growth * into).max(0.0).sqrt();
                let taken = if into > 0.0 { 2.0 * into / (start_rps + rate) } else { 0.0 };
                return ((self.seconds + taken) * SECOND as f64).round() as u64;
            }
            (self.stages, self.place, self.seconds) =
                (later, self.place + all, self.seconds + seconds);
        }
        self.listed.get(place as usize).map_or(NEVER, |&time| u64::from_le_bytes(time))
    }
}

struct Poisson {
    rng: fastrand::Rng,
    mean_gap: f64,
    counted: Option<Window>,
}

/// Where a set number of arrivals must fall.
struct Window {
    start: f64,
    end: f64,
    left: u64,
}

impl Poisson {
    fn after(&mut self, previous: f64) -> f64 {
        let free = previous + self.mean_gap * self.exponential();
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

impl<'p> Schedule<'p> {
    pub fn new(plan: &'p Plan, share: &Share) -> Option<Self> {
        let listed = plan.times.as_chunks().0;
        let first_rps =
            plan.stages.first().map(|stage| stage.start_rps).or(listed.first().map(|_| 0.0))?;
        let start = first_rps * plan.warmup_ns as f64 / SECOND as f64;
        let last = plan.count.map_or(f64::INFINITY, |count| start + count as f64);
        let counted = share.count.map(|left| Window { start, end: last, left });
        let (rng, step) = (fastrand::Rng::with_seed(share.seed), share.turns as f64);
        let poisson = plan.poisson.then_some(Poisson { rng, mean_gap: step, counted });
        let place = if plan.poisson { 0.0 } else { share.turn as f64 - step };
        let timetable = Timetable { stages: &plan.stages, listed, place: 0.0, seconds: 0.0 };
        let end = { timetable }.time_of(last);
        let mut schedule = Self { timetable, poisson, place, step, due: 0, end };
        schedule.advance();
        Some(schedule)
    }

    pub fn advance(&mut self) {
        let previous = self.place;
        self.place = self.poisson.as_mut().map_or(previous + self.step, |it| it.after(previous));
        self.due = self.timetable.time_of(self.place);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counted_arrivals_fill_their_window_with_exponential_gaps() {
        for seed in 0..20 {
            let counted = Some(Window { start: 50.0, end: 10_050.0, left: 10_000 });
            let mut poisson =
                Poisson { rng: fastrand::Rng::with_seed(seed), mean_gap: 1.0, counted };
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
