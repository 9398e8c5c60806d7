//! HTTP/2 frames and their HPACK blocks. The encoder here shares no code with the client's.

use fastrand::Rng;

use super::cases::{body, for_seeds, mutate, noise, play_split, split};
use super::grpc::framed;
use super::memory::measure;
use super::replay::{CALLS, Ending, KEPT, failed, order, plan, play};
use crate::failure::Code;
use crate::plan::Transport::{Grpc, Http2};
use crate::route::Route;
use crate::session::Inbox;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// HPACK's reference to `:status: 200`, and to the newest entry of the dynamic table.
const STATUS_200: u8 = 0x88;
const NEWEST: u8 = 0xbe;

fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &id.to_be_bytes(), payload].concat()
}

fn maybe_padded(rng: &mut Rng, kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    if rng.bool() {
        return frame(kind, flags, id, payload);
    }
    let padding = vec![0; rng.usize(..9)];
    frame(kind, flags | 8, id, &[&[padding.len() as u8], payload, &padding].concat())
}

fn greeting() -> Vec<u8> {
    frame(SETTINGS, 0, 0, &[0, 3, 0, 0, 0, 100])
}

fn string(text: &str, huffman: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    match huffman {
        true => httlib_huffman::encode(text.as_bytes(), &mut bytes).unwrap(),
        false => bytes.extend(text.bytes()),
    }
    let mut length = vec![u8::from(huffman) << 7 | bytes.len().min(127) as u8];
    if let Some(mut rest) = bytes.len().checked_sub(127) {
        while rest > 127 {
            length.push(128 + (rest % 128) as u8);
            rest /= 128;
        }
        length.push(rest as u8);
    }
    [length, bytes].concat()
}

/// A field that enters the dynamic table.
fn entered(name: &str, value: &str) -> Vec<u8> {
    [vec![0x40], string(name, false), string(value, false)].concat()
}

fn header_frames(id: u32, flags: u8, pieces: &[&[u8]]) -> Vec<u8> {
    let one = |(index, piece): (usize, &&[u8])| {
        let (kind, flags) = if index == 0 { (HEADERS, flags) } else { (CONTINUATION, 0) };
        frame(kind, flags | if index + 1 == pieces.len() { END_HEADERS } else { 0 }, id, piece)
    };
    pieces.iter().enumerate().flat_map(one).collect()
}

fn trailers(id: u32, block: &[u8]) -> Vec<u8> {
    header_frames(id, END_STREAM, &block.chunks(16_384).collect::<Vec<_>>())
}

