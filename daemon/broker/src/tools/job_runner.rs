//! Starts a background job, waits on it, and reports its state.

use std::sync::Arc;
use std::time::{Duration, Instant};

use paddock_audit::event::{Event, JobEndReason, JobEnded, JobStarted, Resources};
use paddock_messages::Command;
use paddock_proto::v1::{CallResult, ErrorCode};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::error::{BrokerError, Result};
use crate::pipeline::permit::Permit;
use crate::process::capture::Capture;
use crate::process::diagnostics::describe_job_timeout;
use crate::process::streams::{Reader, Streams};
use crate::process::{Process, ProcessExit};
use crate::session::jobs::{Job, State};
use crate::session::truncate_summary;
use crate::session_context::StopReason;
use crate::tools::command::{CommandOutcome, compose_result, summarize_outcome};
use crate::tools::context::CallContext;

/// Long enough to report a job that fails immediately.
const STARTUP_WAIT: Duration = Duration::from_millis(250);

pub async fn start_job(
    call: &mut CallContext,
    permit: &Permit,
    command: Command,
    command_timeout: Duration,
) -> Result<CallResult> {
    // This call holds a quota slot too, so jobs never take the last one, which `job_stop` needs.
    let slot = call
        .session
        .quota
        .admit_call()
        .map_err(|error| BrokerError::NotRun(ErrorCode::LimitExceeded, format!("{error}.")))?;
    // Counted as a session, so that a stopping daemon waits for the job's last audit record.
    let count_guard = (slot, call.lifetime.sessions.increment());
    let line = command.line.clone();

    let (Streams { stdin, stdout, has_ended, .. }, command_fds) = Streams::open_pipes(true, false)?;
    let writing = match call.write_lock.take() {
        Some(turn) => Some(turn.detach_job().await?),
        None => None,
    };
    let process = Process::launch(permit, command, &call.session.network, call.create_requester(), command_fds).await?;
    let job = call.session.jobs.add_job(|id| Job {
        id,
        summary: truncate_summary(&line),
        access: process.access,
        command_timeout,
        started: Instant::now(),
        stdin: stdin.into(),
        stop: Notify::new(),
        state: watch::Sender::new(State {
            unread: Capture::new(call.policy.limits().output),
            opening: String::new(),
            egress: process.proxy_token.as_ref().map(|proxy_token| Arc::clone(&proxy_token.egress)),
            end: None,
        }),
    });
    let (audit_log, session) = (Arc::clone(&call.session.audit_log), Arc::clone(&call.session));
    let identity = session.identity.with_call(call.active_call.number);
    audit_log.record_or_warn(&identity, Event::JobStarted(JobStarted { job: job.id, command: line }));

    let running = Arc::clone(&job);
    tokio::spawn(async move {
        let job = running;
        let end = async {
            let end = process.wait_for_exit(&session, sleep(command_timeout), job.stop.notified()).await;
            has_ended.send_replace(true);
            end.map_err(|error| error.to_string())
        };
        let end = tokio::join!(collect_output(stdout, &job), end).1;
        audit_log.record_or_warn(&identity, Event::JobEnded(describe_end(&job, &end)));
        drop((count_guard, writing));
        job.state.send_modify(|state| (state.end, state.egress) = (Some(end), None));
        session.jobs.evict_ended_jobs(job.id);
        job.stdin.lock().await.close().await;
    });

    let watched = wait_for_job(call, &job, STARTUP_WAIT, |_| false).await;
    // If the call is cancelled, the client never learns the job's id, so the job is stopped.
    watched.inspect_err(|_| job.stop.notify_one())?;
    let opening = job.state.borrow().unread.format_text(call.policy.limits().output);
    let result = report_job(call, &job, Vec::new()).await;
    job.state.send_modify(|state| state.opening = opening);
    Ok(result)
}

