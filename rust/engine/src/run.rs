//! The threads of a run: connect, start together, drive the lanes, report.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use mio::Events;
use serde::Serialize;

use crate::clock::{Clock, MILLISECOND, TIMER, Waiter, thread_cpu_ns};
use crate::failure::{Code, Failure, Failures};
use crate::lane::Lane;
use crate::packing::gzip;
use crate::plan::Plan;
use crate::pool::KEY_BITS;
use crate::route::Route;
use crate::seats::Seats;
use crate::tally::{Counts, Effort, Second, Tally};

/// Not a round number, so that it does not keep step with the kernel's scheduler.
const TICK: u64 = 9_973_000;

/// A lane's state, refreshed on every tick.
#[derive(Clone, Default, Serialize)]
pub struct Progress {
    counts: Counts,
    in_flight: usize,
    failures: Failures,
    last_second: Option<Second>,
    late: Vec<u64>,
}

struct Shared {
    plan: Plan,
    routes: Vec<Route>,
    /// By target. Targets at one address use the first's.
    seats: Vec<Seats>,
    connecting: AtomicUsize,
    started: OnceLock<Instant>,
    stop: AtomicBool,
    progress: Vec<Mutex<Progress>>,
    /// The target that could not be reached before the start, and why.
    refusal: OnceLock<(usize, Failure)>,
}

pub struct Run {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<Vec<(usize, Tally)>>>,
}

impl Run {
    /// Threads inherit the caller's CPU affinity. An error here is about the TLS files.
    pub fn start(mut plan: Plan) -> Result<Self, String> {
        if plan.compress {
            plan.requests.iter_mut().for_each(|request| request.body = gzip(&request.body));
        }
        let routes = plan.targets.iter().map(|target| Route::new(&plan, target));
        let threads = plan.lanes.iter().map(|share| share.thread + 1).max().unwrap_or(0);
        let shared = Arc::new(Shared {
            routes: routes.collect::<Result<_, _>>()?,
            seats: plan.targets.iter().map(|_| Seats::new(plan.grace_ns)).collect(),
            connecting: threads.into(),
            started: OnceLock::new(),
            stop: false.into(),
            progress: plan.lanes.iter().map(|_| Mutex::default()).collect(),
            refusal: OnceLock::new(),
            plan,
        });
        let spawn = |index| {
            let shared = shared.clone();
            thread::spawn(move || {
                work(&shared, index).unwrap_or_else(|error| {
                    shared.refuse(0, Failure::new(Code::Connect, error.to_string()));
                    Vec::new()
                })
            })
        };
        Ok(Self { threads: (0..threads).map(spawn).collect(), shared })
    }

    pub fn connected(&self) -> bool {
        self.shared.connecting.load(Ordering::SeqCst) == 0 && !self.shared.stopped()
    }

    pub fn release(&self) {
        self.shared.started.get_or_init(Instant::now);
    }

    /// Time since the clock started, warm-up included; `None` while connecting.
    pub fn elapsed_ns(&self) -> Option<u64> {
        self.shared.started.get().map(|&start| Clock(start).now())
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.shared.progress.iter().map(|lane| lane.lock().expect("no panic").clone()).collect()
    }

    pub fn finished(&self) -> bool {
        self.threads.iter().all(JoinHandle::is_finished)
    }

    pub fn stop(&self) {
        self.shared.stop.store(true, Ordering::Relaxed);
    }

