//! Reads JSON piece by piece, and builds no tree, so memory does not depend on a body's structure.
//!
//! It also takes a bare `NaN` and `Infinity`, as Triton and Python write them. serde_json does not.

use std::borrow::Cow;

use crate::refusal::{Outcome, Refusal, bad};

pub const NESTING: usize = 100;

#[derive(Clone)]
pub struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

#[derive(Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    /// As written. `f64` parses every one.
    Number(&'a str),
    Text(Cow<'a, str>),
}

impl<'a> Reader<'a> {
    pub fn new(body: &'a [u8]) -> Outcome<Self> {
        let text = str::from_utf8(body).map_err(|_| bad!("the request's JSON is not UTF-8"))?;
        Ok(Self { text, at: 0, depth: 0 })
    }

    #[cold]
    fn expected(&self, what: &str) -> Refusal {
        bad!("the request is malformed: expected {what} at byte {} of its JSON", self.at)
    }

    /// Zero at the end, which no JSON holds.
    fn byte(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    /// The first byte of what comes next.
    pub fn peek(&mut self) -> u8 {
        while matches!(self.byte(), b' ' | b'\n' | b'\r' | b'\t') {
            self.at += 1;
        }
        self.byte()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    fn word(&mut self, word: &str) -> bool {
        let found = self.text.as_bytes()[self.at..].starts_with(word.as_bytes());
        self.at += if found { word.len() } else { 0 };
        found
    }

    /// Passes a null, if that comes next.
    pub fn null(&mut self) -> bool {
        self.peek() == b'n' && self.word("null")
    }

    pub fn end(&mut self) -> Outcome<()> {
        self.peek();
        if self.at == self.text.len() { Ok(()) } else { Err(self.expected("the end")) }
    }

    fn items(
        &mut self,
        [open, close]: [u8; 2],
        what: &str,
        mut each: impl FnMut(&mut Self) -> Outcome<()>,
    ) -> Outcome<()> {
        if !self.eat(open) {
            return Err(self.expected(what));
        }
        self.depth += 1;
        if self.depth > NESTING {
            return Err(bad!("the request's JSON is nested over {NESTING} levels deep"));
        }
        if !self.eat(close) {
            each(self)?;
            while self.eat(b',') {
                each(self)?;
            }
            if !self.eat(close) {
                return Err(self.expected(&format!("',' or '{}'", char::from(close))));
            }
        }
        self.depth -= 1;
        Ok(())
    }

    /// `each` must read one value.
    pub fn array(&mut self, each: impl FnMut(&mut Self) -> Outcome<()>) -> Outcome<()> {
        self.items(*b"[]", "a list", each)
    }

    /// `each` gets a key, and must read its value.
    pub fn object(&mut self, mut each: impl FnMut(&mut Self, &str) -> Outcome<()>) -> Outcome<()> {
        self.items(*b"{}", "an object", |reader| {
            let key = reader.string()?;
            if reader.eat(b':') { each(reader, &key) } else { Err(reader.expected("':'")) }
        })
    }

    pub fn skip(&mut self) -> Outcome<()> {
        match self.peek() {
            b'[' => self.array(Self::skip),
            b'{' => self.object(|reader, _| reader.skip()),
            _ => self.scalar().map(drop),
        }
    }

    pub fn scalar(&mut self) -> Outcome<Scalar<'a>> {
        match self.peek() {
            b'"' => self.string().map(Scalar::Text),
            b'n' if self.word("null") => Ok(Scalar::Null),
            b't' if self.word("true") => Ok(Scalar::Bool(true)),
            b'f' if self.word("false") => Ok(Scalar::Bool(false)),
            _ => self.number().map(Scalar::Number).ok_or_else(|| self.expected("a value")),
        }
    }

    pub fn integer(&mut self) -> Outcome<i64> {
        self.peek();
        let parsed = self.number().and_then(|number| number.parse().ok());
        parsed.ok_or_else(|| self.expected("a whole number"))
    }

    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        while self.byte().is_ascii_digit() {
            self.at += 1;
        }
        (self.at > start).then_some(())
    }

    fn number(&mut self) -> Option<&'a str> {
        let start = self.at;
        self.at += usize::from(self.byte() == b'-');
        match self.byte() {
            b'N' if self.at == start => return self.word("NaN").then_some("NaN"),
            b'I' => return self.word("Infinity").then(|| &self.text[start..self.at]),
            b'0' => self.at += 1,
            _ => self.digits()?,
        }
        if self.byte() == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.byte(), b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.digits()?;
        }
        Some(&self.text[start..self.at])
    }

    pub fn string(&mut self) -> Outcome<Cow<'a, str>> {
        if !self.eat(b'"') {
            return Err(self.expected("a string"));
        }
        let mut text = Cow::Borrowed(self.plain());
        while self.byte() != b'"' {
            let escaped = self.escape().ok_or_else(|| self.expected("a valid string"))?;
            text.to_mut().push(escaped);
            text.to_mut().push_str(self.plain());
        }
        self.at += 1;
        Ok(text)
    }

    /// As much of a string as stands for itself.
    fn plain(&mut self) -> &'a str {
        let rest = &self.text[self.at..];
        let end = rest.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..0x20));
        let plain = &rest[..end.unwrap_or(rest.len())];
        self.at += plain.len();
        plain
    }

    fn escape(&mut self) -> Option<char> {
        if let Some(high) = self.code_unit() {
            let low = if (0xD800..0xDC00).contains(&high) { self.code_unit() } else { None };
            return char::decode_utf16([high].into_iter().chain(low)).next()?.ok();
        }
        self.word("\\").then_some(())?;
        let index = b"\"\\/bfnrt".iter().position(|&letter| letter == self.byte())?;
        self.at += 1;
        Some(b"\"\\/\x08\x0c\n\r\t"[index].into())
    }

    fn code_unit(&mut self) -> Option<u16> {
        let digits = self.text.get(self.at..self.at + 6)?.strip_prefix("\\u")?;
        let unit =
            digits.chars().try_fold(0, |unit, digit| Some(unit << 4 | digit.to_digit(16)?))?;
        self.at += 6;
        Some(unit as u16)
    }
}

/// `text` is UTF-8.
pub fn write_string(text: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text.as_ref() {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            ..0x20 => out.extend(format!("\\u{byte:04x}").bytes()),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}

pub fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend(itoa::Buffer::new().format(value).as_bytes());
}

pub fn write_list<T>(
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(b']');
}
