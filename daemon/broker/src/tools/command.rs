//! Runs a foreground command and builds its result.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use paddock_audit::event::Resources;
use paddock_messages::undo::RecordedChanges;
use paddock_messages::{Command, DiagnoseOutput, Exit};
use paddock_policy::Access;
use paddock_proto::v1::call_event::Event;
use paddock_proto::v1::{CallResult, ErrorCode, Started, Stream};

use crate::checkpoints::{describe_lost_changes, end_checkpoint};
use crate::convert::convert_access;
use crate::error::Result;
use crate::pipeline::permit::Permit;
use crate::process::bulk_connections::Direction;
use crate::process::capture::{Capture, truncate_text};
use crate::process::diagnostics::{describe_exceeded_limit, describe_job_timeout, describe_timeout, diagnose_output};
use crate::process::input::forward_input;
use crate::process::output::OutputPump;
use crate::process::streams::Streams;
use crate::process::{Process, ProcessExit, wait_for_timeout};
use crate::runtime::lock;
use crate::session_context::StopReason;
use crate::tools::context::CallContext;

const LEFTOVER_PROCESSES_NOTE: &str = "Processes that the command left running were stopped. To keep one, such as a \
    server, start it as a job with run_shell's `background`.";

const MAX_NOTES: usize = 20;

const MAX_NOTE_CHARACTERS: usize = 1000;

const MAX_LISTED_PATHS: usize = 20;

pub struct CommandOutcome {
    pub output: Capture,
    pub exit: Exit,
    pub stop_reason: Option<StopReason>,
    /// The command's timeout.
    pub command_timeout: Duration,
    pub access: Access,
    pub notes: Vec<String>,
    pub changed: RecordedChanges,
}

/// `input`, if set, replaces the client's input.
pub async fn run_command(
    call: &mut CallContext,
    permit: &Permit,
    command: Command,
    command_timeout: Duration,
    input: Option<Vec<u8>>,
) -> Result<CallResult> {
    let (Streams { mut stdin, stdout, stderr, has_ended }, command_fds) = match call.start.terminal {
        Some(size) if input.is_none() => Streams::open_terminal(&call.session, size).await?,
        _ => Streams::open_pipes(call.start.stream_input || input.is_some(), call.start.separate_stderr)?,
    };
    let process = Process::launch(permit, command, &call.session.network, call.create_requester(), command_fds).await?;
    let (access, egress) = (process.access, process.proxy_token.as_ref().map(|proxy_token| proxy_token.egress.clone()));
    let _requester_guard = egress.as_ref().map(|egress| egress.attach_requester(call.create_requester()));
    // A terminal does not support `splice`.
    let bulk_connections =
        call.start.terminal.is_none().then(|| (&*call.bulk_connections, call.session.caller.credentials.uid));
    let takes_input = call.start.stream_input && input.is_none();
    let offer = bulk_connections
        .filter(|_| takes_input)
        .and_then(|(bulk_connections, uid)| bulk_connections.create_offer(uid, Direction::Input));
    let input_offer = offer.as_ref().map_or_default(|offer| offer.get_line().into());
    call.client.events.send(Event::Started(Started { access: convert_access(access).into(), input_offer })).await;

    let pump = OutputPump {
        capture: Arc::new(Mutex::new(Capture::new(call.policy.limits().output))),
        events: call.start.stream_output.then(|| call.client.events.clone()),
        bulk_connections,
    };
    let output = async {
        // A client that has stopped reading must not keep an ended session's call alive.
        tokio::select! {
            biased;
            _ = async { tokio::join!(pump.run(Some(stdout), Stream::Stdout), pump.run(stderr, Stream::Stderr)) } => {}
            _ = call.session.wait_until_ended() => {}
        }
    };
    let end = async {
        let timed_out = wait_for_timeout(command_timeout, call.policy.limits().max_timeout, egress.as_deref());
        let end = process
            .wait_for_exit(&call.session, timed_out, forward_input(&mut call.client, &mut stdin, input, offer))
            .await;
        has_ended.send_replace(true);
        // Ends the checkpoint before the output is drained, so that edits made while a pager waits are not attributed
        // to the command.
        (end, end_checkpoint(call.write_lock.take()).await)
    };
    let (end, mut changed) = tokio::join!(output, end).1;
    call.send_warning(changed.warning.take()).await;
    let ProcessExit { exit, stop_reason, notes, blocked_hosts } = end?;
    let output = std::mem::replace(&mut *lock(&pump.capture), Capture::new(0));
    Ok(CallResult {
        blocked_hosts,
        ..summarize_outcome(call, CommandOutcome { output, exit, stop_reason, command_timeout, access, notes, changed })
            .await
    })
}

