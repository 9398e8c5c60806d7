//! Random models, requests for them, and damage to those.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use crate::config::Spec;
use crate::signature::Signature;
use crate::tensor::{Dtype, Number, Tensor, push_text};

const DTYPES: [Dtype; 13] = {
    use Dtype::*;
    [Bool, Int8, Int16, Int32, Int64, Uint8, Uint16, Uint32, Uint64, Float16, Float32, Float64, Str]
};

/// Runs `case` once for each seed, and names the seed that fails.
pub fn for_seeds(seeds: u64, case: impl Fn(&mut Rng)) {
    let times = std::env::var("FUZZ").map_or(1, |times| times.parse().unwrap());
    for seed in 0..seeds * times {
        let outcome = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "seed {seed} fails");
    }
}

pub fn text(rng: &mut Rng) -> String {
    const LETTERS: [char; 10] = ['a', ' ', '"', '\\', '/', '\0', '\n', 'ż', '猫', '🦀'];
    (0..rng.usize(..5)).map(|_| LETTERS[rng.usize(..LETTERS.len())]).collect()
}

fn spec(rng: &mut Rng, index: usize, per_row: bool) -> Spec {
    let mut shape: Vec<_> = (0..rng.usize(..3)).map(|_| [-1, 1, 2, 3][rng.usize(..4)]).collect();
    let named = !shape.contains(&-1) && rng.bool();
    let count = if named { shape.iter().product() } else { 0 };
    let columns = (0..count).map(|column| format!("{index}.{column}{}", text(rng))).collect();
    shape.splice(..0, per_row.then_some(-1));
    let (name, dtype) = (format!("{index}{}", text(rng)), DTYPES[rng.usize(..DTYPES.len())]);
    let (filler, fills_blanks, spells_numbers) = (String::new(), false, false);
    Spec { name, dtype, shape, per_row, columns, filler, fills_blanks, spells_numbers }
}

/// A model whose outputs are its inputs.
pub fn echo(rng: &mut Rng, batchable: bool) -> Signature {
    let one = |rng: &mut Rng, index| {
        let per_row = batchable || rng.u8(..4) > 0;
        spec(rng, index, per_row)
    };
    let specs: Vec<_> = (0..rng.usize(1..5)).map(|index| one(rng, index)).collect();
    Signature::new("m".into(), specs.clone(), specs, false)
}

fn push_value(rng: &mut Rng, dtype: Dtype, data: &mut Vec<u8>) {
    let raw = match rng.u8(..4) {
        0 => [0xff; 8],
        1 => u64::from(rng.u8(..)).to_le_bytes(),
        _ => rng.u64(..).to_le_bytes(),
    };
    match (dtype, dtype.number(&raw[..dtype.width()])) {
        (Dtype::Str, _) => push_text(text(rng).as_bytes(), data),
        (Dtype::Bool, _) => data.push(raw[0] & 1),
        // JSON keeps no NaN's bits.
        (_, Number::Real(real)) if real.is_nan() => {
            let odd = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY][rng.usize(..3)];
            dtype.push(Number::Real(odd), data).unwrap();
        }
        _ => data.extend(&raw[..dtype.width()]),
    }
}

/// `free` is the size of every axis that is neither fixed nor the batch.
pub fn request(rng: &mut Rng, signature: &Signature, rows: i64, free: i64) -> Vec<Tensor> {
    let tensor = |spec: &Spec| {
        let mut shape: Vec<_> =
            spec.shape.iter().map(|&it| if it < 0 { free } else { it }).collect();
        if spec.per_row {
            shape[0] = rows;
        }
        let mut data = Vec::new();
        (0..shape.iter().product()).for_each(|_: i64| push_value(rng, spec.dtype, &mut data));
        Tensor { dtype: spec.dtype, shape, data }
    };
    signature.inputs.iter().map(tensor).collect()
}

pub fn mutate(rng: &mut Rng, mut wire: Vec<u8>) -> Vec<u8> {
    const TOKENS: [&[u8]; 14] = [
        b"[",
        b"]",
        b"{}",
        b"[]",
        b",0",
        b"-",
        b"null",
        b"\\ud800",
        b"1e999",
        b"0.5",
        b"9223372036854775807",
        b"\"",
        &[0; 4],
        &[0xff; 9],
    ];
    for _ in 0..rng.usize(1..4) {
        if wire.is_empty() {
            break;
        }
        let at = rng.usize(..wire.len());
        let (end, token) =
            (wire.len().min(at + rng.usize(1..24)), TOKENS[rng.usize(..TOKENS.len())]);
        match rng.u8(..8) {
            0 | 1 => wire[at] ^= 1 << rng.u32(..8),
            2 => drop(wire.drain(at..end)),
            3 => drop(wire.splice(at..at, wire[at..end].to_vec())),
            4 => drop(wire.splice(at..at, token.to_vec())),
            5 | 6 => drop(wire.splice(at..=at, token.to_vec())),
            _ => wire.truncate(at),
        }
    }
    wire
}
