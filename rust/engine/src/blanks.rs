//! Fills in the parts of a request that differ each time that it is sent.

use std::io::Write;
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;

use crate::plan::{Form, Operation, Piece, Plan, Source};

/// One sending of a request: all that its blanks are filled from.
#[derive(Clone, Default)]
pub struct Order {
    pub request: usize,
    /// No two calls of a run have the same.
    pub number: u64,
    pub worker: u64,
    /// Since 1970. Zero for a request without blanks.
    pub time_ns: i64,
    /// The turns of a conversation share it, so that each repeats what the earlier ones said.
    pub seed: u64,
    /// What the server answered in the earlier turns, escaped for JSON.
    pub answers: Option<Rc<Vec<Vec<u8>>>>,
}

/// SplitMix64's finaliser, since fastrand draws correlated numbers from seeds that are alike.
pub fn mix(seed: u64, key: u64) -> u64 {
    let mut x = seed.wrapping_add(key.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

pub fn unix_ns() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64
}

impl Order {
    pub fn filled(&self, pieces: &[Piece], plan: &Plan) -> Vec<u8> {
        let mut out = Vec::new();
        pieces.iter().for_each(|piece| self.fill(piece, plan, &mut out));
        out
    }

    /// The request's own headers that have blanks.
    pub fn headers<'p>(&self, plan: &'p Plan) -> impl Iterator<Item = (&'p str, Vec<u8>)> {
        let headers = plan.requests[self.request].script.iter().flat_map(|it| &it.headers);
        headers.map(move |(name, value)| (name.as_str(), self.filled(value, plan)))
    }

    fn rng(&self, key: u64) -> Rng {
        Rng::with_seed(mix(self.seed, key))
    }

    fn fill(&self, piece: &Piece, plan: &Plan, out: &mut Vec<u8>) {
        match piece {
            Piece::Bytes(bytes) => out.extend_from_slice(bytes),
            Piece::Sized(pieces) => {
                let inner = self.filled(pieces, plan);
                varint(inner.len() as u64, out);
                out.extend(inner);
            }
            Piece::Base64(pieces) => {
                out.extend(openssl::base64::encode_block(&self.filled(pieces, plan)).bytes())
            }
            Piece::Number { source, steps, form } => {
                write_number(steps.iter().fold(self.value(source), apply), *form, out)
            }
            Piece::Uuid { key } => {
                let bits = self.rng(*key).u128(..) & !(0xf << 76 | 3 << 62) | 4 << 76 | 2 << 62;
                let hex = format!("{bits:032x}");
                let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
                out.extend(groups.join("-").bytes());
            }
            Piece::Letters { key, alphabet, least, most } => {
                let (mut rng, alphabet) = (self.rng(*key), alphabet.as_bytes());
                out.extend((0..rng.usize(least..=most)).filter_map(|_| rng.choice(alphabet)));
            }
            Piece::Words { key, count, shared } => {
                let mut rng =
                    if *shared { Rng::with_seed(mix(plan.salt, *key)) } else { self.rng(*key) };
                for word in (0..*count).filter_map(|_| rng.choice(&plan.words)) {
                    out.extend_from_slice(word.as_bytes());
                }
            }
            Piece::Answer { turn } => {
                out.extend(self.answers.iter().filter_map(|all| all.get(*turn)).flatten())
            }
        }
    }

    fn value(&self, source: &Source) -> i64 {
        match *source {
            Source::Call => self.number as i64,
            Source::Worker => self.worker as i64,
            Source::Time => self.time_ns,
            Source::Random { key, low, high } => self.rng(key).i64(low..high.max(low + 1)),
        }
    }
}

/// With Go's arithmetic, which wraps and rounds towards zero.
fn apply(value: i64, &(operation, operand): &(Operation, i64)) -> i64 {
    match operation {
        Operation::Add => value.wrapping_add(operand),
        Operation::Mul => value.wrapping_mul(operand),
        Operation::Div => value.checked_div(operand).unwrap_or(0),
        Operation::Mod => value.checked_rem(operand).unwrap_or(0),
    }
}

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn write_number(value: i64, form: Form, out: &mut Vec<u8>) {
    match form {
        Form::Decimal => write!(out, "{value}").expect("a Vec takes any write"),
        Form::Varint => varint(value as u64, out),
        Form::Zigzag => varint((value << 1 ^ value >> 63) as u64, out),
        Form::Fixed32 => out.extend((value as i32).to_le_bytes()),
        Form::Fixed64 => out.extend(value.to_le_bytes()),
        Form::Float => out.extend((value as f32).to_le_bytes()),
        Form::Double => out.extend((value as f64).to_le_bytes()),
        Form::Rfc3339 => out.extend(rfc3339(value).bytes()),
    }
}

/// Counts in years that begin in March, so that a leap day is the last of its year.
fn rfc3339(seconds: i64) -> String {
    let (days, time) = (seconds.div_euclid(86_400) + 719_468, seconds.rem_euclid(86_400));
    let (era, day) = (days.div_euclid(146_097), days.rem_euclid(146_097));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    format!(
        "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}Z",
        400 * era + year + i64::from(month >= 10),
        (month + 2) % 12 + 1,
        day - (153 * month + 2) / 5 + 1,
        time / 3600,
        time / 60 % 60,
        time % 60
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_right_around_leap_days_and_centuries() {
        assert_eq!(rfc3339(0), "1970-01-01T00:00:00Z");
        assert_eq!(rfc3339(951_868_799), "2000-02-29T23:59:59Z");
        assert_eq!(rfc3339(1_798_761_599), "2026-12-31T23:59:59Z");
        assert_eq!(rfc3339(4_107_542_400), "2100-03-01T00:00:00Z");
    }
}
