//! One bounded queue between the threads that speak to clients and the workers that run the model.
//!
//! The model never runs on the former, so health checks are answered however long it takes. Waking
//! a thread costs about as much as a small model does, so under load each wake carries many jobs.

use std::collections::VecDeque;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::batch::{self, Model};
use crate::body::Share;
use crate::metrics::Metrics;
use crate::refusal::{Kind, Outcome};
use crate::tensor::{self, Tensor};

const BATCH_BYTES: usize = 128 << 20;
/// While more work waits, a worker collects answers for about this long to hand them over at once.
const GATHER: Duration = Duration::from_micros(500);

type Answer = Outcome<Vec<Tensor>>;

struct Job {
    inputs: Vec<Tensor>,
    bytes: usize,
    reply: oneshot::Sender<Answer>,
    _share: Share,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    asleep: usize,
    /// Whether a worker has been told to wake, and has yet to.
    waking: bool,
    closed: bool,
}

pub struct Queue {
    state: Mutex<State>,
    work: Condvar,
    capacity: usize,
    max_batch: usize,
}

/// Wakes a worker as it is dropped, so that a cancelled request strands nothing in the queue.
struct Bell<'a>(&'a Queue);

impl Drop for Bell<'_> {
    fn drop(&mut self) {
        self.0.wake(self.0.lock());
    }
}

impl Queue {
    pub fn new(capacity: usize, max_batch: usize) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), work: Condvar::new(), capacity, max_batch })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn waiting(&self) -> usize {
        self.lock().jobs.len()
    }

    /// Ends the workers, each after the call that it is in.
    pub fn close(&self) {
        self.lock().closed = true;
        self.work.notify_all();
    }

    pub async fn ask(&self, inputs: Vec<Tensor>, share: Share) -> Answer {
        let (reply, answer) = oneshot::channel();
        {
            let mut state = self.lock();
            if state.jobs.len() >= self.capacity {
                let message = format!("the queue is full, at {} requests", self.capacity);
                return Err(Kind::Unavailable.because(message));
            }
            state.jobs.push_back(Job {
                bytes: tensor::size(&inputs),
                inputs,
                reply,
                _share: share,
            });
        }
        // Requests that have arrived already join the queue first. None is waited for.
        let bell = Bell(self);
        tokio::task::yield_now().await;
        drop(bell);
        answer.await.unwrap_or_else(|_| Err(Kind::Failed.because("the worker gave no answer")))
    }

    fn wake(&self, mut state: MutexGuard<State>) {
        if state.asleep > 0 && !state.waking && !state.jobs.is_empty() {
            state.waking = true;
            drop(state);
            self.work.notify_one();
        }
    }

    /// The oldest job, and those right behind it that can join it. Empty if none waits.
    fn take(&self) -> Vec<Job> {
        let mut state = self.lock();
        // Idle workers get their part.
        let most = state.jobs.len().div_ceil(state.asleep + 1).min(self.max_batch.max(1));
        let (mut jobs, mut bytes) = (Vec::<Job>::with_capacity(most), 0);
        while jobs.len() < most
            && let Some(job) = state.jobs.pop_front()
        {
            let joins = |first: &Job| {
                bytes + job.bytes <= BATCH_BYTES && batch::alike(&first.inputs, &job.inputs)
            };
            if !jobs.first().is_none_or(joins) {
                state.jobs.push_front(job);
                break;
            }
            // Nothing is computed for a client that has gone.
            if !job.reply.is_closed() {
                bytes += job.bytes;
                jobs.push(job);
            }
        }
        self.wake(state);
        jobs
    }

    /// Waits for a job. False once the queue is closed.
    fn sleep(&self) -> bool {
        let mut state = self.lock();
        while state.jobs.is_empty() && !state.closed {
            state.asleep += 1;
            state = self.work.wait(state).unwrap_or_else(PoisonError::into_inner);
            (state.asleep, state.waking) = (state.asleep - 1, false);
        }
        !state.closed
    }

    /// A worker's whole life.
    pub fn work(&self, model: &mut Model, metrics: &Metrics, network: &Handle) {
        let mut guarded = |inputs: &[Tensor]| {
            metrics.called();
            let panicked = |_| Err(Kind::Failed.because("the model failed: it panicked"));
            catch_unwind(AssertUnwindSafe(|| model(inputs))).unwrap_or_else(panicked)
        };
        while self.sleep() {
            let mut done = Vec::new();
            let (mut gathered, mut last) = (Duration::ZERO, (Duration::ZERO, 1));
            loop {
                let jobs = self.take();
                if jobs.is_empty() {
                    break;
                }
                let bytes = 1 + jobs.iter().map(|job| job.bytes).sum::<usize>();
                let expected = last.0.mul_f64((bytes as f64 / last.1 as f64).max(1.0));
                if gathered + expected > GATHER {
                    deliver(std::mem::take(&mut done), network);
                    gathered = Duration::ZERO;
                }
                let began = Instant::now();
                let requests: Vec<_> = jobs.iter().map(|job| &job.inputs[..]).collect();
                let answers = batch::answer(&mut guarded, &requests);
                last = (began.elapsed(), bytes);
                gathered += last.0;
                metrics.computed(jobs.len(), last.0);
                answers.iter().for_each(log_failure);
                done.extend(jobs.into_iter().map(|job| job.reply).zip(answers));
            }
            deliver(done, network);
        }
    }
}

fn log_failure(answer: &Answer) {
    if let Err(refusal) = answer
        && refusal.kind == Kind::Failed
    {
        let _ = writeln!(std::io::stderr(), "{}", refusal.message.escape_debug());
    }
}

/// From this thread each send would be a system call. From the network's own, none is.
fn deliver(done: Vec<(oneshot::Sender<Answer>, Answer)>, network: &Handle) {
    let several = done.len() > 1;
    let send = move || done.into_iter().for_each(|(reply, answer)| drop(reply.send(answer)));
    if several { drop(network.spawn(async { send() })) } else { send() }
}
