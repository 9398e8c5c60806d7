//! Streams of events in each framing and dialect.

use fastrand::Rng;

use super::cases::{for_seeds, mutate, noise, split};
use super::grpc::framed;
use super::memory::measure;
use crate::body::{Body, Head};
use crate::failure::Code;
use crate::framing::Media;
use crate::packing::{Coding, gzip};
use crate::plan::{Dialect, Plan, Streaming};
use crate::session::{Inbox, Outcome};

const MAX_EVENT: usize = 500;
const TOKENS: [&str; 7] = ["a", " the", "é", "🙂", "\n", "\"}", "\\"];

/// The events that were timed, and the text with the server's count of its tokens.
type Heard = (usize, Result<(String, Option<u64>), Code>);

fn plan(dialect: Dialect, kept_reply_bytes: usize) -> Plan {
    let rules = Streaming {
        dialect,
        silence_ns: 1,
        max_event_bytes: MAX_EVENT,
        cancel_at_event: None,
        cancel_after_ns: None,
    };
    Plan { stream: Some(rules), max_reply_bytes: 1 << 30, kept_reply_bytes, ..Plan::default() }
}

fn hear(dialect: Dialect, media: Media, coding: Coding, pieces: Vec<&[u8]>) -> Heard {
    let (plan, mut inbox) = (plan(dialect, 1 << 20), Inbox::default());
    let mut body = Body::new(Head { status: 200, media, coding }, &plan);
    let outcome = match pieces.iter().try_for_each(|data| body.push(data, 0, &mut inbox, &plan)) {
        Ok(()) => body.finish(0, &mut inbox),
        Err(failure) => Outcome::Failed(failure),
    };
    let result = match outcome {
        Outcome::Reply(answer) => {
            let words: [String; 3] = serde_json::from_slice(&answer.body).unwrap_or_default();
            Ok((words.concat(), answer.told.unwrap().usage.output_tokens))
        }
        Outcome::Failed(failure) => Err(failure.code),
        _ => unreachable!(),
    };
    (inbox.events.len(), result)
}

fn hear_split(rng: &mut Rng, dialect: Dialect, media: Media, wire: &[u8]) -> Heard {
    let whole = hear(dialect, media, Coding::Plain, vec![wire]);
    for pieces in [wire.chunks(1).collect(), split(rng, wire)] {
        assert_eq!(hear(dialect, media, Coding::Plain, pieces), whole, "{}", wire.escape_ascii());
    }
    whole
}

fn tokens(rng: &mut Rng) -> Vec<&'static str> {
    (0..rng.usize(1..12)).map(|_| TOKENS[rng.usize(..TOKENS.len())]).collect()
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap()
}

/// In any of the spellings that the standard allows, among comments and pings.
fn sse(rng: &mut Rng, events: &[String]) -> Vec<u8> {
    let end = ["\n", "\r\n", "\r"][rng.usize(..3)];
    let mut wire = "\u{feff}".repeat(rng.usize(..2));
    for event in events {
        wire += ["", ": hello\n", "id: 7\n", "event: ping\ndata: {}\n\n"][rng.usize(..4)];
        let field = ["data:", "data: "][rng.usize(..2)];
        let event = if rng.bool() { event.replacen('{', "{\ndata:", 1) } else { event.clone() };
        wire += &format!("{field}{event}\n\n");
    }
    wire.replace('\n', end).into_bytes()
}

