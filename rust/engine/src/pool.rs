//! A lane's connections to its target: opening, replacing and sharing calls among them.
//!
//! A *link* is one of the connections that the user asked for. Its socket is replaced whenever the
//! server closes or retires it; a retired socket lives on until its calls have finished.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use slab::Slab;

use crate::blanks::Order;
use crate::clock::{Clock, MILLISECOND, NEVER, SECOND};
use crate::failure::{Code, Failure};
use crate::keepalive::{Due, Pulse};
use crate::plan::{Plan, Share, Target, Transport};
use crate::route::Route;
use crate::seats::{Seat, Seats};
use crate::session::{CallId, Inbox, Outcome};
use crate::socket::{Reading, Socket};
use crate::tally::Counts;

const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);
/// A token is the lane's index above this many bits of socket key.
pub const KEY_BITS: u32 = 32;

#[derive(Default)]
struct Link {
    share: usize,
    /// The server's limit on calls at once. Calls beyond it are never started, so none waits in a
    /// queue of ours and poses as the server's latency.
    limit: usize,
    calls: usize,
    /// Calls and their requests, awaiting a socket.
    waiting: VecDeque<(CallId, Order)>,
    socket: Option<usize>,
    listed_free: bool,
    listed_dirty: bool,
    ever_opened: bool,
    /// Sockets in a row that ended without an answer.
    strikes: u32,
    retry_at: u64,
    /// When it was last given a call.
    asked_at: u64,
}

impl Link {
    fn has_room(&self) -> bool {
        self.calls < self.share.min(self.limit.max(1))
    }
}

struct Entry<'p> {
    /// First, so that it is free before the server can know.
    seat: Option<Seat<'p>>,
    socket: Socket<'p>,
    link: usize,
    address: usize,
    /// `NEVER` once established.
    connect_by: u64,
    answered: bool,
    /// A stream has begun on it, which shows as well as a reply that the server has taken it.
    heard: bool,
    pulse: Pulse,
}

pub struct Pool<'p> {
    plan: &'p Plan,
    target: &'p Target,
    route: &'p Route,
    seats: &'p Seats,
    knock: bool,
    /// While preparing: how many connections are established, and since when.
    prepared: (u64, u64),
    registry: Registry,
    token_base: usize,
    links: Vec<Link>,
    /// Links from this index on are spares that have not been needed yet.
    first_spare: usize,
    free: VecDeque<usize>,
    /// Free too, but found to have no socket. A new connection may have to wait for an idle one.
    vacant: VecDeque<usize>,
    dirty: Vec<usize>,
    sockets: Slab<Entry<'p>>,
    address: usize,
    pub inbox: Inbox,
    pub counts: Counts,
    /// Calls that were given to a link and are not on the wire yet.
    pub waiting: usize,
    pub wake_at: u64,
    /// Since when, and why, connecting has failed.
    pub unreachable: Option<(u64, Failure)>,
}

impl<'p> Pool<'p> {
    pub fn new(
        plan: &'p Plan,
        share: &Share,
        route: &'p Route,
        seats: &'p Seats,
        registry: Registry,
        lane: usize,
    ) -> Self {
        let count = share.connections + share.spare_connections;
        let link = |index: usize| Link {
            share: (share.max_in_flight + count - 1 - index).div_euclid(count).max(1),
            limit: if plan.transport == Transport::Http { 1 } else { usize::MAX },
            listed_free: index < share.connections,
            ..Link::default()
        };
        Self {
            plan,
            target: &plan.targets[share.target],
            route,
            seats,
            knock: share.knock,
            prepared: (0, 0),
            registry,
            token_base: lane << KEY_BITS,
            links: (0..count).map(link).collect(),
            first_spare: share.connections,
            free: (0..share.connections).collect(),
            vacant: VecDeque::new(),
            dirty: Vec::new(),
            sockets: Slab::new(),
            address: 0,
            inbox: Inbox::default(),
            counts: Counts::default(),
            waiting: 0,
            wake_at: NEVER,
            unreachable: None,
        }
    }

