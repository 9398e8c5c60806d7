//! gRPC messages and statuses, apart from the frames that carry them.

use std::sync::LazyLock;

use fastrand::Rng;

use super::cases::{body, for_seeds, mutate, noise, split};
use super::memory::measure;
use super::replay::{Ending, KEPT, MAX_REPLY, failed, plan};
use crate::download::Download;
use crate::failure::Code;
use crate::plan::{Plan, Transport};
use crate::session::Inbox;

static PLAN: LazyLock<Plan> = LazyLock::new(|| plan(Transport::Grpc));

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

/// Every split of `wire` must give what the specification says of the whole.
fn check(rng: &mut Rng, wire: &[u8]) {
    let expected = match wire.get(5..) {
        Some(message) if message.len() > MAX_REPLY => failed(Code::ReplyTooLarge),
        Some(message) if wire[0] <= 1 && framed(message)[1..] == wire[1..] => {
            Ending::Reply(message[..message.len().min(KEPT)].into())
        }
        _ => failed(Code::Protocol),
    };
    let plan = &*PLAN;
    for pieces in [vec![wire], wire.chunks(1).collect(), split(rng, wire)] {
        let (mut reply, mut inbox) = (Download::new(plan), Inbox::default());
        reply.verdict.grpc_status = Some(0);
        let (result, usage) =
            measure(|| pieces.iter().try_for_each(|data| reply.push(data, 0, &mut inbox, plan)));
        assert!(usage.peak <= 4 * KEPT as isize, "{usage:?}");
        let ending = result.map_or_else(
            |failure| failed(failure.code),
            |()| reply.finish(0, &mut inbox, plan).into(),
        );
        assert_eq!(ending, expected);
    }
}

#[test]
fn a_valid_message_is_read_however_it_is_split() {
    for_seeds(500, |rng| {
        let wire = framed(&body(rng));
        check(rng, &wire);
    });
}

#[test]
fn only_exactly_one_message_is_a_reply() {
    for_seeds(1500, |rng| {
        let one = framed(&body(rng));
        for wire in [one.repeat(2), mutate(rng, one), noise(rng, 12)] {
            check(rng, &wire);
        }
    });
}
