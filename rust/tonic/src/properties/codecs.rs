//! Every form of a request reads as its tensors, and no damage to one gets a misfit to the model.

use fastrand::Rng;
use prost::Message;

use super::cases::{echo, for_seeds, mutate, request};
use crate::checks::fits;
use crate::config::Spec;
use crate::grpc::messages::{self, Contents, ModelInferRequest, ModelInferResponse};
use crate::refusal::{Kind, Outcome};
use crate::signature::Signature;
use crate::tensor::{Dtype, Number, Tensor};
use crate::{protobuf, records, rest, values};

fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap()
}

fn nested(dtype: Dtype, shape: &[i64], data: &mut &[u8]) -> String {
    let mut out = Vec::new();
    values::write_nested(dtype, shape, data, &mut out);
    String::from_utf8(out).unwrap()
}

/// With its keys in any order, and one that nothing reads.
fn object(rng: &mut Rng, mut entries: Vec<(&str, String)>) -> String {
    entries.push(("other", r#"[{"name": [1, null]}]"#.into()));
    rng.shuffle(&mut entries);
    let entries = entries.iter().map(|(key, value)| format!("{} : {value}", quoted(key)));
    format!("{{{}}}", entries.collect::<Vec<_>>().join(",\n"))
}

fn shuffled<'a>(
    rng: &mut Rng,
    specs: &'a [Spec],
    tensors: &'a [Tensor],
) -> Vec<(&'a Spec, &'a Tensor)> {
    let mut pairs: Vec<_> = specs.iter().zip(tensors).collect();
    rng.shuffle(&mut pairs);
    pairs
}

/// The JSON part and the binary part.
fn as_rest(rng: &mut Rng, signature: &Signature, tensors: &[Tensor]) -> (Vec<u8>, Vec<u8>) {
    let (mut inputs, mut tail) = (Vec::new(), Vec::<u8>::new());
    for (spec, Tensor { dtype, shape, data }) in shuffled(rng, &signature.inputs, tensors) {
        let content = match rng.u8(..3) {
            0 => ("data", nested(*dtype, shape, &mut &data[..])),
            1 => ("data", nested(*dtype, &[shape.iter().product()], &mut &data[..])),
            _ => {
                tail.extend(data);
                ("parameters", object(rng, vec![("binary_data_size", data.len().to_string())]))
            }
        };
        let (name, datatype) = (quoted(&spec.name), quoted(dtype.datatype()));
        let entries =
            vec![("name", name), ("datatype", datatype), ("shape", format!("{shape:?}")), content];
        inputs.push(object(rng, entries));
    }
    let wishes = object(rng, vec![("binary_data_output", (!tail.is_empty()).to_string())]);
    let entries = vec![("inputs", format!("[{}]", inputs.join(","))), ("parameters", wishes)];
    (object(rng, entries).into_bytes(), tail)
}

fn contents(tensor: &Tensor) -> Contents {
    let mut all = Contents::default();
    for value in tensor.values() {
        match (tensor.dtype, tensor.dtype.number(value)) {
            (Dtype::Str, _) => all.bytes_contents.push(value.to_vec()),
            (Dtype::Float32, Number::Real(real)) => all.fp32_contents.push(real as f32),
            (_, Number::Real(real)) => all.fp64_contents.push(real),
            (Dtype::Bool, Number::Whole(whole)) => all.bool_contents.push(whole == 1),
            (Dtype::Int64, Number::Whole(whole)) => all.int64_contents.push(whole as i64),
            (Dtype::Uint64, Number::Whole(whole)) => all.uint64_contents.push(whole as u64),
            (Dtype::Int8 | Dtype::Int16 | Dtype::Int32, Number::Whole(whole)) => {
                all.int_contents.push(whole as i32);
            }
            (_, Number::Whole(whole)) => all.uint_contents.push(whole as u32),
        }
    }
    all
}

fn entry(spec: &Spec, tensor: &Tensor, contents: Option<Contents>) -> messages::Tensor {
    let (name, datatype) = (spec.name.clone(), tensor.dtype.datatype().into());
    messages::Tensor { name, datatype, shape: tensor.shape.clone(), contents }
}

fn as_protobuf(rng: &mut Rng, signature: &Signature, tensors: &[Tensor]) -> Vec<u8> {
    let raw = rng.bool() || tensors.iter().any(|tensor| tensor.dtype == Dtype::Float16);
    let mut message =
        ModelInferRequest { model_name: "m".into(), id: "7".into(), ..Default::default() };
    for (spec, tensor) in shuffled(rng, &signature.inputs, tensors) {
        message.inputs.push(entry(spec, tensor, (!raw).then(|| contents(tensor))));
        message.raw_input_contents.extend(raw.then(|| tensor.data.clone()));
    }
    message.encode_to_vec()
}

fn as_records(rng: &mut Rng, signature: &Signature, tensors: &[Tensor], rows: i64) -> Vec<u8> {
    let mut rests: Vec<_> = tensors.iter().map(|tensor| &tensor.data[..]).collect();
    let mut record = |_| {
        let mut entries = Vec::new();
        for ((spec, tensor), rest) in signature.inputs.iter().zip(tensors).zip(&mut rests) {
            if spec.columns.is_empty() || rng.u8(..4) == 0 {
                let shape = &tensor.shape[usize::from(spec.per_row)..];
                entries.push((&*spec.name, nested(spec.dtype, shape, rest)));
            } else {
                entries
                    .extend(spec.columns.iter().map(|key| (&**key, nested(spec.dtype, &[], rest))));
            }
        }
        object(rng, entries)
    };
    format!("[{}]", (0..rows).map(&mut record).collect::<Vec<_>>().join(",")).into_bytes()
}

fn case(rng: &mut Rng) -> (Signature, Vec<Tensor>, i64) {
    let signature = echo(rng, false);
    let rows = if signature.inputs.iter().all(|it| it.per_row) { rng.i64(1..4) } else { 1 };
    let free = rng.i64(1..3);
    let tensors = request(rng, &signature, rows, free);
    (signature, tensors, rows)
}

#[test]
fn rest_carries_any_tensors_there_and_back() {
    for_seeds(1500, |rng| {
        let (signature, tensors, _) = case(rng);
        let (head, tail) = as_rest(rng, &signature, &tensors);
        let body = [&head[..], &tail].concat();
        let (read, wishes) = rest::read(&signature, &body, Some(head.len())).unwrap();
        assert_eq!(read, tensors);
        // A reply is a request but for one key.
        let (mut reply, length) = rest::write(&signature, wishes, &tensors);
        assert_eq!(length.is_some(), !tail.is_empty());
        let at = br#"{"model_name":"m","#.len();
        reply[at..at + 9].copy_from_slice(br#" "inputs""#);
        assert_eq!(rest::read(&signature, &reply, length).unwrap().0, tensors);
    });
}

#[test]
fn protobuf_agrees_with_the_generated_code() {
    for_seeds(1500, |rng| {
        let (signature, tensors, _) = case(rng);
        let (read, wishes) =
            protobuf::read(&signature, &as_protobuf(rng, &signature, &tensors)).unwrap();
        assert_eq!(read, tensors);
        let mut reply = Vec::new();
        protobuf::write(&signature, wishes, &tensors, &mut reply);
        let expected = ModelInferResponse {
            model_name: "m".into(),
            id: "7".into(),
            outputs: signature
                .outputs
                .iter()
                .zip(&tensors)
                .map(|(s, t)| entry(s, t, None))
                .collect(),
            raw_output_contents: tensors.into_iter().map(|tensor| tensor.data).collect(),
            ..Default::default()
        };
        assert_eq!(ModelInferResponse::decode(&reply[..]).unwrap(), expected);
    });
}

#[test]
fn records_become_the_tensors_that_they_were_made_from() {
    for_seeds(1500, |rng| {
        let (signature, tensors, rows) = case(rng);
        let body = as_records(rng, &signature, &tensors, rows);
        assert_eq!(records::read(&signature, &body).unwrap(), (vec![tensors], rows));
    });
}

/// What `onnx` relies on.
fn assert_fit(signature: &Signature, outcome: Outcome<Vec<Tensor>>) {
    let tensors = match outcome {
        Ok(tensors) => tensors,
        Err(refusal) => return assert!(matches!(refusal.kind, Kind::BadRequest | Kind::NotFound)),
    };
    assert_eq!(tensors.len(), signature.inputs.len());
    for (spec, tensor) in signature.inputs.iter().zip(&tensors) {
        assert!(tensor.dtype == spec.dtype && fits(&tensor.shape, &spec.shape));
        let (count, mut rest) = (tensor.shape.iter().product::<i64>(), &tensor.data[..]);
        assert!(spec.dtype.split_off(count as usize, &mut rest).is_some() && rest.is_empty());
        assert!(spec.dtype != Dtype::Str || tensor.values().all(|it| str::from_utf8(it).is_ok()));
    }
}

#[test]
fn a_damaged_request_is_refused_or_fits() {
    for_seeds(1000, |rng| {
        let (mut signature, tensors, rows) = case(rng);
        signature.finite_only = rng.bool();
        let (head, tail) = as_rest(rng, &signature, &tensors);
        let message = as_protobuf(rng, &signature, &tensors);
        let plain = as_records(rng, &signature, &tensors, rows);
        for _ in 0..20 {
            let (head, tail) = match rng.bool() {
                true => (mutate(rng, head.clone()), tail.clone()),
                false => (head.clone(), mutate(rng, tail.clone())),
            };
            let read = rest::read(&signature, &[&head[..], &tail].concat(), Some(head.len()));
            assert_fit(&signature, read.map(|it| it.0));
            let read = protobuf::read(&signature, &mutate(rng, message.clone()));
            assert_fit(&signature, read.map(|it| it.0));
            let read = records::read(&signature, &mutate(rng, plain.clone()));
            assert_fit(&signature, read.map(|mut it| it.0.remove(0)));
        }
    });
}
