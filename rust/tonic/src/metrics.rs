//! Counts, and their page in Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

use crate::refusal::{Kind, Outcome};

const BOUNDS_US: [u64; 17] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

#[derive(Clone, Copy)]
pub enum Route {
    Rest,
    Grpc,
    Predict,
}

const ROUTES: [&str; 3] = ["rest", "grpc", "predict"];

#[derive(Default)]
struct Requests {
    answered: AtomicU64,
    abandoned: AtomicU64,
    refused: [AtomicU64; Kind::ALL.len()],
    buckets: [AtomicU64; BOUNDS_US.len() + 1],
    total_ns: AtomicU64,
}

/// A request under way. If it is dropped before its `end`, its client has gone.
pub struct Call<'a> {
    requests: &'a Requests,
    began: Instant,
    count: &'a AtomicU64,
}

impl Call<'_> {
    pub fn end<T>(mut self, outcome: Outcome<T>) -> Outcome<T> {
        self.count = match &outcome {
            Ok(_) => &self.requests.answered,
            Err(refusal) => &self.requests.refused[refusal.kind as usize],
        };
        outcome
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let took_ns = self.began.elapsed().as_nanos() as u64;
        let bucket = BOUNDS_US.partition_point(|bound| bound * 1000 < took_ns);
        self.count.fetch_add(1, Relaxed);
        self.requests.buckets[bucket].fetch_add(1, Relaxed);
        self.requests.total_ns.fetch_add(took_ns, Relaxed);
    }
}

pub struct Metrics {
    started: SystemTime,
    requests: [Requests; ROUTES.len()],
    calls: AtomicU64,
    computed: AtomicU64,
    model_ns: AtomicU64,
}

impl Metrics {
    pub fn new() -> Self {
        let (requests, calls, computed, model_ns) = Default::default();
        Self { started: SystemTime::now(), requests, calls, computed, model_ns }
    }

    pub fn begin(&self, route: Route) -> Call<'_> {
        let requests = &self.requests[route as usize];
        Call { requests, began: Instant::now(), count: &requests.abandoned }
    }

    pub fn called(&self) {
        self.calls.fetch_add(1, Relaxed);
    }

    pub fn computed(&self, requests: usize, took: Duration) {
        self.computed.fetch_add(requests as u64, Relaxed);
        self.model_ns.fetch_add(took.as_nanos() as u64, Relaxed);
    }

    pub fn page(&self, waiting: usize, held_bytes: usize) -> String {
        let mut page = Page::default();
        self.write_requests(&mut page);
        let (calls, computed) = (self.calls.load(Relaxed), self.computed.load(Relaxed));
        page.single("servemark_model_calls_total", "Calls to the model.", calls);
        page.single("servemark_model_requests_total", "Requests in those calls.", computed);
        page.single(
            "servemark_model_seconds_total",
            "Time in those calls.",
            seconds(&self.model_ns),
        );
        page.single("servemark_queue_requests", "Requests that wait for a worker.", waiting);
        page.single("servemark_queue_bytes", "Bytes that count against the limit.", held_bytes);
        self.write_process(&mut page);
        page.text
    }

    fn write_requests(&self, page: &mut Page) {
        page.family(
            "servemark_requests_total",
            "counter",
            "Predictions, by HTTP status or its equal.",
        );
        for (route, own) in ROUTES.iter().zip(&self.requests) {
            let refused = Kind::ALL.iter().map(|kind| kind.statuses().0.as_u16()).zip(&own.refused);
            // 499 is nginx's code for a client that has gone.
            for (code, count) in
                [(200, &own.answered), (499, &own.abandoned)].into_iter().chain(refused)
            {
                page.sample(
                    format_args!("{{route=\"{route}\",code=\"{code}\"}}"),
                    count.load(Relaxed),
                );
            }
        }
        let help = "From a prediction's headers until its reply is ready.";
        page.family("servemark_request_duration_seconds", "histogram", help);
        for (route, own) in ROUTES.iter().zip(&self.requests) {
            let bounds = BOUNDS_US.iter().map(|&us| (us as f64 / 1e6).to_string());
            let mut total = 0;
            for (bound, count) in bounds.chain(["+Inf".into()]).zip(&own.buckets) {
                total += count.load(Relaxed);
                page.sample(format_args!("_bucket{{route=\"{route}\",le=\"{bound}\"}}"), total);
            }
            page.sample(format_args!("_sum{{route=\"{route}\"}}"), seconds(&own.total_ns));
            page.sample(format_args!("_count{{route=\"{route}\"}}"), total);
        }
    }

    /// The standard names. Those from /proc are absent where it is.
    fn write_process(&self, page: &mut Page) {
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let cpu_s = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
        page.single("process_cpu_seconds_total", "User and system CPU time.", cpu_s);
        let started_s = self.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        page.single("process_start_time_seconds", "Since the Unix epoch.", started_s);
        let after = |file: &str, key: &str| -> Option<u64> {
            let text = std::fs::read_to_string(file).ok()?;
            text.split_once(key)?.1.split_whitespace().next()?.parse().ok()
        };
        let bytes = |key| after("/proc/self/status", key).map(|kib| kib * 1024);
        let open = std::fs::read_dir("/proc/self/fd").ok().map(|files| files.count() as u64);
        for (name, help, value) in [
            ("process_resident_memory_bytes", "Resident memory.", bytes("VmRSS:")),
            ("process_virtual_memory_bytes", "Virtual memory.", bytes("VmSize:")),
            ("process_open_fds", "Open file descriptors.", open),
            ("process_max_fds", "Their limit.", after("/proc/self/limits", "Max open files")),
        ] {
            value.into_iter().for_each(|value| page.single(name, help, value));
        }
    }
}

fn seconds(ns: &AtomicU64) -> f64 {
    ns.load(Relaxed) as f64 / 1e9
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn sample(&mut self, suffix: impl Display, value: impl Display) {
        let _ = writeln!(self.text, "{}{suffix} {value}", self.family);
    }

    fn single(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        self.sample("", value);
    }
}
