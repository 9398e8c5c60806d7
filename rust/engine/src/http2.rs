//! gRPC and plain calls over HTTP/2 (RFC 9113).
//!
//! This client is part of the instrument: it writes bytes that were encoded beforehand, is driven by
//! the loop that reads the clock, and holds no queue out of sight. A general one would put tasks and
//! channels between the socket and the clock.

use std::collections::VecDeque;
use std::mem::take;

use crate::blanks::Order;
use crate::clock::NEVER;
use crate::download::Download;
use crate::failure::{Code, Failure, MAX_HEAD_BYTES};
use crate::heads::Heads;
use crate::hpack::{self, Verdict};
use crate::plan::{Plan, Transport};
use crate::session::{CallId, Inbox, Outcome, Session, UPLOAD_CHUNK};
use crate::upload::{Upload, extend};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

const END_STREAM: u8 = 0x1;
const ACK: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

const HEADER_TABLE_SIZE: u16 = 1;
const ENABLE_PUSH: u16 = 2;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;
const MAX_FRAME_SIZE: u16 = 5;

const CANCEL: u32 = 8;

const FRAME_HEAD: usize = 9;
const DEFAULT_FRAME: usize = 16_384;
const DEFAULT_WINDOW: i64 = 65_535;
/// The largest stream id and window.
const MAX_31: u32 = u32::MAX >> 1;

struct Stream<'p> {
    call: CallId,
    upload: Upload<'p>,
    window: i64,
    /// What it has received since its window was last opened again.
    unreturned: u32,
    reply: Download,
}

#[derive(Clone, Copy, PartialEq)]
enum Table {
    Empty,
    Primed,
    /// The server shrank its table; the next block must acknowledge that.
    Shrunk,
    Unused,
}

pub struct Http2<'p> {
    plan: &'p Plan,
    heads: &'p Heads,
    /// In order of id. Replies mostly come in that order too, so removal is at the front.
    streams: VecDeque<(u32, Stream<'p>)>,
    uploading: VecDeque<u32>,
    next_id: u32,
    limit: Option<usize>,
    window: i64,
    stream_window: i64,
    max_frame: usize,
    unreturned: u32,
    table: Table,
    decoder: hpack::Decoder,
    /// A header block that awaits CONTINUATION: its stream, first frame's flags and bytes so far.
    split_block: Option<(u32, u8, Vec<u8>)>,
    goaway: Option<Failure>,
}

fn frame_head(out: &mut Vec<u8>, length: usize, kind: u8, flags: u8, id: u32) {
    let ([_, a, b, c], [d, e, f, g]) = ((length as u32).to_be_bytes(), id.to_be_bytes());
    out.extend_from_slice(&[a, b, c, kind, flags, d, e, f, g]);
}

fn frame(out: &mut Vec<u8>, kind: u8, flags: u8, id: u32, payload: &[u8]) {
    frame_head(out, payload.len(), kind, flags, id);
    out.extend_from_slice(payload);
}

fn malformed() -> Failure {
    Failure::protocol("the server sent a malformed HTTP/2 frame")
}

fn word(payload: &[u8], at: usize) -> Result<u32, Failure> {
    let bytes = payload.get(at..).and_then(|rest| rest.first_chunk()).ok_or_else(malformed)?;
    Ok(u32::from_be_bytes(*bytes))
}

fn unpadded(flags: u8, payload: &[u8]) -> Result<&[u8], Failure> {
    if flags & PADDED == 0 {
        return Ok(payload);
    }
    let (&padding, rest) = payload.split_first().ok_or_else(malformed)?;
    Ok(&rest[..rest.len().checked_sub(padding.into()).ok_or_else(malformed)?])
}

