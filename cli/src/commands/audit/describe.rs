//! Describes records for people. The caller escapes the results.

use jiff::{Timestamp, tz::TimeZone};
use paddock_audit::Record;
use paddock_audit::event::{Answerer, Approval, Call, Connection, Event, JobEndReason, JobEnded, Outcome, Scope};
use paddock_policy::Decision;
use paddock_proto::v1::ErrorCode;

pub fn format_local_time(record: &Record, zone: &TimeZone) -> String {
    let format_time = |time: Timestamp| format!("{:.0}", zone.to_datetime(time)).replacen('T', " ", 1);
    record.time.parse().map_or_else(|_| record.time.clone(), format_time)
}

/// Returns the event's decision, or else one word for its type.
pub fn get_label(event: &Event) -> String {
    let label = match (event, event.get_decision()) {
        _ if event.is_sandbox_refusal() => return Decision::Deny.to_string(),
        (_, Some(decision)) => return decision.to_string(),
        (Event::Approval(Approval { approved: true, .. }), _) => "approved",
        (Event::Approval(_) | Event::SessionRefused(_), _) => "refused",
        (Event::SessionOpened(_), _) => "opened",
        (Event::SessionClosed(_), _) => "closed",
        (Event::ApprovalRevoked(_), _) => "revoked",
        _ => event.get_type_name(),
    };
    label.into()
}

/// Returns the shell line, or the tool with its paths or arguments.
pub fn describe_call(call @ Call { tool, paths, arguments, .. }: &Call) -> String {
    match (call.get_command(), arguments["pattern"].as_str()) {
        (Some(line), _) => format!("$ {line}"),
        _ if paths.is_empty() && !arguments.is_null() => format!("{tool} {arguments}"),
        (None, Some(pattern)) => format!("{tool} {pattern:?} {}", paths.join(" ")),
        (None, None) => format!("{tool} {}", paths.join(" ")),
    }
}

pub fn describe_outcome(outcome: &Outcome) -> String {
    let status = match (outcome.exit_code, outcome.error) {
        (Some(code), ErrorCode::Unspecified | ErrorCode::CommandFailed) => format!("exit {code}"),
        (_, error) => error.word().map_or_else(|| "ok".into(), |name| name.replace('_', " ")),
    };
    format!("{status}, {}", format_micros(outcome.elapsed_micros))
}

fn describe_job_end(job: &JobEnded) -> String {
    let status = match (job.exit_code, &job.reason) {
        (Some(code), _) => &format!("exit {code}"),
        (None, JobEndReason::Exited) => "exited",
        (None, JobEndReason::TimedOut) => "timed out",
        (None, JobEndReason::Stopped) => "stopped",
        (None, JobEndReason::Failed(message)) => message,
    };
    format!("job {}: {status}, {}", job.job, format_micros(job.elapsed_micros))
}

fn format_micros(micros: u64) -> String {
    match micros {
        ..1_000_000 => format!("{}.{} ms", micros / 1000, micros / 100 % 10),
        _ => format!("{:.1} s", micros as f64 / 1e6),
    }
}

/// Says who answered an approval request, and how long the answer lasts.
pub fn describe_answer(Approval { answerer, approver, scope, .. }: &Approval) -> String {
    let answerer = match answerer {
        Answerer::Person => &format!("by {}", approver.as_deref().unwrap_or_default()),
        Answerer::YesFlag => "by --yes",
        Answerer::PrefixFlag => "by --approve",
        Answerer::HostFlag => "by --allow-host",
        Answerer::Standing => "by a standing approval",
        Answerer::EarlierInSession => "earlier in the session",
        Answerer::Nobody => "without an answer",
        Answerer::Unknown => "by an unknown answerer",
    };
    match scope {
        Some(Scope::Session) => format!("{answerer}, for the session"),
        Some(Scope::Workspace) => format!("{answerer}, always in this workspace"),
        Some(Scope::Once) | None => answerer.into(),
    }
}

fn describe_connection(Connection { host, port, decision, reason, sent, received, error, .. }: &Connection) -> String {
    let [sent, received] = [sent, received].map(|bytes| bytes.unwrap_or_default());
    let [reason, error] = [reason, error].map(|text| text.as_deref().unwrap_or_default());
    match decision {
        Decision::Deny => format!("{host}:{port}: {reason}"),
        Decision::Allow | Decision::Ask => format!("{host}:{port}, {sent} bytes sent, {received} received {error}"),
    }
}

pub fn describe_request(Connection { host, port, method, path, credentials, .. }: &Connection) -> String {
    let [method, path] = [method, path].map(|text| text.as_deref().unwrap_or_default());
    let credentials = credentials.as_ref().map_or_default(|names| format!(" with {}", names.join(", ")));
    format!("{method} {host}:{port}{path}{credentials}")
}

pub fn describe_event(record: &Record) -> String {
    match &record.event {
        Event::Call(call) => describe_call(call),
        Event::Result(result) => describe_call(&result.call),
        Event::SessionOpened(session) => format!("{} {}", session.workspace, session.goal),
        Event::SessionRefused(session) => format!("{}: {}", session.workspace, session.reason),
        Event::SessionClosed(session) => session.reason.clone(),
        Event::Approval(approval) => format!("{}: {}", describe_answer(approval), approval.subject),
        Event::ApprovalRevoked(revoked) => {
            format!("by {}: {} in {}", revoked.approver, revoked.subject, revoked.workspace)
        }
        Event::Connect(connection) => format!("connecting to {}:{}", connection.host, connection.port),
        Event::Network(connection) => describe_connection(connection),
        Event::Request(request) => describe_request(request),
        Event::CredentialAdded(added) => {
            format!("{} in {}, for {}", added.name, added.variable, added.hosts.join(", "))
        }
        Event::Publish(publish) => format!("port {} on host port {}", publish.port, publish.host_port),
        Event::PublishEnded(ended) => {
            format!("host port {}, {} connections, {} refused", ended.host_port, ended.accepted, ended.refused)
        }
        Event::ServerStarted(server) => server.provider.clone(),
        Event::JobStarted(job) => format!("job {} of call {}", job.job, record.identity.call.unwrap_or_default()),
        Event::JobEnded(job) => describe_job_end(job),
        Event::DaemonStarted(daemon) => format!("policy {:.12}", daemon.policy),
        Event::PolicyLoaded(loaded) => format!("policy {:.12}", loaded.policy),
        Event::PolicyRejected(rejected) => rejected.text.clone(),
        Event::LogRecovered(recovered) => format!("an incomplete last line was removed: {}", recovered.text),
        Event::LogExpired(expired) => format!("the records before {} were deleted", expired.kept_from),
        Event::Text(text) => text.blake3.clone(),
        Event::DaemonStopped | Event::LogStarted(_) | Event::Probe(_) | Event::Unknown(_) => String::new(),
    }
}
