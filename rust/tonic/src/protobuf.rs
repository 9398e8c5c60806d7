//! The messages of `ModelInfer`, read and written in place. Field numbers are `inference.proto`'s.
//!
//! A generated decoder allocates for each name and shape, and would turn two bytes of an empty
//! input into hundreds, so that one message within the size limit could exhaust memory.

use prost::encoding::{decode_varint, encode_varint};

use crate::checks::{Inputs, check_datatype, checked_id, push_size};
use crate::config::Spec;
use crate::refusal::{Outcome, Refusal, bad};
use crate::signature::Signature;
use crate::tensor::{self, Dtype, Number, Tensor, push_text};

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED32: u64 = 5;

/// How a request wants to be answered.
#[derive(Debug, Default)]
pub struct Wishes {
    id: String,
    /// With none, all are wanted.
    outputs: Vec<usize>,
}

#[cold]
fn malformed() -> Refusal {
    bad!("the request is malformed: it is no ModelInferRequest")
}

#[inline]
fn varint(rest: &mut &[u8]) -> Outcome<u64> {
    match **rest {
        // Nearly every key and length.
        [byte @ ..0x80, ref after @ ..] => {
            *rest = after;
            Ok(byte.into())
        }
        _ => decode_varint(rest).map_err(|_| malformed()),
    }
}

fn text(bytes: &[u8]) -> Outcome<&str> {
    str::from_utf8(bytes).map_err(|_| malformed())
}

/// Gives each field's number, wire type and bytes. One number's bytes are a packed list of one.
fn fields<'a>(
    mut rest: &'a [u8],
    mut each: impl FnMut(u64, u64, &'a [u8]) -> Outcome<()>,
) -> Outcome<()> {
    while !rest.is_empty() {
        let key = varint(&mut rest)?;
        let length = match key & 7 {
            VARINT => rest.iter().take_while(|&&byte| byte >= 0x80).count() + 1,
            FIXED64 => 8,
            DELIMITED => varint(&mut rest)? as usize,
            FIXED32 => 4,
            _ => return Err(malformed()),
        };
        each(key >> 3, key & 7, rest.split_off(..length).ok_or_else(malformed)?)?;
    }
    Ok(())
}

fn varints(mut packed: &[u8], mut each: impl FnMut(u64) -> Outcome<()>) -> Outcome<()> {
    while !packed.is_empty() {
        each(varint(&mut packed)?)?;
    }
    Ok(())
}

pub fn read(signature: &Signature, message: &[u8]) -> Outcome<(Vec<Tensor>, Wishes)> {
    let (mut name, mut version, mut wishes) = (&b""[..], &b""[..], Wishes::default());
    let (mut entries, mut raws) = (0, Vec::with_capacity(signature.inputs.len()));
    let mut raw_count = 0;
    fields(message, |number, wire, bytes| {
        match (number, wire) {
            (1, DELIMITED) => name = bytes,
            (2, DELIMITED) => version = bytes,
            (3, DELIMITED) => wishes.id = checked_id(text(bytes)?)?,
            (5, DELIMITED) => entries += 1,
            (7, DELIMITED) => {
                raw_count += 1;
                // Any further input is unknown or given twice.
                if raws.len() <= signature.inputs.len() {
                    raws.push(bytes);
                }
            }
            _ => {}
        }
        Ok(())
    })?;
    signature.require(name, version)?;
    if raw_count != 0 && raw_count != entries {
        return Err(bad!("{entries} tensors came with {raw_count} raw contents"));
    }
    let (mut inputs, mut position) = (Inputs::new(signature), 0);
    fields(message, |number, wire, bytes| match (number, wire) {
        (5, DELIMITED) => {
            position += 1;
            read_input(signature, bytes, position - 1, raws.get(position - 1).copied(), &mut inputs)
        }
        (6, DELIMITED) => read_wanted(signature, bytes, &mut wishes.outputs),
        _ => Ok(()),
    })?;
    Ok((inputs.finish()?, wishes))
}

fn read_wanted(signature: &Signature, entry: &[u8], wanted: &mut Vec<usize>) -> Outcome<()> {
    let mut name = "";
    fields(entry, |number, wire, bytes| match (number, wire) {
        (1, DELIMITED) => text(bytes).map(|text| name = text),
        _ => Ok(()),
    })?;
    let index = signature.output(name)?;
    if !wanted.contains(&index) {
        wanted.push(index);
    }
    Ok(())
}

