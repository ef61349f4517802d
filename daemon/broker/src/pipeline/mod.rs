//! The path of every call: parse, authorize, audit, approve, lock, authorize again, checkpoint, execute, audit.
//!
//! `requests` is the entry point. This is the only file that constructs a `Permit`.

pub mod checkout;
pub mod input;
pub mod load_extensions;
pub mod locking;
pub mod permit;
pub mod preview;
pub mod requests;
pub mod result;

use std::sync::Arc;
use std::time::Instant;

use paddock_policy::{Access, Action, Authorization, Decision, EmptyWorkspace, Policy};
use paddock_proto::v1::{CallResult, ErrorCode};

use crate::approvals::question::Question;
use crate::checkpoints::describe_lost_changes;
use crate::error::{BrokerError, Result};
use crate::pipeline::input::parse_arguments;
use crate::pipeline::locking::{abort_checkpoint, acquire_write_lock, begin_checkpoint, describe_call, warn_once};
use crate::pipeline::permit::Permit;
use crate::pipeline::result::{append_note, convert_outcome, record_result};
use crate::process::scripts::authorize_line;
use crate::tools::context::CallContext;
use crate::tools::registry::find_tool;
use crate::tools::shell;
use crate::tools::tool::{CallPlan, Operation};

/// Runs a tool call from its unparsed arguments to its `result` record.
async fn run_call(call: &mut CallContext) -> Result<CallResult> {
    let outcome = parse_and_run(call).await;
    // A command has ended its checkpoint already.
    let note = describe_lost_changes(&call.finish_checkpoint().await);
    let result = convert_outcome(call, outcome.map(|result| append_note(result, note)));
    record_result(call, &result);
    result
}

async fn parse_and_run(call: &mut CallContext) -> Result<CallResult> {
    let (arguments, recorded_arguments) = parse_arguments(std::mem::take(&mut call.start.arguments_json)).await?;
    call.record.call.arguments = recorded_arguments;
    // A sub-agent learns nothing about a tool outside its profile, not even whether it exists.
    if call.child.is_some() {
        let authorization = authorize(call, &call.policy, Action::AccessWorkspace(Access::Read)).await?;
        if authorization.decision == Decision::Deny {
            call.record.record_decision(&authorization)?;
        }
        let _allowed = authorization.into_result()?;
    }
    if call.start.decide_only && call.start.tool != shell::NAME {
        return Err(BrokerError::NotRun(
            ErrorCode::InvalidArguments,
            format!("`decide_only` requires the tool {}.", shell::NAME),
        ));
    }
    if let Some(request) = call.start.load_extensions.take() {
        return run_operation(call, request).await;
    }
    let (tool, name) = (find_tool(call)?, &call.start.tool);
    let arguments = arguments.map_err(|problem| BrokerError::invalid_tool_arguments(format!("{name}: {problem}.")))?;
    let operation = tool.bind_arguments(name, arguments)?;
    run_operation(call, operation).await
}

/// Every step from the first authorization to the execution. The caller writes the `result` record.
async fn run_operation<O: Operation + ?Sized>(call: &mut CallContext, mut operation: Box<O>) -> Result<O::Output> {
    let CallPlan { action, locking, audit_event } = operation.describe_action(call)?;

    // Authorize and audit. Nothing runs unless the decision is in the log.
    let authorization = authorize(call, &call.policy, action.clone()).await?;
    match audit_event {
        None => call.record.record_decision(&authorization)?,
        Some(event) => call.session.audit_log.record(&call.session.identity, event)?,
    }
    let authorization = authorization.into_result()?;

    // Approve.
    let needs_approval = authorization.decision == Decision::Ask;
    if needs_approval && let Some(question) = operation.build_question(&authorization, call).await? {
        request_approval(call, question).await?;
    }

    let (mut has_waited, mut approved_loss) = (needs_approval, None);
    loop {
        // Lock.
        has_waited |= acquire_write_lock(call, &locking, authorization.access).await?;

        // Authorize again: the policy or a script may have changed during a wait.
        if let Err(error) = reauthorize(call, action.clone(), &authorization, has_waited).await {
            call.write_lock = None;
            return Err(error);
        }

        // Checkpoint. Only then is it known whether undo can revert the call.
        let Some(loss) = begin_checkpoint(call, &locking).await? else { break };
        if approved_loss.as_ref() == Some(&loss) {
            break;
        }
        let irreversible = authorize(call, &call.policy, Action::ChangeIrreversibly { cause: loss.clone() }).await?;
        if irreversible.decision == Decision::Allow {
            warn_once(call, Some(loss)).await;
            break;
        }

        // Approve the loss without the lock, so that other calls continue meanwhile.
        abort_checkpoint(call).await?;
        if approved_loss.is_some() {
            let reason = format!("more has become irreversible since the approval: {loss}. Call again.");
            return Err(BrokerError::NotRun(ErrorCode::NotApproved, reason));
        }
        let verdict = irreversible.into_result()?.into();
        request_approval(call, Question::for_irreversible_change(&describe_call(call, &locking), &verdict)).await?;
        (has_waited, approved_loss) = (true, Some(loss));
    }
    // A checkpoint can take long, and a file write cannot be cancelled once it is sent.
    if call.write_lock.is_some() && call.client.has_cancelled() {
        abort_checkpoint(call).await?;
        return Err(call.session.create_cancellation_error());
    }

    // Execute.
    operation.execute(Permit::new(authorization), call).await
}