type Field = (&'static str, String);

/// Codes each field in any of the ways that `table`, newest first, allows.
fn encode(rng: &mut Rng, table: &mut Vec<Field>, fields: &[Field]) -> Vec<u8> {
    let mut block = Vec::new();
    for field in fields {
        if let Some(index) = table.iter().position(|known| known == field).filter(|_| rng.bool()) {
            block.push(NEWEST + index as u8);
            continue;
        }
        let kind = [0x40, 0x40, 0x00, 0x10][rng.usize(..4)];
        match table.iter().position(|known| known.0 == field.0) {
            Some(0) if kind == 0x40 => block.push(0x40 | 62),
            Some(index) if kind != 0x40 => block.extend([kind | 15, 62 - 15 + index as u8]),
            _ => block.extend([vec![kind], string(field.0, rng.bool())].concat()),
        }
        block.extend(string(&field.1, rng.bool()));
        if kind == 0x40 {
            table.insert(0, field.clone());
        }
    }
    block
}

enum Part {
    Fields(u8, Vec<Field>),
    Frame(Vec<u8>),
}

fn answer(rng: &mut Rng, id: u32) -> (Vec<Part>, Ending) {
    let mut head = vec![(":status", "200".into()), ("content-type", "application/grpc".into())];
    match rng.u8(..6) {
        0 => {
            let refusal = frame(RST_STREAM, 0, id, &[0, 0, 0, 7]);
            (vec![Part::Frame(refusal)], Ending::Unprocessed(Code::Grpc(14)))
        }
        1 | 2 => {
            let (status, text) = (rng.u8(1..=16), "busy".repeat(rng.usize(..50)));
            head.push(("grpc-status", status.to_string()));
            head.push(("grpc-message", format!("{text}%21")));
            (vec![Part::Fields(END_STREAM, head)], Ending::Failed(Code::Grpc(status), text + "!"))
        }
        _ => {
            let (mut message, mut parts) = (body(rng), vec![Part::Fields(0, head)]);
            for data in split(rng, &framed(&message)) {
                parts.push(Part::Frame(maybe_padded(rng, DATA, 0, id, data)));
            }
            parts.push(Part::Fields(END_STREAM, vec![("grpc-status", "0".into())]));
            message.truncate(KEPT);
            (parts, Ending::Reply(message))
        }
    }
}

/// The frames that answer every call, interleaved with each other and with the connection's own.
fn valid(rng: &mut Rng) -> (Vec<Vec<u8>>, Vec<Ending>) {
    let (mut streams, mut endings) = (Vec::new(), Vec::new());
    for id in (1..).step_by(2).take(CALLS) {
        let (parts, ending) = answer(rng, id);
        streams.push((id, parts.into_iter()));
        endings.push(ending);
    }
    let (mut frames, mut table) = (vec![greeting()], Vec::new());
    while !streams.is_empty() {
        let which = rng.usize(..streams.len());
        let id = streams[which].0;
        match streams[which].1.next() {
            None => drop(streams.remove(which)),
            Some(Part::Frame(frame)) => frames.push(frame),
            Some(Part::Fields(flags, fields)) => {
                let block = encode(rng, &mut table, &fields);
                frames.push(if rng.bool() {
                    header_frames(id, flags, &split(rng, &block))
                } else {
                    let prioritised = [&[0; 5], &block[..]].concat();
                    maybe_padded(rng, HEADERS, flags | END_HEADERS | 0x20, id, &prioritised)
                });
            }
        }
        match rng.u8(..24) {
            0 => frames.push(frame(PING, 0, 0, b"12345678")),
            1 => frames.push(frame(WINDOW_UPDATE, 0, id * rng.u32(..2), &[0, 1, 0, 0])),
            2 => frames.push(frame(0xee, 0, id, b"unknown")),
            _ => {}
        }
    }
    (frames, endings)
}

#[test]
fn valid_replies_are_read_however_they_are_split() {
    for_seeds(400, |rng| {
        let (frames, endings) = valid(rng);
        let played = play_split(rng, Grpc, &frames.concat());
        assert_eq!((played.endings, played.reusable), (endings, true));
        let pongs = played.written.windows(17).filter(|w| w[3..5] == [PING, 1] && w[9] == b'1');
        assert_eq!(pongs.count(), frames.iter().filter(|frame| frame[3] == PING).count());
    });
}

#[test]
fn damage_and_noise_end_alike_however_they_are_split() {
    for_seeds(1500, |rng| {
        let mut frames = valid(rng).0;
        let (at, other) = (rng.usize(..frames.len()), rng.usize(1..frames.len()));
        let old = frames[at].clone();
        match rng.u8(..6) {
            0 => frames[at] = mutate(rng, old),
            1 => frames[at] = noise(rng, 40),
            2 => frames.swap(at, other),
            // A right length lets the damage reach the payload's parser.
            3 => frames[at] = frame(old[3], old[4], old[8].into(), &mutate(rng, old[9..].into())),
            _ => {
                let payload = noise(rng, 18);
                frames.insert(other, frame(rng.u8(..11), rng.u8(..), rng.u32(..7), &payload));
            }
        }
        play_split(rng, Grpc, &frames.concat());
    });
}

#[test]
fn plain_replies_are_read_past_interim_headers_and_up_to_trailers() {
    for_seeds(300, |rng| {
        let (mut wire, mut table, mut endings) = (greeting(), Vec::new(), Vec::new());
        for id in (1..).step_by(2).take(CALLS) {
            let (status, mut content) = ([200, 404][rng.usize(..2)], body(rng));
            for status in [103, status].into_iter().skip(rng.usize(..2)) {
                let block = encode(rng, &mut table, &[(":status", status.to_string())]);
                wire.extend(header_frames(id, 0, &[&block]));
            }
            for data in split(rng, &content) {
                wire.extend(maybe_padded(rng, DATA, 0, id, data));
            }
            wire.extend(if rng.bool() {
                trailers(id, &encode(rng, &mut table, &[("sum", "1".into())]))
            } else {
                frame(DATA, END_STREAM, id, &[])
            });
            endings.push(if status == 200 {
                content.truncate(KEPT);
                Ending::Reply(content)
            } else {
                Ending::Failed(Code::Http(status), String::from_utf8_lossy(&content).into())
            });
        }
        assert_eq!(play_split(rng, Http2, &wire).endings, endings);
        let damaged = mutate(rng, wire);
        play_split(rng, Http2, &damaged);
    });
}

#[test]
fn a_header_block_belongs_to_one_stream_and_is_not_interrupted() {
    let block = entered("grpc-status", "5");
    let start = frame(HEADERS, END_STREAM, 1, &block);
    let end = |id| frame(CONTINUATION, END_HEADERS, id, &[]);
    for frames in [
        vec![frame(CONTINUATION, END_HEADERS, 1, &block)],
        vec![start.clone(), end(3)],
        vec![start.clone(), trailers(3, &block), end(1)],
    ] {
        let wire = [greeting(), frames.concat()].concat();
        assert_eq!(play(Grpc, [&wire[..]]).endings, vec![failed(Code::Protocol); CALLS]);
    }
}

#[test]
fn references_to_a_long_message_do_not_copy_it() {
    let text = "a".repeat(4000);
    let block = [entered("grpc-status", "5"), entered("grpc-message", &text), vec![NEWEST; 50_000]];
    let wire = [greeting(), trailers(1, &block.concat())].concat();
    assert_eq!(play(Grpc, [&wire[..]]).endings[0], Ending::Failed(Code::Grpc(5), text));
}

#[test]
fn entries_too_large_for_the_table_are_not_stored() {
    let reply = trailers(99, &entered("grpc-message", &"a".repeat(100_000)));
    let played = play(Grpc, [&greeting()[..]].into_iter().chain([&reply[..]; 128]));
    assert!(played.reusable);
}

#[test]
fn an_endless_header_block_is_refused() {
    let start = [greeting(), frame(HEADERS, 0, 1, &[])].concat();
    let more = frame(CONTINUATION, 0, 1, &[STATUS_200; 16_384]);
    let played = play(Grpc, [&start[..]].into_iter().chain([&more[..]; 200]));
    assert_eq!(played.endings, vec![failed(Code::ReplyTooLarge); CALLS]);
}

#[test]
fn uploads_that_end_while_the_window_is_shut_are_forgotten() {
    let plan = plan(Grpc);
    let route = Route::new(&plan, &plan.targets[0]).unwrap();
    let (mut out, mut inbox) = (Vec::new(), Inbox::default());
    let mut session = route.open(&plan, &mut out);
    session.receive(&greeting(), &mut out, &mut inbox).unwrap();
    let mut refuse = |id: u32| {
        session.send(0, order(1), 0, &mut out);
        let reset = frame(RST_STREAM, 0, id, &[0, 0, 0, 7]);
        let wire = if id % 4 == 1 { reset } else { trailers(id, &[STATUS_200]) };
        session.receive(&wire, &mut out, &mut inbox).unwrap();
        session.upload(0, &mut out);
        assert!(inbox.finished.pop().is_some());
        out.clear();
    };
    refuse(1);
    let ((), usage) = measure(|| (3..10_000).step_by(2).for_each(refuse));
    assert!(usage.peak < 1000, "{usage:?}");
}