fn read_input(
    signature: &Signature,
    entry: &[u8],
    position: usize,
    raw: Option<&[u8]>,
    inputs: &mut Inputs,
) -> Outcome<()> {
    let (mut name, mut datatype, mut shape) = ("", "", Vec::new());
    fields(entry, |number, wire, bytes| match (number, wire) {
        (1, DELIMITED) => text(bytes).map(|text| name = text),
        (2, DELIMITED) => text(bytes).map(|text| datatype = text),
        (3, VARINT | DELIMITED) => varints(bytes, |size| push_size(&mut shape, size as i64)),
        _ => Ok(()),
    })?;
    let index = signature.input(name, position)?;
    let spec = &signature.inputs[index];
    check_datatype(spec, datatype)?;
    let mut data = raw.unwrap_or_default().to_vec();
    if raw.is_none() {
        fields(entry, |number, wire, contents| match (number, wire) {
            (5, DELIMITED) => read_contents(spec, contents, &mut data),
            _ => Ok(()),
        })?;
    }
    inputs.add(index, shape, data)
}

fn read_contents(spec: &Spec, contents: &[u8], data: &mut Vec<u8>) -> Outcome<()> {
    let (name, dtype) = (&spec.name, spec.dtype);
    let (own, unpacked) = match dtype {
        Dtype::Bool => (1, VARINT),
        Dtype::Int8 | Dtype::Int16 | Dtype::Int32 => (2, VARINT),
        Dtype::Int64 => (3, VARINT),
        Dtype::Uint8 | Dtype::Uint16 | Dtype::Uint32 => (4, VARINT),
        Dtype::Uint64 => (5, VARINT),
        Dtype::Float32 => (6, FIXED32),
        Dtype::Float64 => (7, FIXED64),
        Dtype::Str => (8, DELIMITED),
        Dtype::Float16 => return Err(bad!("{name} is FP16, which travels only as raw contents")),
    };
    fields(contents, |number, wire, bytes| {
        match unpacked {
            _ if number != own || (wire != unpacked && wire != DELIMITED) => {}
            DELIMITED => push_text(bytes, data),
            VARINT => varints(bytes, |bits| {
                let whole = match dtype {
                    Dtype::Bool => (bits != 0).into(),
                    Dtype::Int8 | Dtype::Int16 | Dtype::Int32 => (bits as i32).into(),
                    Dtype::Int64 => (bits as i64).into(),
                    _ => bits.into(),
                };
                let misfit = || bad!("{name} holds {whole}, which is no {}", dtype.datatype());
                dtype.push(Number::Whole(whole), data).ok_or_else(misfit)
            })?,
            _ => data.extend(bytes),
        }
        Ok(())
    })
}

fn put(number: u64, bytes: &[u8], out: &mut Vec<u8>) {
    encode_varint(number << 3 | DELIMITED, out);
    encode_varint(bytes.len() as u64, out);
    out.extend(bytes);
}

/// Appends the reply. Its tensors are always raw, as Triton's are.
pub fn write(signature: &Signature, wishes: Wishes, outputs: &[Tensor], out: &mut Vec<u8>) {
    out.reserve(64 * (1 + outputs.len()) + tensor::size(outputs));
    put(1, signature.name.as_bytes(), out);
    if !wishes.id.is_empty() {
        put(3, wishes.id.as_bytes(), out);
    }
    let all = 0..if wishes.outputs.is_empty() { outputs.len() } else { 0 };
    let wanted = wishes.outputs.iter().copied().chain(all);
    let (mut entry, mut sizes) = (Vec::with_capacity(64), Vec::with_capacity(16));
    for index in wanted.clone() {
        put(1, signature.outputs[index].name.as_bytes(), &mut entry);
        put(2, outputs[index].dtype.datatype().as_bytes(), &mut entry);
        outputs[index].shape.iter().for_each(|&size| encode_varint(size as u64, &mut sizes));
        put(3, &sizes, &mut entry);
        put(5, &entry, out);
        entry.clear();
        sizes.clear();
    }
    wanted.for_each(|index| put(6, &outputs[index].data, out));
}
