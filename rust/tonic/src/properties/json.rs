//! The JSON reader agrees with serde_json.

use fastrand::Rng;
use serde_json::{Value, json};

use super::cases::{for_seeds, mutate, text};
use crate::json::{NESTING, Reader, Scalar, write_string};
use crate::refusal::Outcome;

fn any(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth < 3 { 7 } else { 5 }) {
        0 => Value::Null,
        1 => json!(rng.bool()),
        2 => json!(rng.i64(..) >> rng.u32(..64)),
        3 => json!(f64::from_bits(rng.u64(..))),
        4 => json!(text(rng)),
        5 => (0..rng.u8(..4)).map(|_| any(rng, depth + 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (text(rng), any(rng, depth + 1))).collect(),
    }
}

fn tree(json: &mut Reader) -> Outcome<Value> {
    let (mut items, mut entries) = (Vec::new(), serde_json::Map::new());
    match json.peek() {
        b'[' => json.array(|json| tree(json).map(|it| items.push(it))).map(|()| items.into()),
        b'{' => json
            .object(|json, key| tree(json).map(|it| drop(entries.insert(key.into(), it))))
            .map(|()| entries.into()),
        _ => json.scalar().map(|scalar| match scalar {
            Scalar::Null => Value::Null,
            Scalar::Bool(value) => value.into(),
            Scalar::Text(text) => text.into(),
            Scalar::Number(text) => {
                assert!(text.parse::<f64>().is_ok(), "{text}");
                serde_json::from_str(text).unwrap_or_default()
            }
        }),
    }
}

fn parse(wire: &[u8]) -> Outcome<Value> {
    let mut json = Reader::new(wire)?;
    tree(&mut json).and_then(|value| json.end().map(|()| value))
}

#[test]
fn it_takes_and_refuses_what_serde_json_does() {
    for_seeds(20_000, |rng| {
        let value = any(rng, 0);
        let written = if rng.bool() { format!("{value:#}") } else { value.to_string() };
        let mut wire = written.replace('🦀', "\\uD83E\\udd80").replace('/', "\\/").into_bytes();
        if rng.u8(..4) > 0 {
            wire = mutate(rng, wire);
        }
        match serde_json::from_slice::<Value>(&wire) {
            // As in Python, that is infinity here.
            Err(error) if error.to_string().contains("out of range") => drop(parse(&wire)),
            theirs => assert_eq!(parse(&wire).ok(), theirs.ok(), "{}", wire.escape_ascii()),
        }
    });
}

#[test]
fn any_text_is_written_as_itself() {
    for_seeds(500, |rng| {
        let (text, mut wire) = (text(rng), Vec::new());
        write_string(&text, &mut wire);
        assert_eq!(serde_json::from_slice::<String>(&wire).unwrap(), text);
    });
}

#[test]
fn nesting_has_a_limit() {
    let nested = |depth| parse(&[b"[".repeat(depth), b"]".repeat(depth)].concat());
    assert!(nested(NESTING).is_ok());
    assert!(nested(NESTING + 1).unwrap_err().message.contains("nested over 100"));
    assert!(nested(1_000_000).is_err());
}
