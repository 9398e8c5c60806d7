//! The Open Inference Protocol's bodies over REST: JSON, and the binary tensor extension.

use crate::checks::{Inputs, check_datatype, checked_id, push_size};
use crate::config::Spec;
use crate::json::{self, Reader, Scalar};
use crate::refusal::{Outcome, bad};
use crate::signature::Signature;
use crate::tensor::{self, Tensor};
use crate::values;

/// How a request wants to be answered.
#[derive(Debug, Default)]
pub struct Wishes {
    id: Option<String>,
    binary: bool,
    /// Each with its own word on being binary. With none, all are wanted.
    outputs: Vec<(usize, Option<bool>)>,
}

pub fn read(
    signature: &Signature,
    body: &[u8],
    json_length: Option<usize>,
) -> Outcome<(Vec<Tensor>, Wishes)> {
    let (head, mut tail) = body
        .split_at_checked(json_length.unwrap_or(body.len()))
        .ok_or_else(|| bad!("Inference-Header-Content-Length is longer than the body"))?;
    let (mut inputs, mut wishes, mut count) = (Inputs::new(signature), Wishes::default(), 0);
    let mut json = Reader::new(head)?;
    json.object(|json, key| match key {
        _ if json.null() => Ok(()),
        "inputs" => json.array(|json| {
            count += 1;
            read_input(json, signature, count - 1, &mut tail, &mut inputs)
        }),
        "outputs" => json.array(|json| read_wanted(json, signature, &mut wishes.outputs)),
        "parameters" => {
            wishes.binary = parameter(json, "binary_data_output", flag)?.unwrap_or(false);
            Ok(())
        }
        "id" => {
            wishes.id = Some(match json.scalar()? {
                Scalar::Text(id) => checked_id(&id)?,
                Scalar::Number(id) => checked_id(id)?,
                _ => return Err(bad!("the request's id must be a string")),
            });
            Ok(())
        }
        _ => json.skip(),
    })?;
    json.end()?;
    let inputs = inputs.finish()?;
    if !tail.is_empty() {
        return Err(bad!("{} bytes belong to no tensor", tail.len()));
    }
    Ok((inputs, wishes))
}

fn read_input(
    json: &mut Reader,
    signature: &Signature,
    position: usize,
    tail: &mut &[u8],
    inputs: &mut Inputs,
) -> Outcome<()> {
    let (mut index, mut datatype, mut shape, mut size) = (None, None, None, None);
    let (mut data_at, mut data) = (None, None);
    let read_data = |json: &mut Reader, spec: &Spec| {
        let mut data = Vec::new();
        values::read(json, spec, &mut data, &mut Vec::new()).map(|()| data)
    };
    let entry = json.object(|json, key| {
        match key {
            "name" => (index, data) = (Some(signature.input(&json.string()?, position)?), None),
            "datatype" => datatype = Some(json.string()?),
            "shape" => {
                let sizes = shape.insert(Vec::new());
                json.array(|json| push_size(sizes, json.integer()?))?;
            }
            "parameters" => size = parameter(json, "binary_data_size", Reader::integer)?,
            // Keys may come in any order. In the usual one, the values need only one pass.
            "data" => {
                (data_at, data) = (Some(json.clone()), None);
                match index.map(|index| &signature.inputs[index]) {
                    Some(spec) if datatype.as_deref() == Some(spec.dtype.datatype()) => {
                        data = Some(read_data(json, spec)?);
                    }
                    _ => json.skip()?,
                }
            }
            _ => json.skip()?,
        }
        Ok(())
    });
    let Some(index) = index else {
        return entry.and_then(|()| Err(bad!("input {position} has no name")));
    };
    let spec = &signature.inputs[index];
    let name = &spec.name;
    entry.map_err(|refusal| refusal.within(name))?;
    check_datatype(spec, &datatype.ok_or_else(|| bad!("{name} has no datatype"))?)?;
    let shape = shape.ok_or_else(|| bad!("{name} has no shape"))?;
    let data = match (size, data, data_at) {
        (Some(size), ..) => {
            let left = tail.len();
            let raw = usize::try_from(size).ok().and_then(|size| tail.split_off(..size));
            raw.ok_or_else(|| bad!("{name} claims {size} bytes, but {left} are left"))?.to_vec()
        }
        (None, Some(data), _) => data,
        (None, None, Some(mut json)) => read_data(&mut json, spec).map_err(|it| it.within(name))?,
        (None, None, None) => return Err(bad!("{name} has no data")),
    };
    inputs.add(index, shape, data)
}

