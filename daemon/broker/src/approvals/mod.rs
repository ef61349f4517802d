//! Obtains an approval for an action: from an earlier approval, the call's client or a second person.

pub mod channel;
pub mod grant;
pub mod pending;
pub mod question;
pub mod requester;
pub mod standing;
