//! One non-blocking connection: moves bytes between the kernel, TLS and a session.

use std::io::{self, ErrorKind, Read, Write};

use mio::net::TcpStream;
use openssl::ssl::{ErrorCode, Ssl, SslStream};
use openssl::x509::X509VerifyResult;

use crate::clock::Clock;
use crate::failure::{Code, Failure};
use crate::session::{Inbox, Session};
use crate::tally::Counts;
use crate::tls;

/// A server that sends without pause gets this many reads before the others have their turn.
const READS_PER_TURN: usize = 16;
/// Requests are buffered a chunk at a time, so only a peer that pings and never reads gets here.
const MAX_UNWRITTEN: usize = 64 << 20;

pub struct Socket<'p> {
    wire: Wire,
    pub session: Box<dyn Session + 'p>,
    pub out: Vec<u8>,
    /// The start of an element that the session could not use yet.
    unused: Vec<u8>,
    connected: bool,
}

enum Wire {
    Plain(Tcp),
    Secure(SslStream<Tcp>),
}

pub enum Reading {
    Drained,
    MoreWaiting,
    Closed,
}

impl<'p> Socket<'p> {
    pub fn new(
        stream: TcpStream,
        tls: Option<Ssl>,
        session: Box<dyn Session + 'p>,
        out: Vec<u8>,
    ) -> io::Result<Self> {
        let tcp = Tcp { stream, closing: false, emptied: false };
        let wire = match tls {
            Some(ssl) => Wire::Secure(SslStream::new(ssl, tcp)?),
            None => Wire::Plain(tcp),
        };
        Ok(Self { wire, session, out, unused: Vec::new(), connected: false })
    }

    fn tcp(&mut self) -> &mut Tcp {
        match &mut self.wire {
            Wire::Plain(tcp) => tcp,
            Wire::Secure(tls) => tls.get_mut(),
        }
    }

    pub fn stream(&mut self) -> &mut TcpStream {
        &mut self.tcp().stream
    }

    fn secured(&self) -> bool {
        match &self.wire {
            Wire::Plain(_) => self.connected,
            Wire::Secure(tls) => tls.ssl().is_init_finished(),
        }
    }

    /// Whether TCP, TLS and the session have all finished their handshakes.
    pub fn established(&self) -> bool {
        self.secured() && self.session.limit().is_some()
    }

    pub fn connected(&self) -> bool {
        self.connected
    }

    /// With a `clock`, each read is timed, for the events in it.
    pub fn read(
        &mut self,
        scratch: &mut [u8],
        closing: bool,
        clock: Option<Clock>,
        inbox: &mut Inbox,
        counts: &mut Counts,
    ) -> Result<Reading, Failure> {
        if !self.connected && !self.finish_connecting()? {
            return Ok(Reading::Drained);
        }
        let tcp = self.tcp();
        (tcp.closing, tcp.emptied) = (closing, false);
        for _ in 0..READS_PER_TURN {
            let size = match self.read_some(scratch) {
                Ok(0) => return Ok(Reading::Closed),
                Ok(size) => size,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Reading::Drained),
                Err(error) => return Err(lost(&error)),
            };
            if let Some(clock) = clock {
                inbox.now = clock.now();
            }
            counts.bytes_in += size as u64;
            if self.unused.is_empty() {
                let used = self.session.receive(&scratch[..size], &mut self.out, inbox)?;
                self.unused.extend_from_slice(&scratch[used..size]);
            } else {
                self.unused.extend_from_slice(&scratch[..size]);
                let used = self.session.receive(&self.unused, &mut self.out, inbox)?;
                self.unused.drain(..used);
            }
            if self.out.len() > MAX_UNWRITTEN {
                return Err(Failure::protocol("the server keeps sending and never reads"));
            }
            // TLS may still hold bytes of its own.
            if matches!(self.wire, Wire::Plain(Tcp { emptied: true, .. })) {
                return Ok(Reading::Drained);
            }
        }
        Ok(Reading::MoreWaiting)
    }

    fn finish_connecting(&mut self) -> Result<bool, Failure> {
        if let Ok(Some(error)) | Err(error) = self.stream().take_error() {
            return Err(Failure::new(Code::Connect, error.to_string()));
        }
        self.connected = self.stream().peer_addr().is_ok();
        if self.connected {
            self.stream().set_nodelay(true).map_err(|error| lost(&error))?;
        }
        Ok(self.connected)
    }

    /// Reading also drives the TLS handshake.
    fn read_some(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let tls = match &mut self.wire {
            Wire::Plain(tcp) => return tcp.read(buffer),
            Wire::Secure(tls) => tls,
        };
        let error = match tls.ssl_read(buffer) {
            Ok(size) => return Ok(size),
            Err(error) => error,
        };
        let cause = match (error.code(), error.ssl_error(), tls.ssl().verify_result()) {
            (ErrorCode::WANT_READ | ErrorCode::WANT_WRITE, ..) => {
                return Err(ErrorKind::WouldBlock.into());
            }
            (ErrorCode::SSL, Some(stack), verdict) => match tls::reason(stack) {
                reason if verdict != X509VerifyResult::OK && reason.contains("verify failed") => {
                    format!("the server's certificate is not accepted: {}", verdict.error_string())
                }
                reason => format!("TLS failed: {reason}"),
            },
            _ => return error.into_io_error().map_or(Ok(0), Err),
        };
        Err(io::Error::new(ErrorKind::InvalidData, cause))
    }

    /// Writes until nothing is left or the kernel takes no more.
    pub fn flush(&mut self, now: u64, counts: &mut Counts) {
        while self.secured() {
            self.session.upload(now, &mut self.out);
            let written = match &mut self.wire {
                _ if self.out.is_empty() => None,
                Wire::Plain(tcp) => tcp.write(&self.out).ok(),
                Wire::Secure(tls) => tls.ssl_write(&self.out).ok(),
            };
            let Some(size @ 1..) = written else { return };
            counts.bytes_out += size as u64;
            self.out.drain(..size);
        }
    }
}

struct Tcp {
    stream: TcpStream,
    /// The end of the stream has had its event already, so it must be read now.
    closing: bool,
    /// A short read emptied the kernel's buffer, so asking again would waste a system call:
    /// whatever comes later raises a new event.
    emptied: bool,
}

impl Read for Tcp {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.emptied {
            return Err(ErrorKind::WouldBlock.into());
        }
        let size = self.stream.read(buffer)?;
        self.emptied = size < buffer.len() && !self.closing;
        Ok(size)
    }
}

impl Write for Tcp {
    /// Errors are left for the next read to find: a server may answer and close before it has read
    /// a large request, and its answer says more than our broken pipe.
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.stream.write(data).map_err(|_| ErrorKind::WouldBlock.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn lost(error: &io::Error) -> Failure {
    let code = if error.kind() == ErrorKind::InvalidData { Code::Tls } else { Code::Disconnected };
    Failure::new(code, error.to_string())
}
