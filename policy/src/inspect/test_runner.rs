//! Execution of a policy's `[[test]]` entries.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::decision::{Access, Decision, Verdict};
use crate::error::to_excerpt;
use crate::format::{NO_APPROVER, Subject, Test};
use crate::{Account, Action, Document, EmptyWorkspace, Policy, PolicyError};

/// Its `Display` is safe to print on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TestOutcome {
    /// `FILE:LINE`
    pub test: String,
    /// The command, path or host.
    pub subject: String,
    pub expect: Decision,
    pub expect_access: Option<Access>,
    /// `group:NAME`, `user:NAME` or `none`.
    pub expect_approver: Option<String>,
    pub got: Verdict,
    pub got_approver: Option<String>,
    pub passed: bool,
}

/// Runs the tests of documents that merge into one base policy. A test that names no user or group is run for
/// `account`. The outcome depends on nothing else: the workspace is empty, and a user has only the groups named.
pub fn run_tests(documents: &[Document], account: &Account) -> Result<Vec<TestOutcome>, PolicyError> {
    let default_policy = Policy::resolve(documents, &[], account)?;
    let run = |test: &Test| {
        if test.user.is_none() && test.groups.is_empty() {
            return Ok(default_policy.run_test(test));
        }
        let test_account = Account {
            name: test.user.clone().unwrap_or_default(),
            groups: test.groups.clone(),
            ..Account::anonymous()
        };
        Ok(Policy::resolve(documents, &[], &test_account)?.run_test(test))
    };
    documents.iter().flat_map(|document| &document.0.tests).map(run).collect()
}

impl Policy {
    fn run_test(&self, test: &Test) -> TestOutcome {
        let (subject, action) = match &test.subject {
            Subject::Command(line) => (line, Action::RunShell { line: line.clone() }),
            Subject::Path(path) => (path, Action::PredictPath { path: path.clone() }),
            Subject::Request(request) => (request, Action::PredictRequest { request: request.clone() }),
            Subject::Host(host) => (host, Action::PredictEndpoint { endpoint: host.clone() }),
        };
        let got = self.authorize(&action, &mut EmptyWorkspace(Path::new("/workspace")));
        let approver = got.approver.as_deref().unwrap_or(NO_APPROVER);
        let passed = got.decision == test.expect
            && test.access.is_none_or(|access| access == got.access)
            && test.approver.as_deref().is_none_or(|expected| expected == approver);
        TestOutcome {
            test: test.origin.to_string(),
            subject: subject.clone(),
            expect: test.expect,
            expect_access: test.access,
            expect_approver: test.approver.clone(),
            got_approver: got.approver.clone(),
            got: got.into(),
            passed,
        }
    }
}

impl fmt::Display for TestOutcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { test, subject, expect, expect_access, got, .. } = self;
        let [expected_access, actual_access] = [*expect_access, expect_access.map(|_| got.access)]
            .map(|access| access.map_or_default(|access| format!(" ({access})")));
        write!(
            out,
            "{test}: `{}`: expected {expect}{expected_access}, got {}{actual_access}",
            to_excerpt(subject),
            got.decision
        )?;
        if let Some(expected) = &self.expect_approver {
            let actual = self.got_approver.as_deref().unwrap_or(NO_APPROVER);
            write!(out, "; expected approver {}, got {}", to_excerpt(expected), to_excerpt(actual))?;
        }
        write!(out, "\n  {} ({})", got.reason, got.rule)
    }
}
