//! `policy explain` and `policy show`. Both query the daemon, since only it has every policy layer.

use clap::Args;
use paddock_proto::v1::{
    Access, Decision, ExplainRequest, Explanation, Finding, Ruling, explain_request::Subject, session_event::Event,
};
use serde_json::{Value, json};

use super::account::AccountArgs;
use paddock_client::{Client, Daemon, escape};

use crate::{
    args::Options,
    error::{Error, Result},
    session::{build_draft_request, build_open_request},
    terminal,
};

#[derive(Args)]
pub struct ExplainArgs {
    #[command(flatten)]
    subject: SubjectArgs,
    #[command(flatten)]
    policy: ShowArgs,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct SubjectArgs {
    /// A shell line
    #[arg(short = 'c', long, value_name = "LINE", allow_hyphen_values = true)]
    command: Option<String>,
    /// The same as -c
    line: Option<String>,
    /// A path, absolute or relative to the workspace; a directory's ends with /
    #[arg(long, value_name = "PATH")]
    path: Option<String>,
    /// HOST or HOST:PORT
    #[arg(long, value_name = "HOST")]
    host: Option<String>,
    /// An HTTP request: "METHOD URL"
    #[arg(long, value_name = "REQUEST")]
    request: Option<String>,
}

#[derive(Args)]
pub struct ShowArgs {
    #[command(flatten)]
    account: AccountArgs,
    /// Take --preset and --policy as the whole policy, with the policy.d/ beside it, to try a draft
    #[arg(long)]
    alone: bool,
}

pub async fn explain_decision(args: ExplainArgs, options: &Options) -> Result<u8> {
    let ExplainArgs { subject, policy } = args;
    let request = subject.request;
    let line = subject.command.or(subject.line).map(Subject::Command);
    let subject = line.or(subject.path.map(Subject::Path)).or(subject.host.map(Subject::Host));
    let subject = subject.or(request.map(Subject::Request));
    let Explanation { ruling, parts, findings, policy_hash, .. } =
        request_explanation(policy, subject, options).await?;
    let ruling = ruling.ok_or_else(|| Error::Failed("the daemon gave no decision".into()))?;
    if options.json {
        let convert_finding = |Finding { script, line, what, excerpt }| json!({"script": script, "line": line, "what": what, "excerpt": excerpt});
        let mut report = convert_to_json(&ruling);
        report["parts"] = parts.iter().map(convert_to_json).collect();
        report["findings"] = findings.into_iter().map(convert_finding).collect();
        report["policy"] = policy_hash.into();
        return terminal::print_json(&report).map(|()| 0);
    }
    terminal::print(&format_explanation(&ruling, &parts, &findings)).map(|()| 0)
}

/// Returns the explanation as lines that are escaped for a terminal.
pub fn format_explanation(ruling: &Ruling, parts: &[Ruling], findings: &[Finding]) -> String {
    let mut lines = vec![format!("{}: {} ({})", format_label(ruling), ruling.reason, ruling.rule)];
    if parts.len() > 1 {
        lines.extend(parts.iter().map(|part| format!("  {:12} {} ({})", format_label(part), part.reason, part.rule)));
    }
    lines.extend(findings.iter().map(|Finding { script, line, what, excerpt }| match line {
        0 => format!("  {:12} {script}: {what}", "finding"),
        _ => format!("  {:12} {script}:{line}: {what}: {excerpt}", "finding"),
    }));
    lines.iter().map(|line| escape::line(line) + "\n").collect()
}

pub async fn show_policy(args: ShowArgs, options: &Options) -> Result<u8> {
    let text = request_explanation(args, None, options).await?.policy_toml;
    if options.json {
        terminal::print_json(
            &paddock_policy::convert_toml_to_json(&text).map_err(|error| Error::Failed(error.to_string()))?,
        )?;
    } else {
        terminal::print(&escape::text(&text))?;
    }
    Ok(0)
}

async fn request_explanation(
    ShowArgs { account, alone }: ShowArgs,
    subject: Option<Subject>,
    options: &Options,
) -> Result<Explanation> {
    let session_request = if alone { build_draft_request(options) } else { build_open_request(options) }?;
    let reads_files = matches!(subject, Some(Subject::Command(_) | Subject::Path(_)));
    let (as_user, as_groups) = (account.as_user.unwrap_or_default(), account.as_group);
    let request = ExplainRequest {
        opening: Some(session_request.clone()),
        as_user,
        as_groups,
        alone,
        subject,
        ..Default::default()
    };
    let send_request = async |mut client: Client| {
        // The daemon reads files through a session, which lives as long as its stream. Without one it reads none.
        let mut session = if reads_files { Some(client.open_session(session_request.clone()).await) } else { None };
        let mut request = request.clone();
        if let Some(Ok(events)) = &mut session
            && let Some(Event::Opened(opened)) = events.get_mut().message().await?.and_then(|first| first.event)
        {
            request.session_id = opened.session_id;
        }
        let mut explanation = client.explain(request).await?.into_inner();
        if let Some(Err(refusal)) = &session {
            explanation.notices.retain(|notice| !notice.ends_with(refusal.message()));
            explanation
                .notices
                .push(format!("no file was read, because no session could be opened: {}", refusal.message()));
        }
        Ok(explanation)
    };
    let explanation = Daemon::locate(options.socket.as_deref())?.send_request(send_request).await?;
    explanation.notices.iter().for_each(terminal::print_notice);
    Ok(explanation)
}

fn get_decision_and_access(ruling: &Ruling) -> (&'static str, &'static str) {
    let decision = match ruling.decision() {
        Decision::Allow => "allow",
        Decision::Ask => "ask",
        Decision::Deny | Decision::Unspecified => "deny",
    };
    (decision, if ruling.access() == Access::Write { "write" } else { "read" })
}

fn format_label(ruling: &Ruling) -> String {
    match get_decision_and_access(ruling) {
        (decision, _) if ruling.decision() == Decision::Deny => decision.into(),
        (decision, access) => format!("{decision}, {access}"),
    }
}

fn convert_to_json(ruling: &Ruling) -> Value {
    let (decision, access) = get_decision_and_access(ruling);
    let mut report = json!({"decision": decision, "access": access, "rule": ruling.rule, "reason": ruling.reason});
    for (key, text) in [("command", &ruling.command), ("approver", &ruling.approver)] {
        if !text.is_empty() {
            report[key] = text.as_str().into();
        }
    }
    report
}
