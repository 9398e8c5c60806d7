//! Holds a request to the model's signature, as `guest/checks.py` does for the Python stacks.

use crate::config::Spec;
use crate::refusal::{Outcome, bad};
use crate::signature::Signature;
use crate::tensor::{Dtype, Number, Tensor, push_text};

/// NumPy's limit.
const MOST_AXES: usize = 64;
/// A tensor with no values costs its sender nothing, so its other sizes need a limit of their own.
const LARGEST_EMPTY: i64 = 1 << 20;
/// An id waits in the queue with its request, outside the budget of bytes.
const LONGEST_ID: usize = 4096;

/// A request's inputs as they arrive, in the signature's order.
pub struct Inputs<'a> {
    signature: &'a Signature,
    given: Vec<Option<Tensor>>,
}

impl<'a> Inputs<'a> {
    pub fn new(signature: &'a Signature) -> Self {
        Self { signature, given: signature.inputs.iter().map(|_| None).collect() }
    }

    pub fn add(&mut self, index: usize, shape: Vec<i64>, data: Vec<u8>) -> Outcome<()> {
        let spec = &self.signature.inputs[index];
        let mut tensor = Tensor { dtype: spec.dtype, shape, data };
        check_shape(spec, &mut tensor)?;
        match spec.dtype {
            Dtype::Str => check_texts(spec, &mut tensor)?,
            Dtype::Bool => tensor.data.iter_mut().for_each(|byte| *byte = (*byte).min(1)),
            dtype if dtype.is_float() && self.signature.finite_only => check_finite(spec, &tensor)?,
            _ => {}
        }
        match self.given[index].replace(tensor) {
            Some(_) => Err(bad!("{} is given twice", spec.name)),
            None => Ok(()),
        }
    }

    pub fn finish(self) -> Outcome<Vec<Tensor>> {
        let mut first = None;
        for (spec, tensor) in self.signature.inputs.iter().zip(&self.given) {
            let name = &spec.name;
            let rows = tensor.as_ref().ok_or_else(|| bad!("the input {name} is missing"))?.rows();
            if spec.per_row
                && let (other, theirs) = *first.get_or_insert((name, rows))
                && theirs != rows
            {
                return Err(bad!(
                    "the inputs differ in their number of rows: {other} has {theirs}, {name} {rows}"
                ));
            }
        }
        Ok(self.given.into_iter().flatten().collect())
    }
}

pub fn check_datatype(spec: &Spec, given: &str) -> Outcome<()> {
    match spec.dtype.datatype() {
        own if own == given => Ok(()),
        own => Err(bad!("{} is {given:.20}, but the model takes {own}", spec.name)),
    }
}

pub fn checked_id(id: &str) -> Outcome<String> {
    match id.len() {
        ..=LONGEST_ID => Ok(id.to_owned()),
        _ => Err(bad!("the request's id is over {LONGEST_ID} bytes")),
    }
}

pub fn push_size(shape: &mut Vec<i64>, size: i64) -> Outcome<()> {
    shape.push(size);
    if shape.len() > MOST_AXES { Err(bad!("a shape has over {MOST_AXES} axes")) } else { Ok(()) }
}

pub fn fits(shape: &[i64], wanted: &[i64]) -> bool {
    let agree = |(&size, &own): (&i64, &i64)| size >= 0 && (own < 0 || own == size);
    shape.len() == wanted.len() && shape.iter().zip(wanted).all(agree)
}

fn check_shape(spec: &Spec, tensor: &mut Tensor) -> Outcome<()> {
    // Triton has no scalars, so clients often send one as an array of one.
    if spec.shape.is_empty() && tensor.shape.iter().all(|&size| size == 1) {
        tensor.shape.clear();
    }
    let (name, shape) = (&spec.name, &tensor.shape);
    if !fits(shape, &spec.shape) {
        return Err(bad!("{name} has shape {shape:?}, but the model takes {:?}", spec.shape));
    }
    if tensor.rows() == 0 {
        return Err(bad!("{name} has no rows"));
    }
    let span = shape.iter().fold(1, |span: i64, &size| span.saturating_mul(size.max(1)));
    let count = if shape.contains(&0) { 0 } else { span as usize };
    if count == 0 && span > LARGEST_EMPTY {
        return Err(bad!("{name} has shape {shape:?}, which is too large for an empty tensor"));
    }
    let (found, whole) = match spec.dtype {
        Dtype::Str => {
            let mut rest = &tensor.data[..];
            (std::iter::from_fn(|| Dtype::Str.take(&mut rest)).count(), rest.is_empty())
        }
        dtype => {
            (tensor.data.len() / dtype.width(), tensor.data.len().is_multiple_of(dtype.width()))
        }
    };
    if !whole {
        return Err(bad!("{name} ends in the middle of a value"));
    }
    if found != count {
        return Err(bad!("{name} has {found} values, but its shape {shape:?} holds {count}"));
    }
    Ok(())
}

fn check_texts(spec: &Spec, tensor: &mut Tensor) -> Outcome<()> {
    if tensor.values().any(|text| str::from_utf8(text).is_err()) {
        return Err(bad!("{} is not UTF-8 text", spec.name));
    }
    if spec.fills_blanks && tensor.values().any(<[u8]>::is_empty) {
        let mut data = Vec::with_capacity(tensor.data.len());
        for text in tensor.values() {
            push_text(if text.is_empty() { spec.filler.as_bytes() } else { text }, &mut data);
        }
        tensor.data = data;
    }
    Ok(())
}

fn check_finite(spec: &Spec, tensor: &Tensor) -> Outcome<()> {
    let in_a_row = tensor.data.len() / spec.dtype.width() / tensor.rows() as usize;
    for (at, value) in tensor.values().enumerate() {
        if let Number::Real(real) = spec.dtype.number(value)
            && !real.is_finite()
        {
            let (row, culprit) = (at / in_a_row, if real.is_nan() { "NaN" } else { "infinity" });
            let refusal = bad!("observation {row} holds {culprit}; features must be finite");
            return Err(refusal.within(&spec.name));
        }
    }
    Ok(())
}
