//! What each event of a stream means: part of the answer, a count, an error, the end, or nothing.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::failure::MESSAGE_BYTES;
use crate::plan::Dialect;

/// What a stream has said so far. Its words are kept escaped, as they stand inside a JSON string.
#[derive(Debug, Default, PartialEq)]
pub struct Told {
    pub text: Vec<u8>,
    pub reasoning: Vec<u8>,
    pub calls: Vec<u8>,
    pub usage: Usage,
    pub ended: bool,
    reasoned: bool,
    pub error: Option<String>,
}

/// The server's own account.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub output_tokens: Option<u64>,
    pub prompt_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub prefill_ns: Option<u64>,
    pub decode_ns: Option<u64>,
    /// Of the output tokens, reasoning that was never sent, and so came before the first event.
    pub hidden_tokens: u64,
    /// Chunks that had a place for text and none in it, and when the last was read.
    pub blanks: u64,
    pub last_blank: u64,
    /// When the server said that the answer was finished.
    pub ended_at: u64,
}

/// Finish reasons with which a server gives an answer up.
const CUT_SHORT: [&str; 6] =
    ["error", "abort", "aborted", "cancelled", "timeout", "insufficient_system_resource"];

/// A raw value costs no copy, and takes a lone surrogate, which half of an emoji can be.
type Raw<'a> = Option<&'a RawValue>;

#[derive(Deserialize)]
struct Any<'a> {
    #[serde(borrow)]
    error: Raw<'a>,
    #[serde(rename = "type")]
    kind: Raw<'a>,
    object: Raw<'a>,
}

#[derive(Deserialize)]
struct OpenAi<'a> {
    #[serde(borrow)]
    error: Raw<'a>,
    object: Raw<'a>,
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Counted>,
    timings: Option<Timings>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    text: Raw<'a>,
    delta: Option<Message<'a>>,
    message: Option<Message<'a>>,
    finish_reason: Raw<'a>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: Raw<'a>,
    refusal: Raw<'a>,
    reasoning: Raw<'a>,
    reasoning_content: Raw<'a>,
    thinking: Raw<'a>,
    tool_calls: Option<Vec<ToolCall<'a>>>,
    function_call: Option<Function<'a>>,
}

#[derive(Deserialize)]
struct ToolCall<'a> {
    #[serde(borrow)]
    function: Option<Function<'a>>,
}

#[derive(Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Raw<'a>,
    arguments: Raw<'a>,
}

#[derive(Deserialize)]
struct Counted {
    completion_tokens: Option<u64>,
    prompt_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    reasoning_tokens: Option<u64>,
    cached_tokens: Option<u64>,
}

/// llama.cpp's addition.
#[derive(Deserialize)]
struct Timings {
    prompt_ms: Option<f64>,
    predicted_ms: Option<f64>,
}

#[derive(Deserialize)]
struct Ollama<'a> {
    #[serde(borrow)]
    error: Raw<'a>,
    response: Raw<'a>,
    thinking: Raw<'a>,
    message: Option<Message<'a>>,
    done: Option<bool>,
    eval_count: Option<u64>,
    prompt_eval_count: Option<u64>,
    prompt_eval_duration: Option<u64>,
    eval_duration: Option<u64>,
}

fn present(raw: Raw<'_>) -> Option<&str> {
    raw.map(RawValue::get).filter(|text| !matches!(*text, "\"\"" | "[]" | "{}" | "false" | "0"))
}

fn is(raw: Raw, quoted: &str) -> bool {
    present(raw) == Some(quoted)
}

/// Appends text to be kept as part of a JSON string.
fn escape(text: &str, kept: &mut Vec<u8>) {
    let quoted = serde_json::to_vec(text).expect("any text is JSON");
    kept.extend_from_slice(&quoted[1..quoted.len() - 1]);
}

