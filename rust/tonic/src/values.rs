//! A tensor's values in JSON.

use crate::config::Spec;
use crate::json::{self, Reader, Scalar};
use crate::refusal::{Outcome, Refusal, bad};
use crate::tensor::{Dtype, Number, push_text};

/// Appends a value or nested lists of them to `data`. `shape` becomes the shape of the nesting.
pub fn read(
    json: &mut Reader,
    spec: &Spec,
    data: &mut Vec<u8>,
    shape: &mut Vec<i64>,
) -> Outcome<()> {
    shape.clear();
    Nesting { spec, start: data.len(), data, shape }.read(json, 0)
}

struct Nesting<'a> {
    spec: &'a Spec,
    data: &'a mut Vec<u8>,
    start: usize,
    shape: &'a mut Vec<i64>,
}

impl Nesting<'_> {
    fn read(&mut self, json: &mut Reader, depth: usize) -> Outcome<()> {
        let ragged = || bad!("its lists differ in length or depth");
        let deepest = depth == self.shape.len();
        if json.peek() != b'[' {
            return if deepest { read_one(json, self.spec, self.data) } else { Err(ragged()) };
        }
        if deepest {
            if self.data.len() > self.start {
                return Err(ragged());
            }
            self.shape.push(-1);
        }
        let mut count = 0;
        json.array(|json| {
            count += 1;
            self.read(json, depth + 1)
        })?;
        let known = std::mem::replace(&mut self.shape[depth], count);
        if known == -1 || known == count { Ok(()) } else { Err(ragged()) }
    }
}

pub fn read_one(json: &mut Reader, spec: &Spec, data: &mut Vec<u8>) -> Outcome<()> {
    let dtype = spec.dtype;
    if matches!(json.peek(), b'[' | b'{') {
        return Err(misfit("a list or an object", dtype));
    }
    let scalar = json.scalar()?;
    let number = match &scalar {
        Scalar::Text(text) if dtype == Dtype::Str => {
            push_text(text.as_bytes(), data);
            return Ok(());
        }
        Scalar::Null if dtype == Dtype::Str => {
            push_text(spec.filler.as_bytes(), data);
            return Ok(());
        }
        Scalar::Number(text) if spec.spells_numbers => {
            push_text(text.as_bytes(), data);
            return Ok(());
        }
        Scalar::Text(_) => None,
        Scalar::Null => Some(Number::Real(f64::NAN)),
        Scalar::Bool(value) => Some(Number::Whole((*value).into())),
        Scalar::Number(text) if dtype.is_float() => text.parse().map(Number::Real).ok(),
        Scalar::Number(text) => {
            text.parse().map(Number::Whole).or_else(|_| text.parse().map(Number::Real)).ok()
        }
    };
    number.and_then(|number| dtype.push(number, data)).ok_or_else(|| match scalar {
        Scalar::Null => misfit("null", dtype),
        Scalar::Bool(value) => misfit(&value.to_string(), dtype),
        Scalar::Number(text) => misfit(text, dtype),
        Scalar::Text(_) => misfit("text", dtype),
    })
}

fn misfit(given: &str, dtype: Dtype) -> Refusal {
    let wanted = if dtype == Dtype::Str { "text" } else { dtype.datatype() };
    bad!("it holds {given:.40}, but the model takes {wanted}")
}

/// A gap is null. JSON has no infinity, and Python's word for it is the one that readers know.
pub fn write_one(dtype: Dtype, raw: &[u8], out: &mut Vec<u8>) {
    if dtype == Dtype::Str {
        return json::write_string(raw, out);
    }
    let mut digits = zmij::Buffer::new();
    let text = match dtype.number(raw) {
        Number::Whole(0) if dtype == Dtype::Bool => "false",
        Number::Whole(_) if dtype == Dtype::Bool => "true",
        Number::Whole(whole) if whole < 0 => return json::write_integer(whole as i64, out),
        Number::Whole(whole) => return json::write_integer(whole as u64, out),
        Number::Real(real) if real.is_nan() => "null",
        Number::Real(f64::INFINITY) => "Infinity",
        Number::Real(f64::NEG_INFINITY) => "-Infinity",
        Number::Real(real) if dtype == Dtype::Float64 => digits.format_finite(real),
        Number::Real(real) => digits.format_finite(real as f32),
    };
    out.extend(text.as_bytes());
}

/// Takes the values that fill `shape` off `data`, and writes them as nested lists.
pub fn write_nested(dtype: Dtype, shape: &[i64], data: &mut &[u8], out: &mut Vec<u8>) {
    if let Some((&size, inner)) = shape.split_first() {
        json::write_list(0..size, out, |_, out| write_nested(dtype, inner, data, out));
    } else if let Some(value) = dtype.take(data) {
        write_one(dtype, value, out);
    }
}
