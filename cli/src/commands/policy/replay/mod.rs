//! `policy replay`: evaluates the audit log's decisions under a draft policy.

mod compare;
mod history;
mod report;

use std::path::PathBuf;

use clap::Args;
use paddock_policy::{Account, Document, Policy};
use paddock_proto::v1::AuditQuery;

use self::{history::History, report::Report};
use crate::{
    args::Options,
    commands::audit::{LogSource, QueryArgs, parse_records},
    error::{Error, Result},
};

#[derive(Args)]
pub struct ReplayArgs {
    /// A policy file, read with the policy.d/ beside it
    draft: PathBuf,
    /// List each change as it is found, rather than a few for each account and rule
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    query: QueryArgs,
    #[command(flatten)]
    log: LogSource,
}

pub async fn replay_log(args: ReplayArgs, options: &Options) -> Result<u8> {
    let documents = Document::load(&args.draft);
    let draft = documents.and_then(|draft| Policy::resolve(&draft, &[], &Account::anonymous()).map(|_| draft));
    let mut history = History::new(draft.map_err(|error| Error::Failed(error.to_string()))?);
    let mut report = Report::new(args.all, options.json);
    // A call's session, and its scripts, may have been recorded before `since`.
    let since = args.query.since.map_or_default(|time| format!("{time:.6}"));
    let query = AuditQuery { since_micros: None, ..args.query.build_query() };
    let replay_batch = |batch: &[u8], starts_file| {
        if starts_file {
            history.start_file();
        }
        for record in parse_records(batch) {
            let Some(record) = history.update(record).filter(|record| record.time >= since) else { continue };
            report.add_comparison(&record, history.compare_record(&record));
        }
        report.flush()
    };
    args.log.read_batches(options, query, replay_batch).await?;
    report.print_summary().map(|()| 0)
}
