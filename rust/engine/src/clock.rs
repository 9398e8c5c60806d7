//! Time since the start of the run, and waiting for a moment of it.

use std::io;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Registry, Token};
use rustix::time::{ClockId, clock_gettime};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;
pub const NEVER: u64 = u64::MAX;
pub const TIMER: Token = Token(usize::MAX - 1);

#[derive(Clone, Copy)]
pub struct Clock(pub Instant);

impl Clock {
    pub fn now(self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }
}

pub fn thread_cpu_ns() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// Waits for sockets or a deadline. epoll rounds its timeout up to a millisecond, which would
/// ruin a schedule of 10,000 requests a second, so on Linux a timerfd carries the deadline.
pub struct Waiter {
    poll: Poll,
    #[cfg(target_os = "linux")]
    timer: (std::os::fd::OwnedFd, Option<Instant>),
}

impl Waiter {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        #[cfg(target_os = "linux")]
        let timer = {
            use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};
            use std::os::fd::AsRawFd;
            // By default Linux lets this thread's sleeps run 50 microseconds over.
            let _ = rustix::thread::set_current_timer_slack(1.try_into().ok());
            let fd = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
            let raw = fd.as_raw_fd();
            let mut source = mio::unix::SourceFd(&raw);
            poll.registry().register(&mut source, TIMER, mio::Interest::READABLE)?;
            (fd, None)
        };
        Ok(Self {
            poll,
            #[cfg(target_os = "linux")]
            timer,
        })
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    pub fn wait(&mut self, events: &mut Events, clock: Clock, until: u64) -> io::Result<()> {
        let deadline = clock.0 + Duration::from_nanos(until);
        let left = deadline.saturating_duration_since(Instant::now());
        let timeout = if left.is_zero() { Some(left) } else { self.arm(deadline, left)? };
        match self.poll.poll(events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            result => result,
        }
    }

    #[cfg(target_os = "linux")]
    fn arm(&mut self, deadline: Instant, left: Duration) -> io::Result<Option<Duration>> {
        use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec, timerfd_settime};
        if self.timer.1.replace(deadline) != Some(deadline) {
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: left.try_into().map_err(io::Error::other)?,
            };
            timerfd_settime(&self.timer.0, TimerfdTimerFlags::empty(), &once)?;
        }
        Ok(None)
    }

    #[cfg(not(target_os = "linux"))]
    fn arm(&mut self, _: Instant, left: Duration) -> io::Result<Option<Duration>> {
        Ok(Some(left))
    }
}
