//! As much of HPACK (RFC 7541) as a load client needs.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::LazyLock;

use crate::failure::{Failure, MESSAGE_BYTES};
use crate::framing::Media;
use crate::packing::Coding;

/// The size of both dynamic tables unless SETTINGS change it.
pub const TABLE_BYTES: usize = 4096;
const ENTRY_OVERHEAD: usize = 32;
const STATIC_ENTRIES: usize = 61;

/// The headers that every call of a connection carries. As real clients do, the first call enters
/// them in the server's table and later calls refer to them, so the server does its usual work.
pub struct Common {
    pub first: Vec<u8>,
    pub later: Vec<u8>,
    /// For a server whose table is too small.
    pub plain: Vec<u8>,
}

impl Common {
    pub fn new(headers: &[(String, String)]) -> Self {
        let plain = literals(headers);
        let size: usize = headers.iter().map(|(n, v)| n.len() + v.len() + ENTRY_OVERHEAD).sum();
        if size > TABLE_BYTES {
            return Self { first: plain.clone(), later: plain.clone(), plain };
        }
        let (mut first, mut later) = (Vec::new(), Vec::new());
        for (position, header) in headers.iter().enumerate() {
            put_header(0x40, header, &mut first);
            put_integer(0x80, 7, STATIC_ENTRIES + headers.len() - position, &mut later);
        }
        Self { first, later, plain }
    }
}

pub fn literals(headers: &[(String, String)]) -> Vec<u8> {
    let mut block = Vec::new();
    headers.iter().for_each(|header| put_header(0x00, header, &mut block));
    block
}

pub fn literal(name: &str, value: &[u8], out: &mut Vec<u8>) {
    put_field(0x00, [name.as_bytes(), value], out);
}

fn put_header(kind: u8, (name, value): &(String, String), out: &mut Vec<u8>) {
    put_field(kind, [name.as_bytes(), value.as_bytes()], out);
}

fn put_field(kind: u8, texts: [&[u8]; 2], out: &mut Vec<u8>) {
    out.push(kind);
    for text in texts {
        put_integer(0x00, 7, text.len(), out);
        out.extend_from_slice(text);
    }
}

fn put_integer(flags: u8, bits: u32, value: usize, out: &mut Vec<u8>) {
    let mask = (1 << bits) - 1;
    out.push(flags | value.min(mask) as u8);
    let Some(mut rest) = value.checked_sub(mask) else { return };
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// The fields that decide a call's outcome.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub http_status: Option<u16>,
    pub grpc_status: Option<u16>,
    pub grpc_message: Option<Rc<[u8]>>,
    pub media: Media,
    pub coding: Coding,
    pub length: Option<usize>,
}

#[derive(Clone)]
enum Field {
    HttpStatus(Option<u16>),
    GrpcStatus(Option<u16>),
    /// Shared, since one byte on the wire can refer to a long text.
    GrpcMessage(Option<Rc<[u8]>>),
    Media(Media),
    Coding(Coding),
    Length(Option<usize>),
    Other,
}

/// Indexes count back from the newest entry and the table holds at most 128, so keeping the last
/// 128 answers every valid index without tracking sizes. That spares Huffman-decoding the many
/// values that we never read.
#[derive(Default)]
pub struct Decoder {
    table: VecDeque<Field>,
    /// gRPC has no use for the type and coding of a body.
    plain_http: bool,
}

impl Decoder {
    pub fn new(plain_http: bool) -> Self {
        Self { plain_http, ..Self::default() }
    }

    pub fn decode(&mut self, mut block: &[u8], verdict: &mut Verdict) -> Result<(), Failure> {
        while !block.is_empty() {
            let field = self.field(&mut block);
            match field.ok_or_else(|| Failure::protocol("the reply has malformed HPACK headers"))? {
                Field::HttpStatus(status) => verdict.http_status = status,
                Field::GrpcStatus(status) => verdict.grpc_status = status,
                Field::GrpcMessage(message) => verdict.grpc_message = message,
                Field::Media(media) => verdict.media = media,
                Field::Coding(coding) => verdict.coding = coding,
                Field::Length(length) => verdict.length = length,
                Field::Other => {}
            }
        }
        Ok(())
    }

    fn field(&mut self, block: &mut &[u8]) -> Option<Field> {
        let kind = *block.first()?;
        if kind & 0x80 != 0 {
            return self.entry(integer(block, 7)?);
        }
        if kind & 0xe0 == 0x20 {
            return integer(block, 5).map(|_table_size| Field::Other);
        }
        let indexed = kind & 0x40 != 0;
        let named = match integer(block, if indexed { 6 } else { 4 })? {
            0 => by_name(string(block)?),
            index => self.entry(index)?,
        };
        let value = string(block)?;
        let field = match named {
            Field::HttpStatus(_) => Field::HttpStatus(number(&text(value)?)),
            Field::GrpcStatus(_) => Field::GrpcStatus(number(&text(value)?)),
            Field::GrpcMessage(_) => {
                let text = text(value)?;
                Field::GrpcMessage(Some(text[..text.len().min(MESSAGE_BYTES)].into()))
            }
            Field::Media(_) if self.plain_http => Field::Media(Media::named(&text(value)?)),
            Field::Coding(_) if self.plain_http => Field::Coding(Coding::named(&text(value)?)),
            Field::Length(_) if self.plain_http => Field::Length(number(&text(value)?)),
            _ => Field::Other,
        };
        if indexed && matches!(&field, Field::GrpcMessage(Some(text)) if text.len() > TABLE_BYTES) {
            // An entry that is larger than the table empties it (section 4.4).
            self.table.clear();
        } else if indexed {
            self.table.truncate(TABLE_BYTES / ENTRY_OVERHEAD - 1);
            self.table.push_front(field.clone());
        }
        Some(field)
    }