/// Holds back an incomplete UTF-8 character, so that no report splits one.
async fn collect_output(mut output: Reader, job: &Job) {
    let mut bytes = Vec::new();
    while let Some(chunk) = output.next().await {
        bytes.extend(chunk);
        let unfinished = bytes[bytes.len().saturating_sub(3)..].utf8_chunks().last().map_or(0, |it| it.invalid().len());
        job.state.send_modify(|state| state.unread.push(&bytes[..bytes.len() - unfinished]));
        bytes.drain(..bytes.len() - unfinished);
    }
    job.state.send_modify(|state| state.unread.push(&bytes));
}

fn describe_end(job: &Job, end: &Result<ProcessExit, String>) -> JobEnded {
    let (reason, exit_code) = match end {
        Ok(ProcessExit { exit, stop_reason: None, .. }) => (JobEndReason::Exited, Some(exit.code)),
        Ok(ProcessExit { stop_reason: Some(StopReason::TimedOut), .. }) => (JobEndReason::TimedOut, None),
        Ok(ProcessExit { stop_reason: Some(StopReason::Cancelled), .. }) => (JobEndReason::Stopped, None),
        Err(message) => (JobEndReason::Failed(message.clone()), None),
    };
    let exit = end.as_ref().ok().map(|end| &end.exit);
    let resources =
        exit.map(|exit| Resources { cpu_micros: exit.cpu.as_micros() as u64, peak_memory: exit.peak_memory });
    JobEnded { job: job.id, reason, exit_code, resources, elapsed_micros: job.started.elapsed().as_micros() as u64 }
}

/// Waits on `job` for at most `time_limit`. Its host approval requests go to this call's client meanwhile.
pub async fn wait_for_job(
    call: &mut CallContext,
    job: &Job,
    command_timeout: Duration,
    is_complete: impl Fn(&Capture) -> bool,
) -> Result<()> {
    let egress = job.state.borrow().egress.clone();
    let _requester_guard = egress.as_ref().map(|egress| egress.attach_requester(call.create_requester()));
    let wait = async {
        let command_timeout = match &egress {
            // There is already a note to report.
            Some(egress) if egress.request_deferred_approvals().await? => Duration::ZERO,
            _ => command_timeout,
        };
        let _ = timeout(command_timeout, job.wait_until(is_complete)).await;
        if let Some(egress) = &egress {
            egress.get_open_requests().wait_until_zero().await;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        waited = wait => waited,
        () = call.client.wait_until_cancelled() => Err(call.session.create_cancellation_error()),
        () = call.lifetime.shutdown.cancelled() => Ok(()),
    }
}

/// Takes the job's unread output, and returns it with the job's status and `notes`.
pub async fn report_job(call: &mut CallContext, job: &Job, mut notes: Vec<String>) -> CallResult {
    let (mut output, mut ended) = (Capture::new(0), None);
    let mut blocked_hosts = Vec::new();
    job.state.send_modify(|state| {
        output = state.unread.take_output(call.policy.limits().output);
        state.opening = String::new();
        notes.extend(state.egress.iter().flat_map(|egress| egress.take_notes()));
        blocked_hosts.extend(state.egress.iter().flat_map(|egress| egress.take_blocked_hosts()));
        if let Some(Ok(ProcessExit { exit, stop_reason, notes: last, blocked_hosts: late })) = &mut state.end {
            blocked_hosts.append(late);
            notes.append(last);
            ended = Some((*exit, *stop_reason));
        }
    });
    notes.insert(0, format!("Job {} {}.", job.id, job.describe_status()));
    let error = match ended {
        Some((exit, None)) => {
            let (command_timeout, access, changed) = (job.command_timeout, job.access, Default::default());
            let run = CommandOutcome { output, exit, stop_reason: None, command_timeout, access, notes, changed };
            return CallResult { blocked_hosts, ..summarize_outcome(call, run).await };
        }
        Some((_, Some(StopReason::TimedOut))) => {
            notes.push(describe_job_timeout(&call.policy));
            ErrorCode::TimedOut
        }
        None if job.has_ended() => ErrorCode::Internal,
        _ => ErrorCode::Unspecified,
    };
    CallResult { error: error.into(), blocked_hosts, ..compose_result(call, output, Vec::new(), notes) }
}