/// Authorizes `action` under `policy`, restricted by the profile of the sub-agent that makes the call.
async fn authorize(call: &CallContext, policy: &Arc<Policy>, action: Action) -> Result<Authorization> {
    let line = if let Action::RunShell { line } = &action { Some(line.clone()) } else { None };
    let action = match &call.child {
        Some(child) => child.restrict_action(&call.start.tool, action),
        None => action,
    };
    match line {
        Some(line) => authorize_line(&call.session, policy, action, &line, call.has_input).await,
        None => Ok(policy.authorize(&action, &mut EmptyWorkspace(&call.session.workspace))),
    }
}

/// Fails unless `original` still holds. If a reloaded policy denies `action`, the error names its rule.
async fn reauthorize(call: &CallContext, action: Action, original: &Authorization, has_waited: bool) -> Result<()> {
    if has_waited
        && original.analysis.is_some()
        && authorize(call, &call.policy, action.clone()).await?.analysis != original.analysis
    {
        let reason = "a script changed while the approval or another call was awaited. Call again.";
        return Err(BrokerError::NotRun(ErrorCode::NotApproved, reason.into()));
    }
    let current_policy = call.session.get_policy();
    if current_policy.hash() != call.policy.hash() {
        let _allowed = authorize(call, &current_policy, action).await?.into_result()?;
    }
    ensure_policy_unchanged(call)
}

/// A call never runs under a policy other than the one in its audit record.
fn ensure_policy_unchanged(call: &CallContext) -> Result<()> {
    let reason = "the policy changed while the call waited. Call again.";
    let is_unchanged = call.session.get_policy().hash() == call.policy.hash();
    if is_unchanged { Ok(()) } else { Err(BrokerError::NotRun(ErrorCode::NotApproved, reason.into())) }
}

/// Authorizes loading a plugin or starting an MCP server. `question` is for one that the workspace defines.
/// The caller may wait for more approvals, so it calls `ensure_policy_unchanged` before it uses the permit.
async fn authorize_provider(call: &mut CallContext, action: Action, question: Option<Question>) -> Result<Permit> {
    let authorization = authorize(call, &call.policy, action).await?.into_result()?;
    if let Some(question) = question {
        request_approval(call, question).await?;
    }

    Ok(Permit::new(authorization))
}

/// Succeeds only with an approval that the policy accepts and that is in the audit log.
async fn request_approval(call: &mut CallContext, question: Question) -> Result<()> {
    let (requester, since) = (call.create_requester(), Instant::now());
    let answer = tokio::select! {
        biased;
        answer = requester.resolve_question(question) => Some(answer),
        () = call.client.wait_until_cancelled() => None,
    };
    call.start_time += since.elapsed();
    let outcome = answer.ok_or_else(|| call.session.create_cancellation_error())??;
    call.record.set_approval(outcome.verdict.is_ok(), outcome.answerer, outcome.approver);
    outcome.verdict.map_err(|why| BrokerError::NotRun(ErrorCode::NotApproved, why))
}