    fn entry(&self, index: usize) -> Option<Field> {
        match index {
            0 => None,
            8..=14 => Some(Field::HttpStatus(Some([200, 204, 206, 304, 400, 404, 500][index - 8]))),
            26 => Some(Field::Coding(Coding::Plain)),
            28 => Some(Field::Length(None)),
            31 => Some(Field::Media(Media::Other)),
            1..=STATIC_ENTRIES => Some(Field::Other),
            _ => self.table.get(index - STATIC_ENTRIES - 1).cloned(),
        }
    }
}

/// A string as it is on the wire: whether it is Huffman-coded, and its bytes.
type Coded<'a> = (bool, &'a [u8]);

fn by_name((huffman, name): Coded) -> Field {
    const NAMES: [&str; 6] = [
        ":status",
        "grpc-status",
        "grpc-message",
        "content-type",
        "content-encoding",
        "content-length",
    ];
    // A text has exactly one Huffman coding, so names are compared without decoding them.
    static CODED: LazyLock<[Vec<u8>; 6]> = LazyLock::new(|| NAMES.map(huffman_coded));
    let is = |which: usize| name == if huffman { &CODED[which] } else { NAMES[which].as_bytes() };
    match (0..NAMES.len()).find(|&which| is(which)) {
        Some(0) => Field::HttpStatus(None),
        Some(1) => Field::GrpcStatus(None),
        Some(2) => Field::GrpcMessage(None),
        Some(3) => Field::Media(Media::Other),
        Some(4) => Field::Coding(Coding::Plain),
        Some(_) => Field::Length(None),
        None => Field::Other,
    }
}

fn huffman_coded(text: &str) -> Vec<u8> {
    let mut coded = Vec::new();
    httlib_huffman::encode(text.as_bytes(), &mut coded).expect("every byte has a code");
    coded
}

fn integer(block: &mut &[u8], bits: u32) -> Option<usize> {
    let mask = (1 << bits) - 1;
    let mut value = usize::from(*block.split_off_first()?) & mask;
    if value < mask {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn string<'a>(block: &mut &'a [u8]) -> Option<Coded<'a>> {
    let huffman = block.first()? & 0x80 != 0;
    let length = integer(block, 7)?;
    Some((huffman, block.split_off(..length)?))
}

fn text((huffman, bytes): Coded<'_>) -> Option<Cow<'_, [u8]>> {
    if !huffman {
        return Some(bytes.into());
    }
    let mut plain = Vec::new();
    httlib_huffman::decode(bytes, &mut plain, httlib_huffman::DecoderSpeed::OneBit).ok()?;
    Some(plain.into())
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_survive_a_round_trip() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let magnitude = rng.u32(0..28);
            let (bits, value) = (rng.u32(4..=7), rng.usize(..1 << magnitude));
            let mut wire = Vec::new();
            put_integer(0, bits, value, &mut wire);
            let mut rest = &wire[..];
            assert_eq!((integer(&mut rest, bits), rest.len()), (Some(value), 0));
        }
    }

    #[test]
    fn our_references_resolve_to_what_the_first_call_entered() {
        let headers =
            [(":status", "503"), ("x", "y"), ("grpc-status", "14"), ("grpc-message", "m")];
        let common = Common::new(&headers.map(|(name, value)| (name.into(), value.into())));
        let expected = Verdict {
            http_status: Some(503),
            grpc_status: Some(14),
            grpc_message: Some(b"m"[..].into()),
            ..Verdict::default()
        };
        let mut decoder = Decoder::default();
        for block in [&common.first, &common.later, &common.plain, &common.later] {
            let mut verdict = Verdict::default();
            decoder.decode(block, &mut verdict).unwrap();
            assert_eq!(verdict, expected);
        }
    }

    #[test]
    fn huffman_text_survives_a_round_trip() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..5_000 {
            let plain: String = (0..rng.usize(..40)).map(|_| rng.char(' '..='~')).collect();
            assert_eq!(text((true, &huffman_coded(&plain))).as_deref(), Some(plain.as_bytes()));
        }
    }

    #[test]
    fn noise_is_decoded_or_refused_within_a_bounded_table() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut decoder = Decoder::default();
        for _ in 0..50_000 {
            let noise: Vec<u8> = (0..rng.usize(..24)).map(|_| rng.u8(..) & rng.u8(..)).collect();
            let _ = decoder.decode(&noise, &mut Verdict::default());
            assert!(decoder.table.len() <= 128);
        }
    }
}
