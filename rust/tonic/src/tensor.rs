//! Tensors, held as the Open Inference Protocol's raw bytes, so that joining rows is appending.

use half::f16;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Float16,
    Float32,
    Float64,
    Str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    fn real(self) -> f64 {
        match self {
            Self::Whole(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    fn whole<T: TryFrom<i128>>(self) -> Option<T> {
        match self {
            Self::Whole(value) => value.try_into().ok(),
            Self::Real(value) if value.fract() == 0.0 => (value as i128).try_into().ok(),
            Self::Real(_) => None,
        }
    }
}

impl Dtype {
    /// The protocol's name for it.
    pub fn datatype(self) -> &'static str {
        match self {
            Self::Bool => "BOOL",
            Self::Int8 => "INT8",
            Self::Int16 => "INT16",
            Self::Int32 => "INT32",
            Self::Int64 => "INT64",
            Self::Uint8 => "UINT8",
            Self::Uint16 => "UINT16",
            Self::Uint32 => "UINT32",
            Self::Uint64 => "UINT64",
            Self::Float16 => "FP16",
            Self::Float32 => "FP32",
            Self::Float64 => "FP64",
            Self::Str => "BYTES",
        }
    }

    /// The bytes of one value. A text has its length in four, and then its own.
    pub fn width(self) -> usize {
        match self {
            Self::Bool | Self::Int8 | Self::Uint8 => 1,
            Self::Int16 | Self::Uint16 | Self::Float16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float32 | Self::Str => 4,
            Self::Int64 | Self::Uint64 | Self::Float64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::Float32 | Self::Float64)
    }

    /// None if the number is no value of this type. A float is rounded, as NumPy does.
    #[must_use]
    pub fn push(self, number: Number, data: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Bool => data.push(number.whole().filter(|&it: &u8| it < 2)?),
            Self::Int8 => data.extend(number.whole::<i8>()?.to_le_bytes()),
            Self::Int16 => data.extend(number.whole::<i16>()?.to_le_bytes()),
            Self::Int32 => data.extend(number.whole::<i32>()?.to_le_bytes()),
            Self::Int64 => data.extend(number.whole::<i64>()?.to_le_bytes()),
            Self::Uint8 => data.push(number.whole()?),
            Self::Uint16 => data.extend(number.whole::<u16>()?.to_le_bytes()),
            Self::Uint32 => data.extend(number.whole::<u32>()?.to_le_bytes()),
            Self::Uint64 => data.extend(number.whole::<u64>()?.to_le_bytes()),
            Self::Float16 => data.extend(f16::from_f64_const(number.real()).to_le_bytes()),
            Self::Float32 => data.extend((number.real() as f32).to_le_bytes()),
            Self::Float64 => data.extend(number.real().to_le_bytes()),
            Self::Str => return None,
        }
        Some(())
    }

    /// `raw` is one value.
    pub fn number(self, raw: &[u8]) -> Number {
        let bits = raw.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match self {
            Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64 => {
                let spare = 64 - 8 * self.width();
                Number::Whole(((bits << spare) as i64 >> spare).into())
            }
            Self::Float16 => Number::Real(f16::from_bits(bits as u16).to_f64()),
            Self::Float32 => Number::Real(f32::from_bits(bits as u32).into()),
            Self::Float64 => Number::Real(f64::from_bits(bits)),
            _ => Number::Whole(bits.into()),
        }
    }

    /// Takes the next value off `data`; of a text, without its length. None if it is cut short.
    pub fn take<'a>(self, data: &mut &'a [u8]) -> Option<&'a [u8]> {
        let (mut value, mut rest) = data.split_at_checked(self.width())?;
        if self == Self::Str {
            let length = u32::from_le_bytes(value.try_into().ok()?);
            (value, rest) = rest.split_at_checked(length as usize)?;
        }
        *data = rest;
        Some(value)
    }

    /// Takes so many values off `data`, as they lie there.
    pub fn split_off<'a>(self, count: usize, data: &mut &'a [u8]) -> Option<&'a [u8]> {
        if self != Self::Str {
            return data.split_off(..count * self.width());
        }
        let before = *data;
        (0..count).try_for_each(|_| self.take(data).map(drop))?;
        Some(&before[..before.len() - data.len()])
    }
}

pub fn push_text(text: &[u8], data: &mut Vec<u8>) {
    data.reserve(4 + text.len());
    data.extend((text.len() as u32).to_le_bytes());
    data.extend(text);
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub dtype: Dtype,
    pub shape: Vec<i64>,
    pub data: Vec<u8>,
}

impl Tensor {
    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.data[..];
        std::iter::from_fn(move || self.dtype.take(&mut rest))
    }

    pub fn rows(&self) -> i64 {
        self.shape.first().copied().unwrap_or(1)
    }

    /// None if a value does not fit.
    pub fn cast(self, dtype: Dtype) -> Option<Self> {
        if dtype == self.dtype {
            return Some(self);
        }
        let mut data = Vec::new();
        for value in self.values() {
            dtype.push((self.dtype != Dtype::Str).then(|| self.dtype.number(value))?, &mut data)?;
        }
        Some(Self { dtype, shape: self.shape, data })
    }
}

pub fn size(tensors: &[Tensor]) -> usize {
    tensors.iter().map(|tensor| tensor.data.len()).sum()
}
