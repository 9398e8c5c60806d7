//! One non-blocking connection: moves bytes between the kernel, TLS and a session.

use std::io::{self, ErrorKind, Read, Write};

use mio::net::TcpStream;
use rustls::ClientConnection;

use crate::failure::{Code, Failure};
use crate::session::{Finished, Session};
use crate::tally::Counts;

/// A server that sends without pause gets this many reads before the others have their turn.
const READS_PER_TURN: usize = 16;
/// Requests are buffered a chunk at a time, so only a peer that pings and never reads gets here.
const MAX_UNWRITTEN: usize = 64 << 20;

pub struct Socket<'p> {
    pub tcp: TcpStream,
    tls: Option<Box<ClientConnection>>,
    pub session: Box<dyn Session + 'p>,
    pub out: Vec<u8>,
    /// The start of an element that the session could not use yet.
    unused: Vec<u8>,
    connected: bool,
}

pub enum Reading {
    Drained,
    MoreWaiting,
    Closed,
}

impl<'p> Socket<'p> {
    pub fn new(
        tcp: TcpStream,
        tls: Option<ClientConnection>,
        session: Box<dyn Session + 'p>,
        out: Vec<u8>,
    ) -> Self {
        Self { tcp, tls: tls.map(Box::new), session, out, unused: Vec::new(), connected: false }
    }

    /// Whether TCP, TLS and the session have all finished their handshakes.
    pub fn established(&self) -> bool {
        self.connected
            && self.tls.as_ref().is_none_or(|tls| !tls.is_handshaking())
            && self.session.limit().is_some()
    }

    pub fn connected(&self) -> bool {
        self.connected
    }

    pub fn read(
        &mut self,
        scratch: &mut [u8],
        closing: bool,
        finished: &mut Finished,
        counts: &mut Counts,
    ) -> Result<Reading, Failure> {
        if !self.connected && !self.finish_connecting()? {
            return Ok(Reading::Drained);
        }
        for _ in 0..READS_PER_TURN {
            let size = match self.read_some(scratch) {
                Ok(0) => return Ok(Reading::Closed),
                Ok(size) => size,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Reading::Drained),
                Err(error) => return Err(lost(&error)),
            };
            counts.bytes_in += size as u64;
            if self.unused.is_empty() {
                let used = self.session.receive(&scratch[..size], &mut self.out, finished)?;
                self.unused.extend_from_slice(&scratch[used..size]);
            } else {
                self.unused.extend_from_slice(&scratch[..size]);
                let used = self.session.receive(&self.unused, &mut self.out, finished)?;
                self.unused.drain(..used);
            }
            if self.out.len() > MAX_UNWRITTEN {
                return Err(Failure::protocol("the server keeps sending and never reads"));
            }
            // A short read emptied the kernel's buffer; asking again would waste a system call.
            if size < scratch.len() && self.tls.is_none() && !closing {
                return Ok(Reading::Drained);
            }
        }
        Ok(Reading::MoreWaiting)
    }

    fn finish_connecting(&mut self) -> Result<bool, Failure> {
        if let Ok(Some(error)) | Err(error) = self.tcp.take_error() {
            return Err(Failure::new(Code::Connect, error.to_string()));
        }
        self.connected = self.tcp.peer_addr().is_ok();
        if self.connected {
            self.tcp.set_nodelay(true).map_err(|error| lost(&error))?;
        }
        Ok(self.connected)
    }

    fn read_some(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.tcp.read(buffer) };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Many servers close without TLS's close_notify.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                result => return result,
            }
            tls.read_tls(&mut self.tcp)?;
            tls.process_new_packets().map_err(|e| io::Error::new(ErrorKind::InvalidData, e))?;
        }
    }

    /// Writes until nothing is left or the kernel takes no more.
    ///
    /// Errors are left for the next read to find: a server may answer and close before it has read
    /// a large request, and its answer says more than our broken pipe.
    pub fn flush(&mut self, counts: &mut Counts) {
        while self.connected {
            self.session.upload(&mut self.out);
            let Ok(size @ 1..) = self.write_some() else { return };
            counts.bytes_out += size as u64;
            self.out.drain(..size);
        }
    }

    fn write_some(&mut self) -> io::Result<usize> {
        match &mut self.tls {
            None if self.out.is_empty() => Ok(0),
            None => self.tcp.write(&self.out),
            Some(tls) => {
                while tls.wants_write() {
                    tls.write_tls(&mut self.tcp)?;
                }
                tls.writer().write(&self.out)
            }
        }
    }
}

fn lost(error: &io::Error) -> Failure {
    let code = if error.kind() == ErrorKind::InvalidData { Code::Tls } else { Code::Disconnected };
    Failure::new(code, error.to_string())
}