/// Says whether there was anything. `room` bounds what is kept.
fn keep(raw: Raw, kept: &mut Vec<u8>, room: usize) -> bool {
    let Some(text) = present(raw) else { return false };
    match text.strip_prefix('"') {
        _ if kept.len() >= room => {}
        Some(inner) => kept.extend_from_slice(&inner.as_bytes()[..inner.len() - 1]),
        None => escape(text, kept),
    }
    true
}

impl Told {
    /// Says whether the event is part of the answer, and so is timed.
    pub fn hear(&mut self, dialect: Dialect, json: bool, event: &[u8], room: usize) -> bool {
        let text = || String::from_utf8_lossy(event);
        match dialect {
            Dialect::Triton => self.triton(event, room),
            Dialect::Bare => true,
            Dialect::Plain if !json => true,
            _ if event.trim_ascii() == b"[DONE]" => {
                self.ended = true;
                false
            }
            Dialect::Plain => !event.is_empty() && self.plain(&text()),
            _ if event.trim_ascii().is_empty() => false,
            Dialect::Openai => self.openai(&text(), room),
            Dialect::Ollama => self.ollama(&text(), room),
        }
    }

    pub fn fail(&mut self, words: &[u8]) -> bool {
        let words = String::from_utf8_lossy(&words[..words.len().min(MESSAGE_BYTES)]);
        self.error.get_or_insert_with(|| words.into());
        false
    }

    /// `["text", "reasoning", "tool calls"]`, for a judge.
    pub fn as_json(&self) -> Vec<u8> {
        [&b"[\""[..], &self.text, b"\",\"", &self.reasoning, b"\",\"", &self.calls, b"\"]"].concat()
    }

    fn parse<'a, T: Deserialize<'a>>(&mut self, event: &'a str, expected: &str) -> Option<T> {
        let parsed = event.trim_start().starts_with('{').then(|| serde_json::from_str(event).ok());
        parsed.flatten().or_else(|| {
            self.fail(format!("an event is not one of {expected}'s: {event}").as_bytes());
            None
        })
    }

    fn plain(&mut self, event: &str) -> bool {
        let object = event.trim_start().starts_with('{');
        match object.then(|| serde_json::from_str::<Any>(event)) {
            Some(Ok(Any { error, kind, object }))
                if present(error).is_some() || is(kind, "\"error\"") || is(object, "\"error\"") =>
            {
                self.fail(event.as_bytes())
            }
            _ => true,
        }
    }

    fn openai(&mut self, event: &str, room: usize) -> bool {
        let Some(chunk) = self.parse::<OpenAi>(event, "OpenAI") else { return false };
        if present(chunk.error).is_some() || is(chunk.object, "\"error\"") {
            return self.fail(event.as_bytes());
        }
        if let Some(counted) = chunk.usage {
            let usage = &mut self.usage;
            let cached = counted.prompt_tokens_details.and_then(|it| it.cached_tokens);
            usage.output_tokens = counted.completion_tokens.or(usage.output_tokens);
            usage.prompt_tokens = counted.prompt_tokens.or(usage.prompt_tokens);
            usage.cached_tokens = cached.or(usage.cached_tokens);
            let reasoning = counted.completion_tokens_details.and_then(|it| it.reasoning_tokens);
            usage.hidden_tokens = reasoning.filter(|_| !self.reasoned).unwrap_or(0);
        }
        if let Some(timings) = chunk.timings {
            let ns = |ms: f64| (ms * 1e6) as u64;
            self.usage.prefill_ns = timings.prompt_ms.map(ns);
            self.usage.decode_ns = timings.predicted_ms.map(ns);
        }
        let mut answers = false;
        for choice in chunk.choices.into_iter().flatten() {
            answers |= keep(choice.text, &mut self.text, room);
            answers |= self.message(choice.delta.or(choice.message), room);
            match present(choice.finish_reason) {
                Some(reason) if CUT_SHORT.contains(&reason.trim_matches('"')) => {
                    return self.fail(format!("the finish reason is {reason}").as_bytes());
                }
                Some(_) => self.ended = true,
                None => self.usage.blanks += u64::from(!answers && !self.ended),
            }
        }
        answers
    }

