//! Reads records from the daemon, or from a copy of its log.

use std::{fs::File, path::PathBuf, time::Duration};

use clap::Args;
use jiff::{Span, Timestamp, ZonedDateTime, civil};
use paddock_audit::{Directory, EventType, Filter, Reader, Record, split_lines};
use paddock_client::{Client, Daemon};
use paddock_proto::v1::AuditQuery;

use crate::{
    args::Options,
    error::{Context, Result},
    terminal,
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct LogSource {
    /// Read the log's files in this directory, without a daemon
    #[arg(long = "log", value_name = "DIR")]
    directory: Option<PathBuf>,
}

#[derive(Args)]
pub struct QueryArgs {
    /// Only this account, by name or number
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// From this time on: 2h or 7d ago, today, 14:30, 2027-01-04, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

impl QueryArgs {
    pub fn build_query(&self) -> AuditQuery {
        AuditQuery {
            user: self.user.clone().unwrap_or_default(),
            since_micros: self.since.map(Timestamp::as_microsecond),
            until_micros: self.until.map(Timestamp::as_microsecond),
            ..AuditQuery::default()
        }
    }
}

impl LogSource {
    pub fn open_directory(&self) -> Result<Option<Directory>> {
        let Some(path) = &self.directory else { return Ok(None) };
        let operation = format!("cannot read the audit log in {}", path.display());
        let directory = Directory::from(File::open(path).context(&operation)?);
        match directory.is_empty().context(&operation)? {
            true => Err("no file there is named audit-N.jsonl").context(operation),
            false => Ok(Some(directory)),
        }
    }

    /// Passes complete lines to `handle_batch`, with whether they are the first of a file.
    pub async fn read_batches(
        &self,
        options: &Options,
        query: AuditQuery,
        mut handle_batch: impl FnMut(&[u8], bool) -> Result<()>,
    ) -> Result<()> {
        let Some(directory) = self.open_directory()? else {
            let send_request = async |mut client: Client| Ok(client.read_audit(query.clone()).await?);
            let mut batches = Daemon::locate(options.socket.as_deref())?.send_request(send_request).await?.into_inner();
            while let Some(batch) = batches.message().await? {
                handle_batch(&batch.lines, batch.starts_file)?;
            }
            return Ok(());
        };
        let (follow, filter) = (query.follow, Filter::new(query, None));
        let mut reader = Reader::new(directory, filter.since());
        loop {
            match reader.read_batch().context("cannot read the audit log")? {
                Some(batch) => handle_batch(&filter.select_lines(&batch.lines), batch.starts_file.is_some())?,
                None if follow => tokio::time::sleep(POLL_INTERVAL).await,
                None => return Ok(()),
            }
        }
    }
}

/// Returns the value of `AuditQuery::types`.
pub fn convert_types(types: &[EventType]) -> Vec<String> {
    types.iter().map(|event_type| <&str>::from(event_type).into()).collect()
}

/// Skips corrupt lines, with a warning.
pub fn parse_records(batch: &[u8]) -> impl Iterator<Item = Record> {
    split_lines(batch).filter_map(|line| {
        let record = Record::parse(line);
        if record.is_none() {
            warn_about_corrupt_line();
        }
        record
    })
}

pub fn warn_about_corrupt_line() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| terminal::print_notice("lines that are not records were skipped; see `paddock audit verify`"));
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    parse_relative_time(text, &ZonedDateTime::now())
        .ok_or("expected a time such as 2h, 7d, today, 14:30, 2027-01-04 or 2027-01-04T14:30Z")
}

fn parse_relative_time(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let to_timestamp = |time: civil::DateTime| now.time_zone().to_timestamp(time).ok();
    match text.trim() {
        "today" => to_timestamp(now.date().into()),
        "yesterday" => to_timestamp(now.date().yesterday().ok()?.into()),
        text => text
            .parse()
            .ok()
            .or_else(|| to_timestamp(text.parse().ok()?))
            .or_else(|| to_timestamp(now.date().to_datetime(text.parse().ok().filter(|_| text.contains(':'))?)))
            .or_else(|| Some(now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_local_and_absolute_times_are_parsed() {
        let now: ZonedDateTime = "2027-01-04T12:00+02:00[+02:00]".parse().unwrap();
        for (text, expected) in [
            ("2h", "2027-01-04T08:00:00Z"),
            ("7 days ago", "2026-12-28T10:00:00Z"),
            ("30m", "2027-01-04T09:30:00Z"),
            ("yesterday", "2027-01-02T22:00:00Z"),
            ("09:15", "2027-01-04T07:15:00Z"),
            ("2027-01-01", "2026-12-31T22:00:00Z"),
            ("2027-01-01 10:00", "2027-01-01T08:00:00Z"),
            ("2027-01-01T10:00Z", "2027-01-01T10:00:00Z"),
        ] {
            assert_eq!(parse_relative_time(text, &now).unwrap().to_string(), expected, "{text}");
        }
        assert!(["", "12", "soon", "2027-13-01"].iter().all(|text| parse_relative_time(text, &now).is_none()));
    }
}