    fn over_http(&self) -> bool {
        self.plan.transport == Transport::Http
    }

    /// Opens the connections that the run starts with. `Ok(true)` once all are established, or
    /// once it is plain that the server takes no more until the first ones say something.
    pub fn prepare(&mut self, now: u64) -> Result<bool, Failure> {
        if self.prepared.0 != self.counts.connections {
            self.prepared = (self.counts.connections, now);
        }
        let stuck = now > self.prepared.1 + self.plan.connect_timeout_ns / 2;
        if stuck && self.over_http() && self.seats.reached.load(Relaxed) {
            return Ok(true);
        }
        self.sweep(now);
        if let Some((_, failure)) = &self.unreachable {
            return Err(failure.clone());
        }
        for link in 0..self.first_spare {
            match self.links[link] {
                Link { ever_opened: false, socket: None, .. } => self.open(link, now),
                Link { ever_opened: true, socket: Some(key), .. } if self.knock => {
                    self.hang_up(key)
                }
                _ => {}
            }
        }
        Ok(self.links[..self.first_spare].iter().all(|link| link.ever_opened))
    }

    /// Forgets the preparation: its clock, its knocks and what it could not establish.
    pub fn start(&mut self) {
        let pending = self.sockets.iter().filter(|(_, entry)| entry.connect_by != NEVER);
        for key in pending.map(|(key, _)| key).collect::<Vec<_>>() {
            self.hang_up(key);
        }
        for link in &mut self.links {
            (link.strikes, link.retry_at) = (0, 0);
            link.ever_opened &= !self.knock;
        }
        self.sockets.iter_mut().for_each(|(_, entry)| entry.pulse.beat(0));
        self.counts.connections *= u64::from(!self.knock);
        (self.counts.bytes_in, self.counts.bytes_out, self.wake_at) = (0, 0, NEVER);
    }

    /// A link with room for one more call, taken in turn.
    pub fn reserve(&mut self) -> Option<usize> {
        let index = loop {
            match self.free.pop_front() {
                Some(index) if self.links[index].socket.is_none() && self.over_http() => {
                    self.vacant.push_back(index)
                }
                Some(index) if self.links[index].has_room() => break index,
                Some(index) => self.links[index].listed_free = false,
                None if !self.vacant.is_empty() => break self.vacant.pop_front()?,
                None if self.first_spare < self.links.len() => {
                    self.first_spare += 1;
                    break self.first_spare - 1;
                }
                None => return None,
            }
        };
        self.links[index].calls += 1;
        self.links[index].listed_free = false;
        self.offer(index);
        Some(index)
    }

    pub fn release(&mut self, index: usize, now: u64) {
        self.links[index].calls -= 1;
        if let Some(key) = self.links[index].socket
            && self.sockets[key].seat.is_some()
            && self.seats.must_give_up(now)
        {
            self.hang_up(key);
        }
        self.offer(index);
    }

    pub fn seated(&self) -> u64 {
        self.sockets.iter().filter(|(_, entry)| entry.seat.is_some()).count() as u64
    }

    /// Closes idle connections that may be keeping the server from another's first request.
    pub fn give_way(&mut self, now: u64, sending: bool) {
        if !self.over_http() {
            return;
        }
        let unanswered = self.sockets.iter().filter(|(_, entry)| !entry.answered && !entry.heard);
        let asked = unanswered.map(|(_, entry)| &self.links[entry.link]).filter(|it| it.calls > 0);
        if let Some(since) = asked.map(|link| link.asked_at).min() {
            self.seats.note_wait(now.saturating_sub(since), now);
        }
        if !(if sending { self.seats.starved(now) } else { self.seats.wanted(now) }) {
            return;
        }
        let idle = self.sockets.iter().filter(|(_, entry)| self.links[entry.link].calls == 0);
        for (key, seated) in idle.map(|(key, it)| (key, it.seat.is_some())).collect::<Vec<_>>() {
            if sending && seated {
                self.seats.guess_full(now);
                if !self.seats.must_give_up(now) {
                    continue;
                }
            }
            self.counts.yielded_connections += u64::from(sending);
            self.hang_up(key);
        }
    }

