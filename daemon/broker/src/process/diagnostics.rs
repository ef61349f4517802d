//! Explains why a command failed or was stopped.

use std::time::Duration;

use paddock_messages::{DiagnoseOutput, Limit, diagnostics};
use paddock_policy::Policy;

use crate::session_context::SessionContext;

const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(2);

/// Asks the supervisor, which knows the sandbox's paths. Returns no hints if it does not respond.
pub async fn diagnose_output(
    session: &SessionContext,
    diagnostic_input: DiagnoseOutput,
) -> (Option<Limit>, Vec<String>) {
    let ask = async {
        let diagnostic_input = Some(diagnostic_input)
            .filter(|diagnostic_input| diagnostics::has_error_signature(&diagnostic_input.output))?;
        let reply = session.send_control_request(diagnostic_input, Vec::new()).ok()?.receive_response().await?;
        Some((reply.result.ok()?, reply.notes))
    };
    tokio::time::timeout(DIAGNOSIS_TIMEOUT, ask).await.ok().flatten().unwrap_or_default()
}

pub fn describe_timeout(what: &str, command_timeout: Duration, policy: &Policy) -> String {
    let (max, rule) = (policy.limits().max_timeout, policy.get_limit_rule("max_timeout"));
    let remedy = match command_timeout < max {
        true => format!("A command's `timeout` may be up to {} s", max.as_secs_f64()),
        false => format!("That is all that limits.max_timeout allows ({rule})"),
    };
    format!(
        "{what} timed out after {} s, and all that it started was stopped. {remedy}.",
        command_timeout.as_secs_f64()
    )
}

pub fn describe_job_timeout(policy: &Policy) -> String {
    let (max, rule) = (policy.limits().job_timeout.as_secs_f64(), policy.get_limit_rule("job_timeout"));
    format!("limits.job_timeout gives a job or a terminal at most {max} s ({rule}).")
}

pub fn describe_exceeded_limit(limit: Limit, is_inferred: bool, policy: &Policy) -> String {
    let limits = policy.limits();
    let seconds = format!("{} s", limits.cpu_time.unwrap_or_default().as_secs_f64());
    let (key, value, remedy) = match limit {
        Limit::Memory => ("memory", format_size(limits.memory), "Work in smaller pieces or with fewer parallel jobs"),
        Limit::Processes => ("processes", limits.processes.to_string(), "Use fewer parallel jobs or threads"),
        Limit::CpuTime => ("cpu_time", seconds, "Split the work"),
        Limit::OpenFiles => ("open_files", limits.open_files.to_string(), "Keep fewer files open at once"),
        Limit::FileSize => ("file_size", format_size(limits.file_size), "Write smaller files"),
        Limit::Scratch => ("scratch", format_size(limits.scratch), "Clear /tmp or write in the workspace"),
        Limit::HomeSize => {
            ("home_size", format_size(limits.home_size), "Delete files in ~, have the user run `paddock storage prune`")
        }
    };
    let opening = if is_inferred { "Inferred from the output: the" } else { "The" };
    let rule = policy.get_limit_rule(key);
    format!("{opening} call ran into limits.{key} = {value} ({rule}). {remedy}, or have the limit raised.")
}

fn format_size(bytes: u64) -> String {
    let mut units = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter();
    let (shift, unit) = units.find(|(shift, _)| bytes.trailing_zeros() >= *shift).unwrap_or((0, "bytes"));
    format!("{} {unit}", bytes >> shift)
}
