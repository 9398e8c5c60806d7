//! gzip and zlib. A plain reply is unpacked only after the run, by whatever judges it.

use std::io::{self, Read, Write};
use std::mem::take;

use flate2::Compression;
use flate2::read::{GzDecoder, ZlibDecoder};
use flate2::write::{self, GzEncoder};
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Coding {
    #[default]
    Plain,
    /// With gzip or zlib, which their first bytes tell apart.
    Deflated,
    Unknown,
}

impl Coding {
    /// From the value of `Content-Encoding`.
    pub fn named(value: &[u8]) -> Self {
        match &value.trim_ascii().to_ascii_lowercase()[..] {
            b"" | b"identity" => Self::Plain,
            b"gzip" | b"x-gzip" | b"deflate" => Self::Deflated,
            _ => Self::Unknown,
        }
    }
}

pub fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain).and_then(|()| encoder.finish()).expect("a Vec takes any write")
}

/// Unpacks a stream as it comes.
#[derive(Default)]
pub enum Inflater {
    #[default]
    Unbegun,
    Gzip(write::MultiGzDecoder<Vec<u8>>),
    Zlib(write::ZlibDecoder<Vec<u8>>),
}

impl Inflater {
    pub fn push(&mut self, packed: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(it) => {
                it.write_all(packed).and_then(|()| it.flush()).map(|()| take(it.get_mut()))
            }
            Self::Zlib(it) => {
                it.write_all(packed).and_then(|()| it.flush()).map(|()| take(it.get_mut()))
            }
            Self::Unbegun => {
                *self = match packed {
                    [0x1f, ..] => Self::Gzip(write::MultiGzDecoder::new(Vec::new())),
                    _ => Self::Zlib(write::ZlibDecoder::new(Vec::new())),
                };
                self.push(packed)
            }
        }
    }

    /// Says whether it was whole.
    pub fn finish(self) -> bool {
        match self {
            Self::Gzip(it) => it.finish().is_ok(),
            _ => true,
        }
    }
}

/// As much as is sound, up to `most` bytes.
pub fn inflate(packed: &[u8], most: usize) -> Vec<u8> {
    let reader: Box<dyn Read> = match packed {
        [0x1f, 0x8b, ..] => Box::new(GzDecoder::new(packed)),
        _ => Box::new(ZlibDecoder::new(packed)),
    };
    let mut plain = Vec::new();
    let _ = reader.take(most as u64).read_to_end(&mut plain);
    plain
}