/// The events of a chat, up to its ending.
fn chat(rng: &mut Rng, tokens: &[&str]) -> Vec<String> {
    let delta = |inside: String| {
        format!(r#"{{"choices":[{{"delta":{{{inside}}},"finish_reason":null}}]}}"#)
    };
    let shape = [
        r#""content":TEXT"#,
        r#""reasoning":TEXT,"reasoning_content":TEXT,"content":null"#,
        r#""tool_calls":[{"index":0,"function":{"arguments":TEXT}}]"#,
    ][rng.usize(..3)];
    let mut events = vec![delta(r#""role":"assistant","content":"""#.into())];
    for token in tokens {
        events.extend(rng.bool().then(|| delta(r#""tool_calls":[]"#.into())));
        events.push(delta(shape.replace("TEXT", &quoted(token))));
    }
    events
}

const ENDING: [&str; 3] = [
    r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#,
    r#"{"choices":[],"usage":{"completion_tokens":40,"prompt_tokens_details":null}}"#,
    "[DONE]",
];

#[test]
fn only_text_reasoning_and_tool_calls_are_timed() {
    for_seeds(300, |rng| {
        let tokens = tokens(rng);
        let events = [chat(rng, &tokens), ENDING.map(String::from).into()].concat();
        let (wire, media) = (sse(rng, &events), [Media::Sse, Media::Other][rng.usize(..2)]);
        let right = (tokens.len(), Ok((tokens.concat(), Some(40))));
        assert_eq!(hear_split(rng, Dialect::Openai, media, &wire), right);
        assert_eq!(hear(Dialect::Openai, media, Coding::Deflated, split(rng, &gzip(&wire))), right);
        let members: Vec<u8> = wire.chunks(100).flat_map(gzip).collect();
        assert_eq!(hear(Dialect::Openai, media, Coding::Deflated, split(rng, &members)), right);
        let cut =
            hear(Dialect::Plain, media, Coding::Deflated, vec![&members[..members.len() - 4]]);
        assert_eq!(cut.1, Err(Code::Truncated));
        assert_eq!(hear_split(rng, Dialect::Plain, media, &wire).0, events.len() - 1);
    });
}

#[test]
fn a_stream_that_does_not_end_properly_fails() {
    for_seeds(300, |rng| {
        let tokens = tokens(rng);
        let begun = chat(rng, &tokens);
        let wire = sse(rng, &begun);
        let cut = &wire[..rng.usize(..=wire.len())];
        assert_eq!(hear_split(rng, Dialect::Openai, Media::Sse, cut).1, Err(Code::Truncated));
        for error in [
            "data: {\"error\":{\"message\":\"x\"}}\n\n",
            "data: {\"object\":\"error\"}\n\n",
            "event: error\ndata: x\n\n",
            "error: {\"code\":500}\n\n",
        ] {
            let broken = [&wire, error.as_bytes(), b"data: [DONE]\n\n"].concat();
            for dialect in [Dialect::Openai, Dialect::Plain] {
                assert_eq!(hear_split(rng, dialect, Media::Sse, &broken).1, Err(Code::StreamError));
            }
        }
        let empty = sse(rng, &[&begun[..1], &ENDING.map(String::from)].concat());
        assert_eq!(
            hear_split(rng, Dialect::Openai, Media::Sse, &empty),
            (0, Err(Code::StreamError))
        );
    });
}

#[test]
fn lines_of_json_are_read_with_or_without_their_type() {
    for_seeds(300, |rng| {
        let (tokens, end) = (tokens(rng), ["\n", "\r\n", "\n\n"][rng.usize(..3)]);
        let line = |token: &&str| {
            format!(r#"{{"message":{{"content":{}}},"done":false}}{end}"#, quoted(token))
        };
        let begun: String = tokens.iter().map(line).collect();
        let media = [Media::Lines, Media::Json, Media::Other, Media::Sse][rng.usize(..4)];
        for (last, result) in [
            (r#"{"response":"","done":true,"eval_count":9}"#, Ok((tokens.concat(), Some(9)))),
            (r#"{"error":"out of memory"}"#, Err(Code::StreamError)),
            (r#"{"response":"","done":tr"#, Err(Code::Truncated)),
            ("", Err(Code::Truncated)),
        ] {
            let wire = format!("{begun}{last}");
            assert_eq!(
                hear_split(rng, Dialect::Ollama, media, wire.as_bytes()),
                (tokens.len(), result)
            );
        }
    });
}

fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, content.len() as u8], content].concat()
}

fn triton(text: Option<&str>, last: bool) -> Vec<u8> {
    let flag = [field(1, b"triton_final_response"), field(2, &[8, last.into()])].concat();
    let mut response = field(4, &flag);
    if let Some(text) = text {
        response.extend(field(5, &field(2, b"BYTES")));
        response.extend(field(6, &[&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat()));
    }
    framed(&field(2, &response))
}

#[test]
fn tritons_messages_end_with_its_final_flag() {
    for_seeds(300, |rng| {
        let tokens = tokens(rng);
        let begun: Vec<u8> = tokens.iter().flat_map(|token| triton(Some(token), false)).collect();
        for (last, result) in [
            (triton(None, true), Ok((tokens.concat(), None))),
            (triton(Some(""), false), Err(Code::Truncated)),
            (framed(&field(1, b"no such model")), Err(Code::StreamError)),
        ] {
            let wire = [&begun[..], &last].concat();
            assert_eq!(
                hear_split(rng, Dialect::Triton, Media::Messages, &wire),
                (tokens.len(), result)
            );
        }
    });
}

#[test]
fn damage_and_noise_end_alike_however_they_are_split() {
    for_seeds(1000, |rng| {
        let tokens = tokens(rng);
        let events = [chat(rng, &tokens), ENDING.map(String::from).into()].concat();
        for (dialect, media, wire) in [
            (Dialect::Openai, Media::Sse, sse(rng, &events)),
            (Dialect::Plain, Media::Lines, events.join("\n").into_bytes()),
            (Dialect::Triton, Media::Messages, triton(Some("a"), true).repeat(3)),
        ] {
            for wire in [mutate(rng, wire), noise(rng, 40)] {
                let _ = hear_split(rng, dialect, media, &wire);
            }
        }
    });
}

#[test]
fn an_event_has_a_limit_and_a_stream_takes_no_room() {
    let long = "a".repeat(MAX_EVENT + 1);
    for (media, wire) in [
        (Media::Sse, format!("data: {long}").into_bytes()),
        (Media::Sse, "data: a\n".repeat(MAX_EVENT).into_bytes()),
        (Media::Lines, format!("{{\"{long}").into_bytes()),
        (Media::Messages, framed(long.as_bytes())[..5].into()),
    ] {
        let heard = hear_split(&mut Rng::with_seed(0), Dialect::Plain, media, &wire);
        assert_eq!(heard.1, Err(Code::ReplyTooLarge));
    }
    let (plan, mut inbox) = (plan(Dialect::Openai, 0), Inbox::default());
    let mut body = Body::new(Head { status: 200, media: Media::Sse, coding: Coding::Plain }, &plan);
    let ((), usage) = measure(|| {
        for _ in 0..20_000 {
            body.push(b"data: {\"choices\":[{\"text\":\"a\"}]}\n\n", 0, &mut inbox, &plan).unwrap();
            assert!(inbox.events.pop().is_some());
        }
    });
    assert!(usage.peak < 4000, "{usage:?}");
}
