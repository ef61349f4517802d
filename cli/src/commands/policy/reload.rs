//! `policy reload`.

use clap::Args;
use paddock_proto::v1::{ReloadPolicyRequest, ReloadPolicyResponse};
use serde_json::json;

use crate::terminal::view::format_count;
use paddock_client::{Client, Daemon, escape};

use crate::{
    args::Options,
    error::{Error, Result},
    session::read_user_policy,
    terminal,
};

#[derive(Args)]
pub struct ReloadArgs {}

pub async fn reload_policy(_: ReloadArgs, options: &Options) -> Result<u8> {
    if !options.policy.is_empty() || !options.preset.is_empty() {
        return Err(Error::Usage(
            "a reload reads the files in force again, so it takes no --policy or --preset".into(),
        ));
    }
    let request = ReloadPolicyRequest { user_policy: read_user_policy()? };
    let send_request = async |mut client: Client| Ok(client.reload_policy(request.clone()).await?);
    let ReloadPolicyResponse { policy_hash, files, tests, warnings, kept_sessions, ended_sessions } =
        Daemon::locate(options.socket.as_deref())?.send_request(send_request).await?.into_inner();
    if options.json {
        terminal::print_json(&json!({
            "policy": policy_hash, "files": files, "tests": tests, "warnings": warnings,
            "kept_sessions": kept_sessions, "ended_sessions": ended_sessions,
        }))?;
        return Ok(0);
    }
    warnings.iter().for_each(|warning| terminal::print_notice(format_args!("warning: {warning}")));
    let files = if files.is_empty() { "the default preset".into() } else { files.join(", ") };
    let (tests, sessions) = (format_count(tests, "test"), format_count(kept_sessions, "open session"));
    let mut text = format!("reloaded {files} ({policy_hash:.12}): {tests} passed, and it now binds {sessions}\n");
    text.extend(ended_sessions.iter().map(|id| format!("ended session {id}, which cannot go on under it\n")));
    terminal::print(&escape::text(&text)).map(|()| 0)
}
