//! `audit verify`.

use paddock_proto::v1::{AuditReport, VerifyAuditRequest};
use serde_json::json;

use super::source::LogSource;
use paddock_client::{Client, Daemon, escape};

use crate::{
    args::Options,
    error::{Context, Result},
    terminal,
};

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// A head hash that was printed earlier, which the log must still hold; may be repeated
    #[arg(long = "head", value_name = "HASH")]
    heads: Vec<blake3::Hash>,
    #[command(flatten)]
    log: LogSource,
}

pub async fn verify_log(args: VerifyArgs, options: &Options) -> Result<u8> {
    let report = match args.log.open_directory()? {
        Some(directory) => paddock_audit::verify_chain(&directory, &args.heads).context("cannot read the audit log")?,
        None => {
            let request = VerifyAuditRequest { heads: args.heads.iter().map(ToString::to_string).collect() };
            let send_request = async |mut client: Client| Ok(client.verify_audit(request.clone()).await?);
            Daemon::locate(options.socket.as_deref())?.send_request(send_request).await?.into_inner()
        }
    };
    let AuditReport { mut problems, further_problems, records, files, first_seq, last_seq, head } = report;
    problems.extend((further_problems > 0).then(|| format!("and {further_problems} more")));
    let is_intact = problems.is_empty();
    if options.json {
        terminal::print_json(&json!({
            "ok": is_intact, "problems": problems, "records": records, "files": files,
            "first_seq": first_seq, "last_seq": last_seq, "head": head,
        }))?;
    } else {
        let summary = match is_intact {
            true => format!("The log is intact: records {first_seq} to {last_seq}.\nhead {head}"),
            false => "The log is NOT intact.".into(),
        };
        terminal::print(&escape::text(
            &problems.into_iter().chain([summary]).map(|line| line + "\n").collect::<String>(),
        ))?;
    }
    Ok((!is_intact).into())
}
