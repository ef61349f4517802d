//! Proof that an action has passed the pipeline.

use paddock_policy::{Access, Authorization, CommandEvaluation};

/// `SessionContext::execute_request` requires one, so nothing runs or writes in a sandbox without it.
#[must_use]
pub struct Permit(Authorization);

impl Permit {
    pub(super) fn new(authorization: Authorization) -> Self {
        Self(authorization)
    }

    pub fn get_access(&self) -> Access {
        self.0.access
    }

    /// Returns the analysis of the authorized shell line, if the action is one.
    pub fn get_analysis(&self) -> Option<&CommandEvaluation> {
        self.0.analysis.as_ref()
    }
}
