//! When replies started and finished, thinned evenly to fit a fixed room. Throughput is worked out
//! from this, in `servemark/records/throughput.py`.

use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Trace {
    /// Each point stands for 2 to this power of replies, and is the last of them.
    halvings: u32,
    /// On the run's clock, which starts with the warm-up.
    points: Vec<(u64, u64)>,
    #[serde(skip)]
    seen: u64,
    #[serde(skip)]
    room: usize,
}

impl Trace {
    pub fn new(lanes: usize) -> Self {
        Self { room: 2 * (1024 / lanes).max(256), ..Self::default() }
    }

    pub fn add(&mut self, start: u64, finish: u64) {
        self.seen += 1;
        if self.seen.trailing_zeros() < self.halvings {
            return;
        }
        self.points.push((start, finish));
        if self.points.len() == self.room {
            self.points = self.points.iter().copied().skip(1).step_by(2).collect();
            self.halvings += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_evenly_spaced_replies() {
        let mut trace = Trace::new(1);
        (1..=100_000).for_each(|n| trace.add(0, n));
        let expected: Vec<_> = (1..=100_000 / 64).map(|n| (0, 64 * n)).collect();
        assert_eq!((trace.halvings, trace.points), (6, expected));
    }
}
