//! HTTP/1.1 replies.

use fastrand::Rng;

use super::cases::{body, for_seeds, mutate, noise, play_split, split};
use super::replay::{Ending, KEPT, failed, play};
use crate::failure::{Code, MAX_HEAD_BYTES};
use crate::plan::Transport::Http;

const OK: &str = "HTTP/1.1 200 OK\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

struct Valid {
    wire: Vec<u8>,
    ending: Ending,
    reusable: bool,
    ends_by_closing: bool,
}

fn valid(rng: &mut Rng) -> Valid {
    let (status, close) = ([200, 200, 201, 404, 503][rng.usize(..5)], rng.bool());
    let (mut body, framing) = (body(rng), rng.u8(..3));
    let mut wire = b"HTTP/1.1 100 Continue\r\n\r\n".repeat(rng.usize(..2));
    wire.extend(format!("HTTP/1.1 {status} Why\r\nServer: x\r\n").bytes());
    wire.extend(if close { &b"Connection: te, Close\r\n"[..] } else { b"" });
    match framing {
        0 => wire.extend([b"\r\n", &body[..]].concat()),
        1 => {
            wire.extend(format!("Content-Length: {}\r\n\r\n", body.len()).bytes());
            wire.extend(&body);
        }
        _ => {
            wire.extend(b"Transfer-Encoding: chunked\r\n\r\n");
            for chunk in split(rng, &body) {
                let extension = if rng.bool() { ";a=b" } else { "" };
                wire.extend(format!("{:x}{extension}\r\n", chunk.len()).bytes());
                wire.extend([chunk, b"\r\n"].concat());
            }
            wire.extend(format!("0\r\n{}\r\n", "Sum: 1\r\n".repeat(rng.usize(..3))).bytes());
        }
    }
    let ending = if status < 300 {
        body.truncate(KEPT);
        Ending::Reply(body)
    } else {
        Ending::Failed(Code::Http(status), String::from_utf8_lossy(&body).into())
    };
    Valid { wire, ending, reusable: !close, ends_by_closing: framing == 0 }
}

#[test]
fn a_valid_reply_is_read_however_it_is_split() {
    for_seeds(500, |rng| {
        let valid = valid(rng);
        let played = play_split(rng, Http, &valid.wire);
        assert_eq!(played.endings, [valid.ending]);
        assert!(valid.ends_by_closing || played.reusable == valid.reusable);
    });
}

#[test]
fn a_reply_that_is_cut_short_is_a_lost_connection() {
    for_seeds(500, |rng| {
        let Valid { wire, ends_by_closing: false, .. } = valid(rng) else { return };
        for end in [rng.usize(..wire.len()), wire.len() - 1] {
            assert_eq!(play(Http, split(rng, &wire[..end])).endings, [failed(Code::Disconnected)]);
        }
    });
}

#[test]
fn damage_and_noise_end_alike_however_they_are_split() {
    for_seeds(1500, |rng| {
        let wire = valid(rng).wire;
        let wire = mutate(rng, wire);
        play_split(rng, Http, &wire);
        let wire = [["", OK, CHUNKED][rng.usize(..3)].as_bytes(), &noise(rng, 60)].concat();
        play_split(rng, Http, &wire);
    });
}

#[test]
fn the_limit_on_a_head_or_a_line_does_not_depend_on_the_split() {
    let lines = [
        ("", "HTTP/1.1 204 OK\r\nx: ", "\r\n\r\n", ""),
        (CHUNKED, "0;", "\r\n", "\r\n"),
        (&format!("{CHUNKED}0\r\n"), "x: ", "\r\n", "\r\n"),
    ];
    for (before, start, end, after) in lines {
        for (over, ending) in [(0, Ending::Reply(Vec::new())), (1, failed(Code::ReplyTooLarge))] {
            let filling = "a".repeat(MAX_HEAD_BYTES + over - start.len() - end.len());
            let wire = [before, start, &filling, end, after].concat();
            for size in [wire.len(), 100_000] {
                assert_eq!(play(Http, wire.as_bytes().chunks(size)).endings[0], ending, "{start}");
            }
        }
    }
}

#[test]
fn an_unclear_length_is_refused() {
    for wire in [
        format!("{CHUNKED}1\r\na\r\n\r\n\r\n"),
        format!("{CHUNKED};a\r\n\r\n"),
        format!("{OK}content-length: +1\r\n\r\na"),
        format!("{OK}content-length: 2\r\ncontent-length: 1\r\n\r\nab"),
    ] {
        assert_eq!(play(Http, [wire.as_bytes()]).endings, [failed(Code::Protocol)], "{wire}");
    }
    let repeated = format!("{OK}content-length: 1\r\ncontent-length: 1\r\n\r\na");
    assert_eq!(play(Http, [repeated.as_bytes()]).endings, [Ending::Reply(b"a".into())]);
}

#[test]
fn folded_and_numerous_headers_are_read() {
    for headers in
        ["x: a\r\n b\r\n\tc\r\n".into(), "x: y\r\n".repeat(3000), "content-length: 1, 1\r\n".into()]
    {
        let wire = format!("{OK}{headers}content-length: 1\r\n\r\na");
        assert_eq!(play(Http, wire.as_bytes().chunks(2000)).endings, [Ending::Reply(b"a".into())]);
    }
}

#[test]
fn an_endless_reply_is_not_stored() {
    for (start, again, code) in [
        ("", "HTTP/1.1 100 Continue\r\n\r\n", Code::Disconnected),
        (OK, "a", Code::ReplyTooLarge),
        (CHUNKED, "1\r\na\r\n", Code::ReplyTooLarge),
        (&format!("{CHUNKED}0\r\n"), "a: b\r\n", Code::Disconnected),
    ] {
        let piece = again.repeat(65_536 / again.len());
        let pieces = [start.as_bytes()].into_iter().chain([piece.as_bytes(); 40]);
        assert_eq!(play(Http, pieces).endings, [failed(code)]);
    }
}