impl<'p> Http2<'p> {
    pub fn new(plan: &'p Plan, heads: &'p Heads, out: &mut Vec<u8>) -> Self {
        out.extend(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        frame_head(out, 12, SETTINGS, 0, 0);
        for (setting, value) in [(ENABLE_PUSH, 0), (INITIAL_WINDOW_SIZE, MAX_31)] {
            out.extend(setting.to_be_bytes());
            out.extend(value.to_be_bytes());
        }
        frame(out, WINDOW_UPDATE, 0, 0, &(MAX_31 - DEFAULT_WINDOW as u32).to_be_bytes());
        Self {
            plan,
            heads,
            streams: VecDeque::new(),
            uploading: VecDeque::new(),
            next_id: 1,
            limit: None,
            window: DEFAULT_WINDOW,
            stream_window: DEFAULT_WINDOW,
            max_frame: DEFAULT_FRAME,
            unreturned: 0,
            table: Table::Empty,
            decoder: hpack::Decoder::new(plan.transport != Transport::Grpc),
            split_block: None,
            goaway: None,
        }
    }

    fn find(&self, id: u32) -> Option<usize> {
        if self.streams.front()?.0 == id {
            return Some(0);
        }
        self.streams.binary_search_by_key(&id, |(id, _)| *id).ok()
    }

    fn remove(&mut self, index: usize) -> Stream<'p> {
        let (id, stream) = self.streams.remove(index).expect("the index was just found");
        // `upload` would drop it too, but not while the server keeps the window shut.
        if !stream.upload.closed {
            self.uploading.retain(|&uploading| uploading != id);
        }
        stream
    }

    /// Sends what is due of one request and the windows allow. Says whether that was all of it.
    fn upload_stream(&mut self, index: usize, now: u64, out: &mut Vec<u8>) -> bool {
        let (id, Stream { upload, window, .. }) = &mut self.streams[index];
        while out.len() < UPLOAD_CHUNK && !upload.closed {
            upload.refill(self.plan, now);
            let size =
                upload.left().min(self.window.min(*window).max(0) as usize).min(self.max_frame);
            upload.closed = upload.last() && size == upload.left();
            if size == 0 && !upload.closed {
                break;
            }
            frame_head(out, size, DATA, if upload.closed { END_STREAM } else { 0 }, *id);
            upload.write(size, out);
            *window -= size as i64;
            self.window -= size as i64;
        }
        upload.closed
    }

