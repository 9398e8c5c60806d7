//! Seeded inputs: noise, damage to valid replies, and the places where they are split.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use fastrand::Rng;

use super::replay::{MAX_REPLY, Played, play};
use crate::plan::Transport;

/// Runs `case` once for each seed, and names the seed that panics or hangs.
pub fn for_seeds(seeds: u64, case: fn(&mut Rng)) {
    let (sender, passed) = channel();
    std::thread::spawn(move || {
        for seed in 0..seeds {
            case(&mut Rng::with_seed(seed));
            sender.send(()).unwrap();
        }
    });
    for seed in 0..seeds {
        match passed.recv_timeout(Duration::from_secs(60)) {
            Ok(()) => {}
            Err(RecvTimeoutError::Timeout) => panic!("seed {seed} hangs"),
            Err(RecvTimeoutError::Disconnected) => panic!("seed {seed} fails"),
        }
    }
}

/// Small numbers are the likelier, since lengths and kinds are small.
pub fn noise(rng: &mut Rng, most: usize) -> Vec<u8> {
    (0..rng.usize(..=most)).map(|_| rng.u8(..) >> rng.u32(..8)).collect()
}

/// Up to the longest that is accepted, and so sometimes longer than is kept.
pub fn body(rng: &mut Rng) -> Vec<u8> {
    let most = [0, 20, 200, MAX_REPLY][rng.usize(..4)];
    noise(rng, most)
}

pub fn mutate(rng: &mut Rng, mut wire: Vec<u8>) -> Vec<u8> {
    const TOKENS: [&[u8]; 5] = [b"\r\n", b"0", b"ffffffffffffffff", &[0; 4], &[0xff; 4]];
    for _ in 0..rng.usize(1..4) {
        if wire.is_empty() {
            break;
        }
        let at = rng.usize(..wire.len());
        let end = wire.len().min(at + rng.usize(1..24));
        match rng.u8(..8) {
            0..3 => wire[at] ^= 1 << rng.u32(..8),
            3 => wire[at] = rng.u8(..),
            4 => drop(wire.drain(at..end)),
            5 => drop(wire.splice(at..at, wire[at..end].to_vec())),
            6 => drop(wire.splice(at..at, TOKENS[rng.usize(..TOKENS.len())].to_vec())),
            _ => wire.truncate(at),
        }
    }
    wire
}

pub fn split<'a>(rng: &mut Rng, mut wire: &'a [u8]) -> Vec<&'a [u8]> {
    let (most, mut pieces) = (1 << rng.u32(2..10), Vec::new());
    while !wire.is_empty() {
        pieces.extend(wire.split_off(..rng.usize(1..=most).min(wire.len())));
    }
    pieces
}

/// Plays `wire` whole, a byte at a time and in random pieces, all with the same result.
pub fn play_split(rng: &mut Rng, transport: Transport, wire: &[u8]) -> Played {
    let whole = play(transport, [wire]);
    assert_eq!(play(transport, wire.chunks(1)), whole, "{}", wire.escape_ascii());
    assert_eq!(play(transport, split(rng, wire)), whole, "{}", wire.escape_ascii());
    whole
}