    pub fn keep_alive(&mut self, now: u64) {
        let Some(rules) = self.plan.keepalive else { return };
        let due = self.sockets.iter_mut().filter_map(|(key, Entry { socket, pulse, .. })| {
            Some((key, pulse.due(rules, socket.session.in_flight() > 0, now)?))
        });
        for (key, due) in due.collect::<Vec<_>>() {
            match due {
                Due::Ping => {
                    let Socket { session, out, .. } = &mut self.sockets[key].socket;
                    session.ping(out);
                    self.write(key, now);
                }
                Due::Close => {
                    let cause = "the server did not answer a keepalive ping in time";
                    self.close(key, Failure::new(Code::Disconnected, cause), false, now);
                }
            }
        }
    }

    /// Closes a socket that has no call.
    fn hang_up(&mut self, key: usize) {
        let link = self.sockets.remove(key).link;
        self.detach(link, key);
    }

    fn offer(&mut self, index: usize) {
        let link = &mut self.links[index];
        if !link.listed_free && link.has_room() {
            link.listed_free = true;
            self.free.push_back(index);
        }
    }

    /// Queues a call on its reserved link. A full link is written at once; any other waits for
    /// `flush`, so that its calls share a system call.
    pub fn submit(&mut self, index: usize, call: CallId, order: Order, now: u64) {
        self.waiting += 1;
        self.links[index].asked_at = now;
        self.links[index].waiting.push_back((call, order));
        if self.links[index].has_room() { self.mark(index) } else { self.serve(index, now) }
    }

    fn mark(&mut self, index: usize) {
        if !std::mem::replace(&mut self.links[index].listed_dirty, true) {
            self.dirty.push(index);
        }
    }

    pub fn flush(&mut self, now: u64) {
        while let Some(index) = self.dirty.pop() {
            self.links[index].listed_dirty = false;
            self.serve(index, now);
        }
    }

    fn serve(&mut self, index: usize, now: u64) {
        let link = &mut self.links[index];
        let Some(key) = link.socket else {
            if link.waiting.is_empty() {
            } else if now >= link.retry_at {
                self.open(index, now);
            } else {
                self.wake_at = self.wake_at.min(link.retry_at);
            }
            return;
        };
        let Entry { socket, connect_by, .. } = &mut self.sockets[key];
        while *connect_by == NEVER
            && !socket.session.retired()
            && socket.session.in_flight() < link.limit
            && let Some((call, order)) = link.waiting.pop_front()
        {
            self.waiting -= 1;
            socket.session.send(call, order, now, &mut socket.out);
        }
        self.write(key, now);
        self.retire_if_spent(key);
    }

    fn write(&mut self, key: usize, now: u64) {
        let socket = &mut self.sockets[key].socket;
        socket.flush(now, &mut self.counts);
        if self.paced() {
            self.wake_at = self.wake_at.min(self.sockets[key].socket.session.due());
        }
    }

    fn paced(&self) -> bool {
        self.plan.uploads.interval_ns > 0
    }

    fn open(&mut self, link: usize, now: u64) {
        match self.dial() {
            Ok(socket) => {
                let connect_by = now + self.plan.connect_timeout_ns;
                let address = self.address;
                let entry = Entry {
                    seat: None,
                    socket,
                    link,
                    address,
                    connect_by,
                    answered: false,
                    heard: false,
                    pulse: Pulse::default(),
                };
                self.links[link].socket = Some(self.sockets.insert(entry));
                self.wake_at = self.wake_at.min(connect_by);
            }
            Err(error) => {
                let failure = Failure::new(Code::Connect, error.to_string());
                self.refused(link, self.address, failure, now);
            }
        }
    }

