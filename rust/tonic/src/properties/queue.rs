//! Batches give each request its own answer, and the queue joins only what waits already.

use std::sync::{Arc, mpsc};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::cases::{echo, for_seeds, request};
use crate::batch;
use crate::body::Budget;
use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::refusal::{Kind, Outcome, bad};
use crate::tensor::{Dtype, Tensor};

#[test]
fn each_request_of_a_batch_gets_its_own_rows() {
    for_seeds(1000, |rng| {
        let signature = echo(rng, true);
        let (free, rows) = (rng.i64(0..3), [1, rng.i64(1..4), 2, 1]);
        let requests = rows.map(|rows| request(rng, &signature, rows, free));
        let mut calls = 0;
        let mut model = |inputs: &[Tensor]| {
            calls += 1;
            Ok(inputs.to_vec())
        };
        let answers = batch::answer(&mut model, &requests.each_ref().map(|it| &it[..]));
        assert_eq!((answers, calls), (requests.map(Ok).into(), 1));
    });
}

fn row(values: &[u8]) -> Vec<Tensor> {
    vec![Tensor { dtype: Dtype::Uint8, shape: vec![1, values.len() as i64], data: values.to_vec() }]
}

#[test]
fn a_model_that_does_not_answer_by_row_gets_each_request_alone() {
    let mut total = |inputs: &[Tensor]| Ok(row(&[inputs[0].data.iter().sum()]));
    let answers = batch::answer(&mut total, &[&row(&[1, 2]), &row(&[3, 4])]);
    assert_eq!(answers, [Ok(row(&[3])), Ok(row(&[7]))]);
}

#[tokio::test]
async fn waiting_requests_are_joined_and_none_harms_another() {
    let (queue, budget) = (Queue::new(8, 3), Budget::new(100));
    let ask = |values: &[u8]| -> JoinHandle<Outcome<Vec<Tensor>>> {
        let (queue, inputs, share) = (queue.clone(), row(values), budget.reserve(1).unwrap());
        tokio::spawn(async move { queue.ask(inputs, share).await })
    };
    let sent: [&[u8]; 8] = [&[1], &[2], &[3], &[4], &[5, 5], &[13], &[66], &[6]];
    let mut asked: Vec<_> = sent.map(ask).into();
    assert_eq!(ask(&[9]).await.unwrap().unwrap_err().kind, Kind::Unavailable);
    let gone = asked.remove(1);
    gone.abort();
    assert!(gone.await.is_err());

    let ((seen, calls), own, network) = (mpsc::channel(), Arc::clone(&queue), Handle::current());
    let mut model = move |inputs: &[Tensor]| {
        seen.send(inputs[0].data.clone()).unwrap();
        assert!(!inputs[0].data.contains(&66), "a panic that the test asks for");
        if inputs[0].data.contains(&13) { Err(bad!("unlucky")) } else { Ok(inputs.to_vec()) }
    };
    let worker = std::thread::spawn(move || own.work(&mut model, &Metrics::new(), &network));
    let mut answers = Vec::new();
    for task in asked {
        answers.push(task.await.unwrap().map(|it| it[0].data[0]).map_err(|it| it.kind));
    }
    assert_eq!(
        answers,
        [Ok(1), Ok(3), Ok(4), Ok(5), Err(Kind::BadRequest), Err(Kind::Failed), Ok(6)]
    );
    // A lone request does not wait for company.
    assert_eq!(ask(&[7]).await.unwrap(), Ok(row(&[7])));
    queue.close();
    worker.join().unwrap();

    let expected: [&[u8]; 7] = [&[1, 3, 4], &[5, 5], &[13, 66, 6], &[13], &[66], &[6], &[7]];
    assert_eq!(calls.iter().collect::<Vec<_>>(), expected);
    assert_eq!(budget.used(), 0);
}
