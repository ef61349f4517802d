//! Channels between the daemon's processes, and the launcher's protocol. It depends on no parser, since the launcher links it.

#![forbid(unsafe_code)]

mod channel;
mod credentials;
mod error;
pub mod launcher;
mod role;

pub use channel::{Channel, MAX_FRAME_BYTES, decode, encode, parse_body_length, receive_with_fds, send_with_fds};
pub use credentials::{Credentials, find_account};
pub use error::{Result, ResultExt, SetupError};
pub use role::{Role, take_channel};
