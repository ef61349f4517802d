//! `paddock approvals`: pending requests and standing approvals.

use clap::{Args, Subcommand};
use paddock_client::{Client, Daemon, escape};
use paddock_proto::v1::{
    Answerer, ApprovalAnswer, Finding, ListApprovalsRequest, RevokeApprovalsRequest, StandingApproval, WaitingRequest,
};
use serde_json::{Value, json};

use crate::{
    args::{Options, WithOptions},
    error::Result,
    launch::{CommandKind, run_command},
    terminal::{self, approval_text::describe_request},
};

#[derive(Args)]
pub struct Approvals {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    account: AccountArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Show the requests that wait, and your standing approvals [default]
    List(WithOptions<AccountArgs>),
    /// Say yes to a request that waits
    Approve(WithOptions<Approve>),
    /// Say no to a request that waits
    Deny(WithOptions<Deny>),
    /// Take back standing approvals
    Revoke(WithOptions<Revoke>),
}

#[derive(Args)]
struct AccountArgs {
    /// For root: this account's standing approvals
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

#[derive(Args)]
struct Approve {
    /// From `paddock approvals`
    id: String,
}

#[derive(Args)]
struct Deny {
    /// From `paddock approvals`
    id: String,
    /// Goes to the model and into the audit log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Args)]
struct Revoke {
    /// From `paddock approvals`
    #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
    ids: Vec<String>,
    /// All of them, in every workspace
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    account: AccountArgs,
}

pub fn main(mut options: Options, args: WithOptions<Approvals>) -> u8 {
    options.merge(args.options);
    let Approvals { command, account } = args.command_args;
    let user = |later: AccountArgs| later.user.or(account.user).unwrap_or_default();
    match command.unwrap_or_else(|| {
        Command::List(WithOptions { command_args: AccountArgs { user: None }, options: Options::default() })
    }) {
        Command::List(args) => run_command(CommandKind::Other, options, args, async |args, options| {
            list_approvals(user(args), options).await
        }),
        Command::Approve(args) => run_command(CommandKind::Other, options, args, async |args, options| {
            answer_request(args.id, Ok(()), options).await
        }),
        Command::Deny(args) => run_command(CommandKind::Other, options, args, async |args, options| {
            answer_request(args.id, Err(args.reason.unwrap_or_default()), options).await
        }),
        Command::Revoke(args) => {
            run_command(CommandKind::Other, options, args, async |Revoke { ids, all, account }, options| {
                revoke_approvals(RevokeApprovalsRequest { user: user(account), ids, all }, options).await
            })
        }
    }
}

async fn list_approvals(user: String, options: &Options) -> Result<u8> {
    let request = ListApprovalsRequest { user };
    let send = async |mut client: Client| Ok(client.list_approvals(request.clone()).await?);
    let response = Daemon::locate(options.socket.as_deref())?.send_request(send).await?.into_inner();
    if options.json {
        let waiting: Vec<_> = response.waiting.iter().map(pending_to_json).collect();
        let standing: Vec<_> = response.standing.iter().map(standing_to_json).collect();
        return terminal::print_json(&json!({"waiting": waiting, "standing": standing})).map(|()| 0);
    }
    let mut text: String = response.waiting.iter().map(format_pending_request).collect();
    if response.waiting.is_empty() {
        text += "No request is waiting.\n";
    }
    text += match response.standing.is_empty() {
        true => "No standing approvals.\n",
        false => "Standing approvals, which `paddock approvals revoke ID` takes back:\n",
    };
    text.extend(response.standing.iter().map(|approval| format_standing_approval(approval, "  ")));
    terminal::print(&text).map(|()| 0)
}

async fn answer_request(approval_id: String, answer: Result<(), String>, options: &Options) -> Result<u8> {
    let (approved, reason) = (answer.is_ok(), answer.err().unwrap_or_default());
    let answer =
        ApprovalAnswer { approval_id, approved, reason, answerer: Answerer::Person.into(), ..Default::default() };
    let send = async |mut client: Client| Ok(client.answer_approval(answer.clone()).await?);
    let answered = Daemon::locate(options.socket.as_deref())?.send_request(send).await?.into_inner();
    if options.json {
        return terminal::print_json(&json!({"approved": approved, "request": pending_to_json(&answered)})).map(|()| 0);
    }
    let (verb, command) = (if approved { "approved" } else { "denied" }, answered.request.unwrap_or_default().command);
    terminal::print(&(escape::line(&format!("{verb} for {}: {command}", answered.user)) + "\n")).map(|()| 0)
}

async fn revoke_approvals(request: RevokeApprovalsRequest, options: &Options) -> Result<u8> {
    let send = async |mut client: Client| Ok(client.revoke_approvals(request.clone()).await?);
    let revoked = Daemon::locate(options.socket.as_deref())?.send_request(send).await?.into_inner().revoked;
    match options.json {
        true => terminal::print_json(&json!({"revoked": revoked.iter().map(standing_to_json).collect::<Vec<_>>()}))?,
        false => terminal::print(
            &revoked.iter().map(|approval| format_standing_approval(approval, "revoked ")).collect::<String>(),
        )?,
    }
    Ok(0)
}

fn format_pending_request(waiting: &WaitingRequest) -> String {
    let WaitingRequest { user, session_id, workspace, age_seconds, .. } = waiting;
    let request = waiting.request.clone().unwrap_or_default();
    let id = &request.approval_id;
    let heading = format!("Request {id}, from {user} in {workspace} (session {session_id}), {age_seconds} s ago");
    let instruction = match (waiting.may_approve, &*request.approver) {
        (true, _) => format!("  Answer:  paddock approvals approve {id}, or deny {id}"),
        (false, "") => format!("  Waiting: for {user}"),
        (false, approver) => format!("  Waiting: for {approver}"),
    };
    format!("{}{}{}\n\n", escape::line(&heading), describe_request(&request), escape::line(&instruction))
}

fn format_standing_approval(
    StandingApproval { id, workspace, covers, since }: &StandingApproval,
    prefix: &str,
) -> String {
    escape::line(&format!("{prefix}{id}  {since:.10}  {workspace}  {covers}")) + "\n"
}

fn pending_to_json(waiting: &WaitingRequest) -> Value {
    let request = waiting.request.clone().unwrap_or_default();
    let findings = request.findings.iter().map(|Finding { script, line, what, excerpt }| {
json!({"script": script, "line": line, "what": what, "excerpt": excerpt})
});
    json!({
        "id": request.approval_id,
        "user": waiting.user,
        "session": waiting.session_id,
        "workspace": waiting.workspace,
        "age_seconds": waiting.age_seconds,
        "command": request.command,
        "reason": request.reason,
        "rule": request.rule,
        "findings": findings.collect::<Vec<_>>(),
        "approver": (!request.approver.is_empty()).then_some(&request.approver),
        "may_approve": waiting.may_approve,
    })
}

fn standing_to_json(StandingApproval { id, workspace, covers, since }: &StandingApproval) -> Value {
    json!({"id": id, "workspace": workspace, "covers": covers, "since": since})
}
