//! When a closed loop may let replies gather, instead of waking for each one.
//!
//! Waking costs the kernel several times what a reply does. While a server has a queue, a short
//! pause only moves a few requests from that queue to our socket buffer: the server stays busy, so
//! throughput is unchanged, and by Little's law so is the mean latency. Without a queue a pause
//! would be added to the latency, so there is none.

const LONGEST_PAUSE_NS: u64 = 200_000;
/// A pause is at most this fraction of the latency, and so of the requests in flight.
const LATENCY_SHARE: u64 = 10;
/// Requests are taken to queue when they last this many times as long as the quickest.
const QUEUEING: u64 = 4;
const WORTHWHILE_REPLIES: u64 = 3;

#[derive(Default)]
pub struct Gather {
    recent_ns: u64,
    quickest_ns: Option<u64>,
}

impl Gather {
    pub fn observe(&mut self, latency_ns: u64) {
        self.recent_ns = self.recent_ns - self.recent_ns / 32 + latency_ns / 32;
        self.quickest_ns = Some(self.quickest_ns.map_or(latency_ns, |ns| ns.min(latency_ns)));
    }

    /// The shortest time from one look at the sockets to the next.
    pub fn pause_ns(&self, in_flight: usize) -> u64 {
        let pause = (self.recent_ns / LATENCY_SHARE).min(LONGEST_PAUSE_NS);
        let queueing = self.quickest_ns.is_some_and(|ns| self.recent_ns >= QUEUEING * ns);
        let worthwhile = pause * in_flight as u64 >= WORTHWHILE_REPLIES * self.recent_ns;
        if queueing && worthwhile { pause } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause_us(quickest_us: u64, usual_us: u64, in_flight: usize) -> u64 {
        let mut gather = Gather::default();
        gather.observe(quickest_us * 1000);
        (0..1000).for_each(|_| gather.observe(usual_us * 1000));
        (gather.pause_ns(in_flight) + 500) / 1000
    }

    #[test]
    fn only_a_fast_server_with_a_queue_is_read_in_batches() {
        assert_eq!(pause_us(50, 1000, 64), 100);
        assert_eq!(pause_us(50, 16_000, 1024), 200);
        assert_eq!(pause_us(900, 1000, 64), 0, "no queue");
        assert_eq!(pause_us(10, 100, 8), 0, "too few in flight");
        assert_eq!(pause_us(700, 45_000, 64), 0, "replies are far apart");
    }
}
