//! Answers approval requests from `--yes`, from `--approve` prefixes or by prompting the user.

use std::{fmt, str::FromStr};

use paddock_proto::v1::{Answerer, ApprovalAnswer, ApprovalRequest, AskedCommand, Scope, Subject};

use crate::frontend::{ApprovalReply, Frontend};

/// The leading words of commands that `--approve` approves. Never empty.
#[derive(Clone)]
pub struct Prefix(Vec<String>);

impl FromStr for Prefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match shlex::split(text) {
            None => Err("a quote is not closed"),
            Some(words) if words.is_empty() => Err("expected a command's first words; --yes approves everything"),
            Some(words) => Ok(Self(words)),
        }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}

pub struct Approver {
    pub approves_all: bool,
    pub prefixes: Vec<Prefix>,
}

pub(crate) struct ApprovalDecision {
    pub answer: ApprovalAnswer,
    /// The flag that would have approved the request. Set only if no user could be prompted.
    pub hint: Option<String>,
}

impl Approver {
    /// Tries the flags, then `frontend`, then `fallback_prompt`. Never completes if another account must approve.
    pub(crate) async fn resolve_request(
        &self,
        request: &ApprovalRequest,
        frontend: &dyn Frontend,
        fallback_prompt: impl Future<Output = Option<ApprovalReply>>,
    ) -> ApprovalDecision {
        if !request.approver.is_empty() {
            frontend.show_pending_approval(request);
            return std::future::pending().await;
        }
        let (answerer, reply) = if self.approves_all
            && matches!(request.subject(), Subject::Command | Subject::Tool | Subject::IrreversibleChange)
        {
            (Answerer::YesFlag, ApprovalReply::Approve)
        } else if self.approves_by_prefix(request) {
            (Answerer::PrefixFlag, ApprovalReply::Approve)
        } else if let Some(reply) = frontend.prompt_approval(request).await {
            (Answerer::Person, reply)
        } else if let Some(reply) = fallback_prompt.await {
            (Answerer::Person, reply)
        } else {
            (Answerer::Nobody, ApprovalReply::Deny(String::new()))
        };
        let (approved, scope, reason) = match reply {
            ApprovalReply::Approve => (true, Scope::Unspecified, String::new()),
            ApprovalReply::ApproveFor(scope) => (true, scope, String::new()),
            ApprovalReply::Deny(reason) => (false, Scope::Unspecified, reason),
        };
        let approval_id = request.approval_id.clone();
        ApprovalDecision {
            answer: ApprovalAnswer { approval_id, approved, answerer: answerer.into(), reason, scope: scope.into() },
            hint: (answerer == Answerer::Nobody).then(|| self.format_hint(request)),
        }
    }

    fn approves_by_prefix(&self, request: &ApprovalRequest) -> bool {
        is_prefix_approvable(request) && request.asked.iter().all(|command| self.matches_prefix(command))
    }

    fn matches_prefix(&self, command: &AskedCommand) -> bool {
        self.prefixes.iter().any(|prefix| command.words.starts_with(&prefix.0))
    }

    fn format_hint(&self, request: &ApprovalRequest) -> String {
        match request.subject() {
            Subject::Host => {
                return format!("to approve this beforehand, pass --allow-host {}", request.command);
            }
            Subject::Content => {
                return "only a person can approve this: run Paddock here once in a terminal, and answer `a`".into();
            }
            Subject::FileChange => return "only a person can approve this change, in a terminal or an MCP form".into(),
            _ => {}
        }
        let unapproved = request.asked.iter().filter(|command| !self.matches_prefix(command));
        match unapproved.map(format_approve_flag).collect::<Option<Vec<_>>>().filter(|_| is_prefix_approvable(request))
        {
            Some(mut flags) => {
                flags.sort();
                flags.dedup();
                format!("to approve this without a terminal, pass {} or --yes", flags.join(" "))
            }
            None => "to approve this without a terminal, pass --yes; --approve cannot stand for it".into(),
        }
    }
}

/// Whether prefixes can approve `request`. A prefix identifies a program, so it cannot approve script audit findings.
fn is_prefix_approvable(request: &ApprovalRequest) -> bool {
    let has_words = !request.asked.is_empty() && request.asked.iter().all(|command| !command.words.is_empty());
    has_words && request.findings.is_empty()
}

/// Formats a shell-quoted `--approve` flag for the program and subcommand of `command`.
fn format_approve_flag(command: &AskedCommand) -> Option<String> {
    let is_name = |word: &&String| !word.starts_with('-') && !word.contains(char::is_whitespace);
    let words = command.words.first().into_iter().chain(command.words.get(1).filter(is_name));
    let prefix = shlex::try_join(words.map(String::as_str)).ok()?;
    Some(format!("--approve {}", shlex::try_quote(&prefix).ok()?))
}

#[cfg(test)]
mod tests {
    use paddock_proto::v1::Finding;

    use super::*;

    fn build_approver(prefixes: &[&str]) -> Approver {
        Approver { approves_all: false, prefixes: prefixes.iter().map(|text| text.parse().unwrap()).collect() }
    }

    fn build_request(commands: &[&str]) -> ApprovalRequest {
        let asked = |line: &&str| AskedCommand { words: shlex::split(line).unwrap(), reason: String::new() };
        ApprovalRequest { asked: commands.iter().map(asked).collect(), ..Default::default() }
    }

    #[test]
    fn a_prefix_matches_whole_words_of_every_command() {
        let approver = build_approver(&["git  commit", "make"]);
        assert!(approver.approves_by_prefix(&build_request(&["git commit -m x", "make"])));
        for commands in [&["git commit-tree"][..], &["git"], &["makeself"], &["make", "curl x"], &["make", ""], &[]] {
            assert!(!approver.approves_by_prefix(&build_request(commands)), "{commands:?}");
        }
    }

    #[test]
    fn a_prefix_never_answers_for_findings() {
        let request = ApprovalRequest { findings: vec![Finding::default()], ..build_request(&["python3 x.py"]) };
        assert!(!build_approver(&["python3"]).approves_by_prefix(&request));
        assert!(build_approver(&[]).format_hint(&request).contains("pass --yes;"));
    }

    #[test]
    fn the_hint_names_what_is_missing() {
        let hint = build_approver(&["make"]).format_hint(&build_request(&[
            "make all",
            "git commit -m x",
            "git commit",
            "cc -c a.c",
        ]));
        assert!(hint.ends_with("pass --approve 'git commit' --approve cc or --yes"), "{hint}");
    }

    #[test]
    fn an_empty_prefix_is_refused() {
        for text in ["", "  ", "# comment", "'open"] {
            assert!(text.parse::<Prefix>().is_err(), "{text:?}");
        }
    }
}