    fn dial(&self) -> io::Result<Socket<'p>> {
        let mut tcp = TcpStream::connect(self.target.addresses[self.address])?;
        let token = Token(self.token_base + self.sockets.vacant_key());
        self.registry.register(&mut tcp, token, BOTH_WAYS)?;
        let tls = self.route.tls.as_ref().map(|tls| tls.connect()).transpose()?;
        let mut out = Vec::new();
        let session = self.route.open(self.plan, &mut out);
        Socket::new(tcp, tls, session, out)
    }

    /// A connection attempt failed, and with it the calls that waited for it.
    fn refused(&mut self, index: usize, address: usize, failure: Failure, now: u64) {
        let never_reached =
            self.counts.connections + self.prepared.0 == 0 && failure.code == Code::Connect;
        if never_reached && address + 1 < self.target.addresses.len() {
            self.address = self.address.max(address + 1);
            return self.open(index, now);
        }
        self.waiting -= self.links[index].waiting.len();
        let calls = self.links[index].waiting.drain(..);
        self.inbox.finished.extend(calls.map(|(call, _)| (call, Outcome::Failed(failure.clone()))));
        self.unreachable.get_or_insert((now, failure));
        self.strike(index, now);
    }

    /// Backs off from a server that refuses or drops us, so that the loop does not spin.
    fn strike(&mut self, index: usize, now: u64) {
        let link = &mut self.links[index];
        let pause = (10 * MILLISECOND * ((1 << link.strikes.min(5)) - 1)).min(SECOND / 4);
        (link.strikes, link.retry_at) = (link.strikes + 1, now + pause);
    }

    pub fn on_event(&mut self, key: usize, event: &Event, scratch: &mut [u8], clock: Clock) {
        let now = clock.now();
        let Some(entry) = self.sockets.get_mut(key) else { return };
        let closing = event.is_read_closed() || event.is_error();
        let events_before = self.inbox.events.len();
        let timed = self.plan.stream.map(|_| clock);
        let (before, bytes_before) = (self.inbox.finished.len(), self.counts.bytes_in);
        let reading = entry.socket.read(scratch, closing, timed, &mut self.inbox, &mut self.counts);
        if self.counts.bytes_in > bytes_before {
            entry.pulse.beat(now);
        }
        let answer = |(_, outcome): &(_, Outcome)| {
            !matches!(outcome, Outcome::Unprocessed(_) | Outcome::Deferred)
        };
        let index = entry.link;
        let link = &mut self.links[index];
        if self.inbox.finished[before..].iter().any(answer) {
            let first = !std::mem::replace(&mut entry.answered, true);
            if self.plan.transport == Transport::Http {
                self.seats.note_reply(link.asked_at, first, now);
                if first && !entry.socket.session.retired() {
                    entry.seat = Some(self.seats.take());
                }
            }
        }
        entry.heard |= self.inbox.events.len() > events_before;
        if entry.connect_by != NEVER && entry.socket.established() {
            entry.connect_by = NEVER;
            self.unreachable = None;
            self.seats.reached.store(true, Relaxed);
            let again = std::mem::replace(&mut link.ever_opened, true);
            *(if again { &mut self.counts.reconnects } else { &mut self.counts.connections }) += 1;
        }
        if entry.answered {
            link.strikes = 0;
        }
        if link.socket == Some(key) {
            link.limit = entry.socket.session.limit().unwrap_or(link.limit);
        }
        match reading {
            Ok(Reading::Closed) => {
                let cause = Failure::new(Code::Disconnected, "the server closed the connection");
                return self.close(key, cause, true, now);
            }
            Err(cause) => return self.close(key, cause, false, now),
            Ok(Reading::MoreWaiting) => {
                // Registering again makes the poll report this socket once more.
                let token = Token(self.token_base + key);
                let _ = self.registry.reregister(entry.socket.stream(), token, BOTH_WAYS);
            }
            Ok(Reading::Drained) => {}
        }
        if link.socket != Some(key) {
            self.write(key, now);
        } else if entry.socket.session.retired()
            && !entry.answered
            && entry.socket.session.in_flight() == 0
        {
            self.strike(index, now);
        }
        self.retire_if_spent(key);
        self.offer(index);
        self.mark(index);
    }

    fn retire_if_spent(&mut self, key: usize) {
        let Entry { socket, link, .. } = &self.sockets[key];
        if socket.session.retired() {
            let (link, idle) = (*link, socket.session.in_flight() == 0);
            self.detach(link, key);
            if idle {
                self.sockets.remove(key);
            }
        }
    }

    fn detach(&mut self, link: usize, key: usize) {
        if self.links[link].socket.take_if(|current| *current == key).is_some() {
            self.mark(link);
        }
    }

    fn close(&mut self, key: usize, cause: Failure, clean: bool, now: u64) {
        let Entry { mut socket, link, address, connect_by, answered, .. } =
            self.sockets.remove(key);
        self.detach(link, key);
        if connect_by != NEVER {
            let cause = match cause.code {
                Code::Disconnected => {
                    Failure::new(Code::Connect, format!("{} during the handshake", cause.message))
                }
                _ => cause,
            };
            return self.refused(link, address, cause, now);
        }
        let busy = socket.session.in_flight() > 0;
        socket.session.close(&cause, clean, &mut self.inbox);
        if busy && !answered && !matches!(self.inbox.finished.last(), Some((_, Outcome::Reply(_))))
        {
            self.strike(link, now);
        }
    }

    /// Gives up on a call. The lane settles it.
    pub fn cancel(&mut self, index: usize, call: CallId) {
        let link = &mut self.links[index];
        if let Some(position) = link.waiting.iter().position(|(waiting, _)| *waiting == call) {
            link.waiting.remove(position);
            self.waiting -= 1;
            return;
        }
        let cancel =
            |Entry { socket, .. }: &mut Entry| socket.session.cancel(call, &mut socket.out);
        let key = link.socket.filter(|&key| cancel(&mut self.sockets[key])).or_else(|| {
            let mut retired = self.sockets.iter_mut().filter(|(_, entry)| entry.link == index);
            retired.find_map(|(key, entry)| cancel(entry).then_some(key))
        });
        if let Some(key) = key {
            self.retire_if_spent(key);
            self.mark(index);
        }
    }

    /// Ends overdue connection attempts, starts those whose pause is over, and sends due messages.
    pub fn sweep(&mut self, now: u64) {
        if now < self.wake_at {
            return;
        }
        let overdue = self.sockets.iter().filter(|(_, entry)| entry.connect_by <= now);
        let overdue = overdue.map(|(key, entry)| (key, entry.socket.connected()));
        for (key, connected) in overdue.collect::<Vec<_>>() {
            let seconds = self.plan.connect_timeout_ns as f64 / SECOND as f64;
            let missing = if connected { "handshake" } else { "connection" };
            let cause = Failure::new(Code::Connect, format!("no {missing} within {seconds} s"));
            self.close(key, cause, false, now);
        }
        self.wake_at = self.sockets.iter().map(|(_, e)| e.connect_by).min().unwrap_or(NEVER);
        for index in 0..self.first_spare {
            if self.links[index].socket.is_none() {
                self.serve(index, now);
            }
        }
        if self.paced() {
            for key in self.sockets.iter().map(|(key, _)| key).collect::<Vec<_>>() {
                self.write(key, now);
            }
        }
        self.wake_at = self.wake_at.max(now + MILLISECOND);
    }
}