    fn message(&mut self, message: Option<Message>, room: usize) -> bool {
        let Some(it) = message else { return false };
        // Servers that are between two names for the reasoning send it under both.
        let thought = [it.reasoning, it.reasoning_content, it.thinking];
        let reasons = thought.into_iter().any(|raw| keep(raw, &mut self.reasoning, room));
        self.reasoned |= reasons;
        let mut answers = keep(it.content, &mut self.text, room)
            | keep(it.refusal, &mut self.text, room)
            | reasons;
        let tools = it.tool_calls.into_iter().flatten().filter_map(|call| call.function);
        for Function { name, arguments } in tools.chain(it.function_call) {
            answers |= keep(name, &mut self.calls, room) | keep(arguments, &mut self.calls, room);
        }
        answers
    }

    fn ollama(&mut self, event: &str, room: usize) -> bool {
        let Some(line) = self.parse::<Ollama>(event, "Ollama") else { return false };
        if present(line.error).is_some() {
            return self.fail(event.as_bytes());
        }
        if line.done == Some(true) {
            self.ended = true;
            self.usage = Usage {
                output_tokens: line.eval_count,
                prompt_tokens: line.prompt_eval_count,
                prefill_ns: line.prompt_eval_duration,
                decode_ns: line.eval_duration,
                ..Usage::default()
            };
        }
        keep(line.response, &mut self.text, room)
            | keep(line.thinking, &mut self.reasoning, room)
            | self.message(line.message, room)
    }

    /// A `ModelStreamInferResponse`: an error in field 1, or a `ModelInferResponse` in field 2.
    fn triton(&mut self, message: &[u8], room: usize) -> bool {
        if fields(message).any(|field| field.is_none()) {
            return self.fail(b"a message is not a ModelStreamInferResponse");
        }
        if let Some(error) = numbered(message, 1).find(|error| !error.is_empty()) {
            return self.fail(error);
        }
        let mut answers = false;
        for response in numbered(message, 2) {
            self.ended |= numbered(response, 4).any(|parameter| {
                numbered(parameter, 1).any(|name| name == b"triton_final_response")
                    && numbered(parameter, 2).any(|value| value == [8, 1])
            });
            let mut raw = numbered(response, 6);
            for output in numbered(response, 5) {
                let content = raw.next().unwrap_or_default();
                if !numbered(output, 2).any(|datatype| datatype == b"BYTES") {
                    answers |= !content.is_empty() || numbered(output, 5).any(|it| !it.is_empty());
                    continue;
                }
                let typed = numbered(output, 5).flat_map(|contents| numbered(contents, 8));
                for text in strings(content).chain(typed).filter(|text| !text.is_empty()) {
                    answers = true;
                    if self.text.len() < room {
                        escape(&String::from_utf8_lossy(text), &mut self.text);
                    }
                }
            }
        }
        answers
    }
}

/// The elements of a raw BYTES tensor, each of which has its length in front.
fn strings(mut raw: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = u32::from_le_bytes(raw.split_off(..4)?.try_into().ok()?);
        raw.split_off(..length as usize)
    })
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// A protobuf message's tags and contents. A `None` marks damage, and is the last.
fn fields(mut message: &[u8]) -> impl Iterator<Item = Option<(u64, &[u8])>> {
    std::iter::from_fn(move || {
        message.first()?;
        let field = varint(&mut message).and_then(|tag| {
            let length = match tag & 7 {
                0 => varint(&mut message).map(|_| 0)?,
                1 => 8,
                2 => varint(&mut message)? as usize,
                5 => 4,
                _ => return None,
            };
            Some((tag, message.split_off(..length)?))
        });
        if field.is_none() {
            message = &[];
        }
        Some(field)
    })
}

/// The contents of each length-delimited field with this number.
fn numbered(message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    fields(message).flatten().filter(move |(tag, _)| *tag == number << 3 | 2).map(|(_, it)| it)
}
