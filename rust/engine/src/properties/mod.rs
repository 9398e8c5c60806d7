//! What must hold of the parsers whatever a server sends, and however the network splits it.

mod cases;
mod grpc;
mod http1;
mod http2;
mod memory;
mod replay;
mod streams;
