//! Dynamic batching: several requests, one call to the model.

use crate::refusal::Outcome;
use crate::tensor::Tensor;

/// Takes the signature's inputs, and gives its outputs.
pub type Model<'a> = dyn FnMut(&[Tensor]) -> Outcome<Vec<Tensor>> + Send + 'a;

/// Whether two requests differ in nothing but their number of rows.
pub fn alike(one: &[Tensor], other: &[Tensor]) -> bool {
    let same = |(a, b): (&Tensor, &Tensor)| !a.shape.is_empty() && a.shape[1..] == b.shape[1..];
    one.iter().zip(other).all(same)
}

/// Each request's answer. They are all `alike`. One that the model refuses fails no other.
pub fn answer(model: &mut Model, requests: &[&[Tensor]]) -> Vec<Outcome<Vec<Tensor>>> {
    if requests.len() > 1
        && let Some(answers) = together(model, requests)
    {
        return answers.into_iter().map(Ok).collect();
    }
    requests.iter().map(|inputs| model(inputs)).collect()
}

fn together(model: &mut Model, requests: &[&[Tensor]]) -> Option<Vec<Vec<Tensor>>> {
    let total = requests.iter().map(|inputs| inputs[0].rows()).sum();
    let join = |(index, first): (usize, &Tensor)| {
        let mut data = Vec::with_capacity(first.data.len() * requests.len());
        requests.iter().for_each(|inputs| data.extend(&inputs[index].data));
        Tensor { dtype: first.dtype, shape: with_rows(&first.shape, total), data }
    };
    let outputs = model(&requests[0].iter().enumerate().map(join).collect::<Vec<_>>()).ok()?;
    let mut answers: Vec<_> = requests.iter().map(|_| Vec::with_capacity(outputs.len())).collect();
    for Tensor { dtype, shape, data } in outputs {
        if shape.first() != Some(&total) {
            return None;
        }
        let (in_a_row, mut rest) = (shape[1..].iter().product::<i64>(), &data[..]);
        for (answer, inputs) in answers.iter_mut().zip(requests) {
            let rows = inputs[0].rows();
            let data = dtype.split_off((rows * in_a_row) as usize, &mut rest)?.to_vec();
            answer.push(Tensor { dtype, shape: with_rows(&shape, rows), data });
        }
    }
    Some(answers)
}

fn with_rows(shape: &[i64], rows: i64) -> Vec<i64> {
    [&[rows], &shape[1..]].concat()
}
