//! Converts policy types to their proto equivalents.

use paddock_policy::{Access, Finding};
use paddock_proto::v1;

pub fn convert_access(access: Access) -> v1::Access {
    match access {
        Access::Read => v1::Access::Read,
        Access::Write => v1::Access::Write,
    }
}

pub fn convert_finding(Finding { script, line, what, excerpt }: Finding) -> v1::Finding {
    v1::Finding { script, line, what, excerpt }
}