fn read_wanted(
    json: &mut Reader,
    signature: &Signature,
    wanted: &mut Vec<(usize, Option<bool>)>,
) -> Outcome<()> {
    let (mut index, mut binary) = (None, None);
    json.object(|json, key| {
        match key {
            "name" => index = Some(signature.output(&json.string()?)?),
            "parameters" => binary = parameter(json, "binary_data", flag)?,
            _ => json.skip()?,
        }
        Ok(())
    })?;
    let index = index.ok_or_else(|| bad!("a requested output has no name"))?;
    match wanted.iter_mut().find(|(other, _)| *other == index) {
        Some(earlier) => earlier.1 = binary,
        None => wanted.push((index, binary)),
    }
    Ok(())
}

/// One entry of a `parameters` object.
fn parameter<'a, T>(
    json: &mut Reader<'a>,
    name: &str,
    read: impl Fn(&mut Reader<'a>) -> Outcome<T>,
) -> Outcome<Option<T>> {
    let mut found = None;
    if !json.null() {
        json.object(|json, key| match key == name && json.peek() != b'n' {
            true => read(json).map(|value| found = Some(value)).map_err(|it| it.within(name)),
            false => json.skip(),
        })?;
    }
    Ok(found)
}

fn flag(json: &mut Reader) -> Outcome<bool> {
    match json.scalar()? {
        Scalar::Bool(value) => Ok(value),
        Scalar::Number(number) => Ok(number != "0"),
        _ => Err(bad!("it must be true or false")),
    }
}

/// The body, and the length of its JSON part if any tensor is binary.
pub fn write(
    signature: &Signature,
    wishes: Wishes,
    outputs: &[Tensor],
) -> (Vec<u8>, Option<usize>) {
    let mut out = Vec::with_capacity(128 * (1 + outputs.len()) + tensor::size(outputs));
    out.extend(b"{\"model_name\":");
    json::write_string(&signature.name, &mut out);
    if let Some(id) = &wishes.id {
        out.extend(b",\"id\":");
        json::write_string(id, &mut out);
    }
    let all = 0..if wishes.outputs.is_empty() { outputs.len() } else { 0 };
    let wanted = wishes.outputs.iter().copied().chain(all.map(|index| (index, None)));
    let wanted = wanted.map(|(index, binary)| (index, binary.unwrap_or(wishes.binary)));
    out.extend(b",\"outputs\":");
    json::write_list(wanted.clone(), &mut out, |(index, binary), out| {
        let tensor = &outputs[index];
        describe(&signature.outputs[index], &tensor.shape, out);
        if binary {
            out.extend(b",\"parameters\":{\"binary_data_size\":");
            json::write_integer(tensor.data.len(), out);
            out.push(b'}');
        } else {
            out.extend(b",\"data\":");
            json::write_list(tensor.values(), out, |it, out| {
                values::write_one(tensor.dtype, it, out)
            });
        }
        out.push(b'}');
    });
    out.push(b'}');
    let mut json_length = None;
    for (index, _) in wanted.filter(|&(_, binary)| binary) {
        json_length.get_or_insert(out.len());
        out.extend(&outputs[index].data);
    }
    (out, json_length)
}

/// Leaves the object open.
fn describe(spec: &Spec, shape: &[i64], out: &mut Vec<u8>) {
    out.extend(b"{\"name\":");
    json::write_string(&spec.name, out);
    out.extend(b",\"datatype\":");
    json::write_string(spec.dtype.datatype(), out);
    out.extend(b",\"shape\":");
    json::write_list(shape.iter().copied(), out, json::write_integer);
}

pub fn metadata(signature: &Signature) -> Vec<u8> {
    let mut out = b"{\"name\":".to_vec();
    json::write_string(&signature.name, &mut out);
    out.extend(br#","versions":["1"],"platform":"onnxruntime""#);
    for (key, specs) in [("inputs", &signature.inputs), ("outputs", &signature.outputs)] {
        out.extend(format!(",\"{key}\":").bytes());
        json::write_list(specs, &mut out, |spec, out| {
            describe(spec, &spec.shape, out);
            out.push(b'}');
        });
    }
    out.push(b'}');
    out
}
