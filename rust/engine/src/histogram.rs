//! HdrHistograms of nanoseconds, and the packed form in which they leave the engine.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::Serialize;

pub struct Histogram {
    buckets: hdrhistogram::Histogram<u64>,
    total_ns: u64,
    min_ns: u64,
    max_ns: u64,
}

/// `buckets` is zlib over little-endian u64 pairs: the gap from the previous bucket's middle, and
/// the count. `servemark/records/histogram.py` reads and merges these.
#[derive(Clone, Serialize)]
pub struct Packed {
    #[serde(with = "serde_bytes")]
    buckets: Vec<u8>,
    count: u64,
    total_ns: u64,
    min_ns: u64,
    max_ns: u64,
}

impl Histogram {
    pub fn new(significant_digits: u8) -> Self {
        let buckets = hdrhistogram::Histogram::new(significant_digits).expect("at most 5 digits");
        Self { buckets, total_ns: 0, min_ns: u64::MAX, max_ns: 0 }
    }

    pub fn record(&mut self, ns: u64) {
        self.buckets.record(ns).expect("the histogram grows on demand");
        self.total_ns = self.total_ns.saturating_add(ns);
        self.min_ns = self.min_ns.min(ns);
        self.max_ns = self.max_ns.max(ns);
    }

    /// Packs what was recorded and starts afresh.
    pub fn take(&mut self) -> Packed {
        let mut pairs = Vec::new();
        let mut previous = 0;
        for bucket in self.buckets.iter_recorded() {
            let middle = self.buckets.median_equivalent(bucket.value_iterated_to());
            pairs.extend((middle - previous).to_le_bytes());
            pairs.extend(bucket.count_at_value().to_le_bytes());
            previous = middle;
        }
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        let mut buckets =
            zlib.write_all(&pairs).and_then(|()| zlib.finish()).expect("a Vec takes any write");
        buckets.shrink_to_fit();
        let packed = Packed {
            buckets,
            count: self.buckets.len(),
            total_ns: self.total_ns,
            min_ns: self.min_ns.min(self.max_ns),
            max_ns: self.max_ns,
        };
        self.buckets.reset();
        (self.total_ns, self.min_ns, self.max_ns) = (0, u64::MAX, 0);
        packed
    }
}
