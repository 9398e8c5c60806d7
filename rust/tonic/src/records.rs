//! The bodies of `POST /predict`: plain records. `guest/records.py` is the same for FastAPI.

use crate::checks::{Inputs, fits};
use crate::config::Spec;
use crate::json::{self, Reader};
use crate::refusal::{Outcome, bad};
use crate::signature::Signature;
use crate::tensor::{Dtype, Tensor};
use crate::values;

const MOST_RECORDS: i64 = 100_000;

/// The values of one key, record after record.
#[derive(Default)]
struct Column {
    data: Vec<u8>,
    /// Of one record's value.
    shape: Vec<i64>,
    rows: i64,
}

struct Table<'a> {
    signature: &'a Signature,
    /// With the input that each belongs to.
    columns: Vec<(&'a Spec, Column)>,
    rows: i64,
    nesting: Vec<i64>,
}

/// The inputs of each call to the model, and how many records a call holds. That is all of them,
/// unless the model takes one at a time.
pub fn read(signature: &Signature, body: &[u8]) -> Outcome<(Vec<Vec<Tensor>>, i64)> {
    let singly = signature.inputs.iter().any(|it| !it.per_row || it.shape.first() == Some(&1));
    let specs =
        signature.inputs.iter().flat_map(|it| (0..it.columns.len().max(1)).map(move |_| it));
    let columns = specs.map(|spec| (spec, Column::default())).collect();
    let mut table = Table { signature, columns, rows: 0, nesting: Vec::new() };
    let (mut calls, mut count) = (Vec::new(), 0);
    let mut record = |json: &mut Reader| {
        if count == MOST_RECORDS {
            return Err(bad!("the request has over {MOST_RECORDS} records; send fewer"));
        }
        table.add(json).map_err(|it| it.within(format_args!("record {count}")))?;
        count += 1;
        if singly {
            calls.push(table.take()?);
        }
        Ok(())
    };
    let mut json = Reader::new(body)?;
    if json.peek() == b'[' { json.array(&mut record) } else { record(&mut json) }?;
    json.end()?;
    match count {
        0 => Err(bad!("the request has no records")),
        _ if singly => Ok((calls, 1)),
        _ => Ok((vec![table.take()?], count)),
    }
}

impl Table<'_> {
    fn add(&mut self, json: &mut Reader) -> Outcome<()> {
        let (signature, mut likely) = (self.signature, 0);
        json.object(|json, key| match signature.keys.find(key, likely) {
            Some(index) => {
                likely = index + 1;
                self.claim(index)?;
                let (spec, column) = &mut self.columns[index];
                let added = match spec.columns.is_empty() {
                    true => column.add(json, spec, &mut self.nesting),
                    false => values::read_one(json, spec, &mut column.data),
                };
                added.map_err(|it| it.within(key))
            }
            None => match signature.input_names.find(key, 0) {
                Some(input) => self.add_whole(json, input),
                None => json.skip(),
            },
        })?;
        self.rows += 1;
        match self.columns.iter().position(|(_, column)| column.rows < self.rows) {
            Some(at) => {
                Err(bad!("{} is absent; give null if it is missing", signature.keys.all[at]))
            }
            None => Ok(()),
        }
    }

    /// Counts this record's value for a key.
    fn claim(&mut self, index: usize) -> Outcome<()> {
        let column = &mut self.columns[index].1;
        column.rows += 1;
        match column.rows > self.rows + 1 {
            true => Err(bad!("{} is given twice", self.signature.keys.all[index])),
            false => Ok(()),
        }
    }

    /// An input whose columns have names may still come under its own.
    fn add_whole(&mut self, json: &mut Reader, input: usize) -> Outcome<()> {
        let specs = &self.signature.inputs;
        let (spec, mut whole) = (&specs[input], Column { rows: 1, ..Column::default() });
        whole.add(json, spec, &mut self.nesting).map_err(|it| it.within(&spec.name))?;
        let first: usize = specs[..input].iter().map(|it| it.columns.len().max(1)).sum();
        let mut rest = &whole.data[..];
        for index in first..first + spec.columns.len() {
            self.claim(index)?;
            self.columns[index]
                .1
                .data
                .extend(spec.dtype.split_off(1, &mut rest).unwrap_or_default());
        }
        Ok(())
    }

    /// Empties the table into the model's inputs.
    fn take(&mut self) -> Outcome<Vec<Tensor>> {
        let (rows, mut inputs) = (std::mem::take(&mut self.rows), Inputs::new(self.signature));
        let mut columns = self.columns.iter_mut().map(|(_, column)| std::mem::take(column));
        for (index, spec) in self.signature.inputs.iter().enumerate() {
            let (mut shape, data) = match spec.columns.len() {
                0 => columns.next().map(|it| (it.shape, it.data)).unwrap_or_default(),
                width => {
                    let own: Vec<_> = columns.by_ref().take(width).collect();
                    (record_shape(spec).to_vec(), row_by_row(spec.dtype, &own, rows))
                }
            };
            if spec.per_row {
                shape.insert(0, rows);
            }
            inputs.add(index, shape, data)?;
        }
        inputs.finish()
    }
}

fn record_shape(spec: &Spec) -> &[i64] {
    spec.shape.get(usize::from(spec.per_row)..).unwrap_or_default()
}

impl Column {
    fn add(&mut self, json: &mut Reader, spec: &Spec, nesting: &mut Vec<i64>) -> Outcome<()> {
        let wanted = record_shape(spec);
        values::read(json, spec, &mut self.data, nesting)?;
        // A single value needs no brackets.
        if nesting.is_empty() && wanted.iter().all(|size| size.abs() == 1) {
            nesting.resize(wanted.len(), 1);
        }
        if !fits(nesting, wanted) {
            return Err(bad!("it has shape {nesting:?}, but the model takes {wanted:?}"));
        }
        if self.rows == 1 {
            self.shape.clone_from(nesting);
        } else if self.shape != *nesting {
            let first = &self.shape;
            return Err(bad!("it has shape {nesting:?}, but the first record's has {first:?}"));
        }
        Ok(())
    }
}

fn row_by_row(dtype: Dtype, columns: &[Column], rows: i64) -> Vec<u8> {
    let mut rests: Vec<&[u8]> = columns.iter().map(|column| &column.data[..]).collect();
    let mut data = Vec::with_capacity(rests.iter().map(|rest| rest.len()).sum());
    for _ in 0..rows {
        for rest in &mut rests {
            data.extend(dtype.split_off(1, rest).unwrap_or_default());
        }
    }
    data
}

/// `answers` has the outputs of each call, and each call held so many `records`.
pub fn write(signature: &Signature, answers: &[Vec<Tensor>], records: i64) -> Outcome<Vec<u8>> {
    let mut out = Vec::with_capacity(256);
    for (index, spec) in signature.outputs.iter().enumerate() {
        out.push(if index == 0 { b'{' } else { b',' });
        json::write_string(&spec.name, &mut out);
        out.push(b':');
        let mut separator = b'[';
        for tensor in answers.iter().map(|outputs| &outputs[index]) {
            let each = match tensor.shape.split_first() {
                Some((&rows, inner)) if rows == records => inner,
                _ if records == 1 => &tensor.shape,
                _ => {
                    return Err(bad!(
                        "{} has no row for each record; send one at a time",
                        spec.name
                    ));
                }
            };
            let mut data = &tensor.data[..];
            for _ in 0..records {
                out.push(std::mem::replace(&mut separator, b','));
                values::write_nested(tensor.dtype, each, &mut data, &mut out);
            }
        }
        out.push(b']');
    }
    out.push(b'}');
    Ok(out)
}