pub async fn summarize_outcome(call: &mut CallContext, run: CommandOutcome) -> CallResult {
    let CommandOutcome { output, exit, stop_reason, command_timeout, access, mut notes, changed } = run;
    call.has_stale_files = exit.has_stale_files;
    call.record.outcome.resources =
        Some(Resources { cpu_micros: exit.cpu.as_micros() as u64, peak_memory: exit.peak_memory });
    let limit = call.policy.limits().output;
    let output_text = output.format_text(limit);
    let (inferred, hints) =
        diagnose_output(&call.session, DiagnoseOutput { output: output_text, access, failed: exit.code != 0 }).await;
    let exceeded_limit = exit.limit.or(inferred);

    notes.truncate(MAX_NOTES);
    notes.extend(describe_lost_changes(&changed));
    match stop_reason {
        Some(StopReason::TimedOut) if call.start.terminal.is_some() => {
            notes.push(format!(
                "The command timed out after {} s. {}",
                command_timeout.as_secs_f64(),
                describe_job_timeout(&call.policy)
            ));
        }
        Some(StopReason::TimedOut) => notes.push(describe_timeout("The command", command_timeout, &call.policy)),
        Some(StopReason::Cancelled) => notes.push(call.session.describe_cancellation()),
        None => notes.extend(exit.had_leftover_processes.then(|| LEFTOVER_PROCESSES_NOTE.into())),
    }
    notes.extend(
        exceeded_limit
            .map(|exceeded_limit| describe_exceeded_limit(exceeded_limit, exit.limit.is_none(), &call.policy)),
    );
    notes.extend(hints.into_iter().take(MAX_NOTES));
    let error = match (stop_reason, exit.code, exceeded_limit) {
        (Some(StopReason::TimedOut), ..) => ErrorCode::TimedOut,
        (Some(StopReason::Cancelled), ..) => ErrorCode::Cancelled,
        (None, 0, _) => ErrorCode::Unspecified,
        (None, _, Some(_)) => ErrorCode::LimitExceeded,
        (None, _, None) => ErrorCode::CommandFailed,
    };
    let changes = format_changes(&changed, limit / 8);
    let status_lines = changes.into_iter().chain(stop_reason.is_none().then(|| format!("[exit code {}]", exit.code)));
    let (error, exit_code) = (error.into(), stop_reason.is_none().then_some(exit.code));
    CallResult {
        error,
        exit_code,
        changed_files: changed.paths,
        ..compose_result(call, output, status_lines.collect(), notes)
    }
}

/// Returns `output`, truncated to leave space for `status_lines` and `notes`.
pub fn compose_result(
    call: &CallContext,
    output: Capture,
    status_lines: Vec<String>,
    notes: Vec<String>,
) -> CallResult {
    let limit = call.policy.limits().output;
    // Notes come from the sandbox and contain file names, so their length is limited.
    let notes: Vec<_> = notes.iter().map(|note| truncate_text(note, MAX_NOTE_CHARACTERS)).collect();

    let footer: Vec<_> = status_lines.into_iter().chain(notes.iter().map(|note| format!("[paddock] {note}"))).collect();
    let footer = footer.join("\n");
    let mut text = call.truncate_and_retain(output, limit.saturating_sub(footer.chars().count() + 1).max(limit / 2));
    text.extend((!text.is_empty() && !text.ends_with('\n')).then_some('\n'));
    CallResult { text: text + &footer, notes, ..CallResult::default() }
}

/// Returns the line that lists a command's changed files, in at most about `capacity` characters.
pub fn format_changes(RecordedChanges { paths, total, .. }: &RecordedChanges, mut capacity: usize) -> Option<String> {
    let names = paths.iter().take(MAX_LISTED_PATHS).map(|path| paddock_messages::text::format_path(path.as_ref()));
    let fits = |name: &String| capacity.checked_sub(name.len() + 2).map(|left| capacity = left).is_some();
    let mut names: Vec<_> = names.take_while(fits).collect();
    let more = total.saturating_sub(names.len());
    names.extend((more > 0).then(|| format!("{more} more")));
    (*total > 0).then(|| format!("[changed: {}]", names.join(", ")))
}
