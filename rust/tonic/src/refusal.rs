//! Why a request gets no answer.

use hyper::StatusCode;
use tonic::Code;

/// What keeps a server from starting or stopping.
pub type Fault = Box<dyn std::error::Error + Send + Sync>;
pub type Outcome<T> = Result<T, Refusal>;

/// A message may quote the request, and over gRPC it travels in a header.
const MESSAGE_BYTES: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    BadRequest,
    NotFound,
    WrongMethod,
    TooSlow,
    TooLarge,
    Unsupported,
    Failed,
    Unavailable,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::BadRequest,
        Self::NotFound,
        Self::WrongMethod,
        Self::TooSlow,
        Self::TooLarge,
        Self::Unsupported,
        Self::Failed,
        Self::Unavailable,
    ];

    pub fn statuses(self) -> (StatusCode, Code) {
        match self {
            Self::BadRequest => (StatusCode::BAD_REQUEST, Code::InvalidArgument),
            Self::NotFound => (StatusCode::NOT_FOUND, Code::NotFound),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, Code::Unimplemented),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, Code::DeadlineExceeded),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted),
            Self::Unsupported => (StatusCode::UNSUPPORTED_MEDIA_TYPE, Code::Unimplemented),
            Self::Failed => (StatusCode::INTERNAL_SERVER_ERROR, Code::Internal),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
        }
    }

    #[cold]
    pub fn because(self, message: impl Into<String>) -> Refusal {
        let mut message = message.into();
        if let Some(end) = (MESSAGE_BYTES..message.len()).find(|&at| message.is_char_boundary(at)) {
            message.replace_range(end.., "...");
        }
        Refusal { kind: self, message }
    }
}

#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub kind: Kind,
    pub message: String,
}

impl Refusal {
    /// Says where in the request the fault lies.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        self.kind.because(format!("{place}: {}", self.message))
    }
}

/// The caller's fault, with the arguments of `format!`.
macro_rules! bad {
    ($($message:tt)*) => { $crate::refusal::Kind::BadRequest.because(format!($($message)*)) };
}
pub(crate) use bad;
