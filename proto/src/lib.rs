//! Paddock's gRPC contract, generated from `paddock/v1/paddock.proto`, and what both of its sides share.

#![forbid(unsafe_code)]

pub mod extensions;
pub mod mirrors;
pub mod socket;

/// The `paddock.v1` package.
pub mod v1 {
    tonic::include_proto!("paddock.v1");
}

/// The contract's encoded `FileDescriptorSet`, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest message that either side accepts.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// Where a system daemon listens unless told otherwise.
pub const SYSTEM_SOCKET: &str = "/run/paddock/paddock.sock";

/// The policy of a system daemon unless told otherwise.
pub const SYSTEM_POLICY: &str = "/etc/paddock/policy.toml";

/// A workspace's persistent notes for agents are in the first of these files that exists.
pub const MEMORY_FILES: [&str; 2] = ["AGENTS.md", "AGENT.md"];

impl v1::ErrorCode {
    /// Such as `not_approved`. `None` for success.
    pub fn word(self) -> Option<String> {
        (self != Self::Unspecified).then(|| self.as_str_name().trim_start_matches("ERROR_CODE_").to_lowercase())
    }

    /// Whether a guard stopped the call before anything ran.
    pub fn is_refusal(self) -> bool {
        matches!(
            self,
            Self::Denied | Self::NotApproved | Self::OutsideWorkspace | Self::HiddenPath | Self::ProtectedPath
        )
    }
}