    fn on_frame(
        &mut self,
        (kind, flags, id): (u8, u8, u32),
        payload: &[u8],
        out: &mut Vec<u8>,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        if let Some((owner, first_flags, mut block)) = self.split_block.take() {
            // Anything else could give one call's status to another.
            if (kind, id) != (CONTINUATION, owner) {
                return Err(malformed());
            }
            block.extend_from_slice(payload);
            if block.len() > MAX_HEAD_BYTES {
                return Err(Failure::headers_too_large());
            }
            if flags & END_HEADERS != 0 {
                return self.on_headers(id, first_flags, &block, out, inbox);
            }
            self.split_block = Some((owner, first_flags, block));
            return Ok(());
        }
        match kind {
            DATA => {
                self.unreturned += payload.len() as u32;
                if self.unreturned > MAX_31 / 2 {
                    frame(out, WINDOW_UPDATE, 0, 0, &take(&mut self.unreturned).to_be_bytes());
                }
                let Some(index) = self.find(id) else { return Ok(()) };
                let Stream { call, reply, unreturned, .. } = &mut self.streams[index].1;
                *unreturned += payload.len() as u32;
                if *unreturned > MAX_31 / 2 {
                    frame(out, WINDOW_UPDATE, 0, id, &take(unreturned).to_be_bytes());
                }
                if let Err(failure) = reply.push(unpadded(flags, payload)?, *call, inbox, self.plan)
                {
                    frame(out, RST_STREAM, 0, id, &CANCEL.to_be_bytes());
                    inbox.finished.push((self.remove(index).call, Outcome::Failed(failure)));
                } else if flags & END_STREAM != 0 {
                    self.end_stream(index, id, out, inbox);
                }
            }
            HEADERS => {
                let skipped = if flags & PRIORITY != 0 { 5 } else { 0 };
                let block = unpadded(flags, payload)?.get(skipped..).ok_or_else(malformed)?;
                if flags & END_HEADERS != 0 {
                    return self.on_headers(id, flags, block, out, inbox);
                }
                self.split_block = Some((id, flags, block.to_vec()));
            }
            CONTINUATION => return Err(malformed()),
            RST_STREAM => {
                let code = word(payload, 0)?;
                let Some(index) = self.find(id) else { return Ok(()) };
                let Stream { call, reply, .. } = self.remove(index);
                inbox.finished.push((call, reply.reset(code, self.plan)));
            }
            SETTINGS if flags & ACK == 0 => {
                self.on_settings(payload)?;
                frame(out, SETTINGS, ACK, 0, &[]);
            }
            PING if flags & ACK == 0 => frame(out, PING, ACK, 0, payload),
            GOAWAY => {
                let (last, code) = (word(payload, 0)? & MAX_31, word(payload, 4)?);
                let reason = String::from_utf8_lossy(&payload[8..]);
                let message = format!("the server sent GOAWAY with code {code} {reason}");
                let failure = Failure::new(Code::Disconnected, message.trim_end());
                let kept = self.streams.partition_point(|(id, _)| *id <= last);
                for (_, stream) in self.streams.drain(kept..) {
                    // With many in flight, a call may need more connections than it has retries.
                    let outcome = match (stream.reply.verdict.http_status, last) {
                        (Some(_), _) => stream.reply.lost(failure.clone()),
                        (None, 0) => Outcome::Unprocessed(failure.clone()),
                        (None, _) => Outcome::Deferred,
                    };
                    inbox.finished.push((stream.call, outcome));
                }
                self.goaway = Some(failure);
            }
            WINDOW_UPDATE => {
                let increment = i64::from(word(payload, 0)? & MAX_31);
                if id == 0 {
                    self.window += increment;
                } else if let Some(index) = self.find(id) {
                    self.streams[index].1.window += increment;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn on_settings(&mut self, payload: &[u8]) -> Result<(), Failure> {
        self.limit.get_or_insert(usize::MAX);
        for entry in payload.chunks(6) {
            let value = word(entry, 2)?;
            match u16::from_be_bytes([entry[0], entry[1]]) {
                HEADER_TABLE_SIZE if (value as usize) < hpack::TABLE_BYTES => {
                    self.table = Table::Shrunk;
                }
                MAX_CONCURRENT_STREAMS => self.limit = Some(value as usize),
                INITIAL_WINDOW_SIZE => {
                    let change = i64::from(value) - self.stream_window;
                    self.streams.iter_mut().for_each(|(_, stream)| stream.window += change);
                    self.stream_window = value.into();
                }
                MAX_FRAME_SIZE => {
                    self.max_frame = (value as usize).clamp(DEFAULT_FRAME, UPLOAD_CHUNK);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn on_headers(
        &mut self,
        id: u32,
        flags: u8,
        block: &[u8],
        out: &mut Vec<u8>,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        let Some(index) = self.find(id) else {
            // A cancelled stream's headers still change the table that later replies refer to.
            return self.decoder.decode(block, &mut Verdict::default());
        };
        let reply = &mut self.streams[index].1.reply;
        self.decoder.decode(block, &mut reply.verdict)?;
        reply.note_headers(self.plan);
        if flags & END_STREAM != 0 {
            self.end_stream(index, id, out, inbox);
        }
        Ok(())
    }

    fn end_stream(&mut self, index: usize, id: u32, out: &mut Vec<u8>, inbox: &mut Inbox) {
        let stream = self.remove(index);
        if !stream.upload.closed {
            frame(out, RST_STREAM, 0, id, &CANCEL.to_be_bytes());
        }
        let outcome = stream.reply.finish(stream.call, inbox, self.plan);
        inbox.finished.push((stream.call, outcome));
    }
}

impl Session for Http2<'_> {
    fn limit(&self) -> Option<usize> {
        self.limit
    }

    fn in_flight(&self) -> usize {
        self.streams.len()
    }

    fn retired(&self) -> bool {
        self.goaway.is_some() || self.next_id > MAX_31
    }

    fn send(&mut self, call: CallId, order: Order, now: u64, out: &mut Vec<u8>) {
        let (common, [path, own]) = (&self.heads.common, &self.heads.own[order.request]);
        let mut filled = Vec::new();
        for (name, value) in order.headers(self.plan) {
            hpack::literal(name, &value, &mut filled);
        }
        let mut upload = Upload::new(order, self.plan, now);
        if self.plan.transport != Transport::Grpc {
            upload.closed = upload.left() == 0;
            if !upload.closed {
                hpack::literal("content-length", upload.left().to_string().as_bytes(), &mut filled);
            }
        }
        let (table_update, shared, table): (&[u8], _, _) = match self.table {
            Table::Empty => (&[], &common.first, Table::Primed),
            Table::Primed => (&[], &common.later, Table::Primed),
            Table::Shrunk => (&[0x20], &common.plain, Table::Unused),
            Table::Unused => (&[], &common.plain, Table::Unused),
        };
        let id = self.next_id;
        (self.table, self.next_id) = (table, id + 2);
        let parts = [table_update, path, shared, own, &filled];
        let length: usize = parts.iter().map(|part| part.len()).sum();
        for start in (0..length).step_by(DEFAULT_FRAME) {
            let size = (length - start).min(DEFAULT_FRAME);
            let kind = if start == 0 { HEADERS } else { CONTINUATION };
            let ends = if start == 0 && upload.closed { END_STREAM } else { 0 };
            frame_head(
                out,
                size,
                kind,
                ends | if start + size == length { END_HEADERS } else { 0 },
                id,
            );
            extend(out, &parts, start, size);
        }
        let (reply, window, sent) = (Download::new(self.plan), self.stream_window, upload.closed);
        self.streams.push_back((id, Stream { call, upload, window, unreturned: 0, reply }));
        if !sent
            && (!self.uploading.is_empty() || !self.upload_stream(self.streams.len() - 1, now, out))
        {
            self.uploading.push_back(id);
        }
    }

    fn due(&self) -> u64 {
        let held = self.uploading.iter().filter_map(|&id| self.find(id));
        held.map(|index| self.streams[index].1.upload.due()).min().unwrap_or(NEVER)
    }

    fn ping(&self, out: &mut Vec<u8>) {
        frame(out, PING, 0, 0, &[0; 8]);
    }

    fn upload(&mut self, now: u64, out: &mut Vec<u8>) {
        let mut position = 0;
        while position < self.uploading.len() && self.window > 0 && out.len() < UPLOAD_CHUNK {
            let index = self.find(self.uploading[position]);
            if index.is_none_or(|index| self.upload_stream(index, now, out)) {
                self.uploading.remove(position);
            } else {
                position += 1;
            }
        }
    }

    fn receive(
        &mut self,
        input: &[u8],
        out: &mut Vec<u8>,
        inbox: &mut Inbox,
    ) -> Result<usize, Failure> {
        let mut rest = input;
        while let Some(&[a, b, c, kind, flags, d, e, f, g]) = rest.first_chunk() {
            let length = u32::from_be_bytes([0, a, b, c]) as usize;
            if self.limit.is_none() && (kind != SETTINGS || length > DEFAULT_FRAME) {
                return Err(Failure::foreign("HTTP/2", rest));
            }
            if length > DEFAULT_FRAME {
                return Err(malformed());
            }
            let Some(payload) = rest.get(FRAME_HEAD..FRAME_HEAD + length) else { break };
            let id = u32::from_be_bytes([d, e, f, g]) & MAX_31;
            self.on_frame((kind, flags, id), payload, out, inbox)?;
            rest = &rest[FRAME_HEAD + length..];
        }
        Ok(input.len() - rest.len())
    }

    fn cancel(&mut self, call: CallId, out: &mut Vec<u8>) -> bool {
        let Some(index) = self.streams.iter().position(|(_, stream)| stream.call == call) else {
            return false;
        };
        let id = self.streams[index].0;
        frame(out, RST_STREAM, 0, id, &CANCEL.to_be_bytes());
        self.remove(index);
        true
    }

    fn close(&mut self, cause: &Failure, _: bool, inbox: &mut Inbox) {
        let cause = self.goaway.as_ref().unwrap_or(cause);
        let lost = self.streams.drain(..);
        inbox
            .finished
            .extend(lost.map(|(_, stream)| (stream.call, stream.reply.lost(cause.clone()))));
    }
}