    /// Waits for the end. Gives each lane's tally in the plan's order, or why the run never began.
    pub fn join(&mut self) -> Result<Vec<Tally>, (usize, Failure)> {
        let joined = self.threads.drain(..).map(|thread| thread.join().expect("no panic"));
        let mut tallies: Vec<_> = joined.flatten().collect();
        tallies.sort_by_key(|(lane, _)| *lane);
        match self.shared.refusal.get() {
            Some(refusal) => Err(refusal.clone()),
            None => Ok(tallies.into_iter().map(|(_, tally)| tally).collect()),
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn refuse(&self, target: usize, failure: Failure) {
        self.refusal.get_or_init(|| (target, failure));
        self.stop.store(true, Ordering::Relaxed);
    }
}

struct Worker<'p> {
    shared: &'p Shared,
    /// Each lane's place in the plan.
    places: Vec<usize>,
    lanes: Vec<Lane<'p>>,
    waiter: Waiter,
    events: Events,
    scratch: Vec<u8>,
}

fn work(shared: &Shared, thread: usize) -> io::Result<Vec<(usize, Tally)>> {
    let (plan, waiter) = (&shared.plan, Waiter::new()?);
    let (mut places, mut lanes) = (Vec::new(), Vec::new());
    for (place, share) in plan.lanes.iter().enumerate().filter(|(_, s)| s.thread == thread) {
        let (route, registry) = (&shared.routes[share.target], waiter.registry().try_clone()?);
        let addresses = &plan.targets[share.target].addresses;
        let server = plan.targets.iter().position(|target| target.addresses == *addresses);
        let seats = &shared.seats[server.unwrap_or(share.target)];
        lanes.push(Lane::new(plan, share, route, seats, registry, lanes.len()));
        places.push(place);
    }
    let (events, scratch) = (Events::with_capacity(1024), vec![0; 256 << 10]);
    let mut worker = Worker { shared, places, lanes, waiter, events, scratch };
    let effort = match worker.connect()? {
        Some(clock) => worker.drive(clock)?,
        None => Effort::default(),
    };
    let tallies = worker.lanes.into_iter().map(|lane| {
        let mut tally = lane.finish();
        tally.effort = effort;
        tally
    });
    Ok(worker.places.into_iter().zip(tallies).collect())
}

fn sockets(events: &Events) -> impl Iterator<Item = (usize, usize, &mio::event::Event)> {
    let events = events.iter().filter(|event| event.token() != TIMER);
    events.map(|event| (event.token().0 >> KEY_BITS, event.token().0 as u32 as usize, event))
}

impl Worker<'_> {
    /// Establishes every connection of every thread before the clock starts, so that a slow
    /// connect causes neither latency nor an opening burst.
    fn connect(&mut self) -> io::Result<Option<Clock>> {
        let clock = Clock(Instant::now());
        while !self.shared.stopped() {
            let mut ready = true;
            for (lane, &place) in self.lanes.iter_mut().zip(&self.places) {
                match lane.pool.prepare(clock.now()) {
                    Ok(established) => ready &= established,
                    Err(failure) => {
                        self.shared.refuse(self.shared.plan.lanes[place].target, failure)
                    }
                }
                lane.pool.flush(clock.now());
            }
            if ready {
                break;
            }
            self.waiter.wait(&mut self.events, clock, clock.now() + 10 * MILLISECOND)?;
            for (lane, key, event) in sockets(&self.events) {
                self.lanes[lane].pool.on_event(key, event, &mut self.scratch, clock);
            }
        }
        self.lanes.iter_mut().for_each(|lane| lane.pool.start());
        if self.shared.connecting.fetch_sub(1, Ordering::SeqCst) == 1 && !self.shared.plan.hold {
            self.shared.started.get_or_init(Instant::now);
        }
        while self.shared.started.get().is_none() && !self.shared.stopped() {
            thread::sleep(std::time::Duration::from_micros(20));
        }
        Ok(self.shared.started.get().filter(|_| !self.shared.stopped()).map(|&start| Clock(start)))
    }

    fn drive(&mut self, clock: Clock) -> io::Result<Effort> {
        let (mut tick, mut window_opened) = (TICK, None);
        let mut busy_share = None;
        loop {
            let now = clock.now();
            if now >= self.shared.plan.warmup_ns {
                window_opened.get_or_insert_with(|| (thread_cpu_ns(), now));
            }
            if now >= tick {
                while now >= tick {
                    self.lanes.iter_mut().for_each(|lane| lane.on_tick(tick, now));
                    tick += TICK;
                }
                self.lanes.iter_mut().for_each(|lane| lane.tend_connections(now));
                self.publish();
                if self.shared.stopped() {
                    self.lanes.iter_mut().for_each(|lane| lane.stop(now));
                }
            }
            self.lanes.iter_mut().for_each(|lane| lane.advance(clock));
            if !self.lanes.iter().any(Lane::sending) {
                let since = |(cpu, start)| (thread_cpu_ns() - cpu, clock.now() - start);
                let (cpu_ns, elapsed_ns) = window_opened.map_or((0, 0), since);
                let busy_share =
                    *busy_share.get_or_insert(cpu_ns as f64 / elapsed_ns.max(1) as f64);
                if self.lanes.iter().all(Lane::done) {
                    return Ok(Effort { cpu_ns, elapsed_ns, busy_share });
                }
            }
            let wake_at = self.lanes.iter().map(Lane::wake_at).fold(tick, u64::min);
            // The only wait: any other would delay reading a reply, and be timed as the server's.
            self.waiter.wait(&mut self.events, clock, wake_at)?;
            for (lane, key, event) in sockets(&self.events) {
                self.lanes[lane].on_event(key, event, &mut self.scratch, clock);
            }
        }
    }

    fn publish(&self) {
        for (lane, &place) in self.lanes.iter().zip(&self.places) {
            // Never wait for the reader: that would be time taken from the load.
            if let Ok(mut progress) = self.shared.progress[place].try_lock() {
                progress.counts = lane.counts().clone();
                progress.late = lane.recorder.tally.scores.late();
                progress.in_flight = lane.in_flight();
                progress.last_second = lane.recorder.tally.seconds.last().cloned();
                lane.recorder.tally.failures.refresh(&mut progress.failures);
            }
        }
    }
}
