//! Verifies the hash chain from its first record to its last.

use std::io;

use paddock_proto::v1::AuditReport;

use crate::chain::{Envelope, Head, compute_hash, has_other_version};
use crate::directory::{Directory, format_file_name};
use crate::event::{Event, EventType};
use crate::reader::{Reader, split_lines};
use crate::record::Record;

const MAX_PROBLEMS: usize = 100;

#[derive(Default)]
struct Verifier {
    report: AuditReport,
    head: Option<Head>,
    file_number: u64,
    line_number: u64,
    /// According to the `log_expired` records, every record before this `seq` has expired.
    kept_from: u64,
    unmatched_heads: Vec<blake3::Hash>,
}

/// `heads` are earlier head hashes, which the chain must still contain. Only they reveal a truncated or rewritten log.
pub fn verify_chain(directory: &Directory, heads: &[blake3::Hash]) -> io::Result<AuditReport> {
    let mut verifier = Verifier { kept_from: 1, unmatched_heads: heads.into(), ..Verifier::default() };
    let mut reader = Reader::new(directory.clone(), None);
    while let Some(batch) = reader.read_batch()? {
        if let Some(file_number) = batch.starts_file {
            (verifier.file_number, verifier.line_number) = (file_number, 0);
            verifier.report.files += 1;
        }
        split_lines(&batch.lines).for_each(|line| verifier.verify_line(line));
    }
    let Verifier { mut report, head, kept_from, unmatched_heads, .. } = verifier;
    match head {
        Some(head) => (report.last_seq, report.head) = (head.seq, head.hash.to_string()),
        None => report.problems.push("the log holds no record".into()),
    }
    if report.first_seq > kept_from {
        report.problems.insert(0, format!("at the start: {}", describe_gap(kept_from, report.first_seq)));
    }
    report.problems.extend(unmatched_heads.iter().map(|hash| {
        format!("no record has the hash {hash}: the log was truncated or rewritten, or that record expired")
    }));
    Ok(report)
}

impl Verifier {
    fn verify_line(&mut self, line: &[u8]) {
        self.line_number += 1;
        let Some(Envelope { head, type_name, body, .. }) = Envelope::parse(line) else {
            return self.add_problem(match has_other_version(line) {
                true => "this record is in the format of another version of Paddock".into(),
                false => "this line is not a record".into(),
            });
        };
        let mut declared_previous = None;
        if let Ok(EventType::LogStarted | EventType::LogExpired) = type_name.parse() {
            match Record::parse(line).map(|record| record.event) {
                Some(Event::LogStarted(started)) => declared_previous = blake3::Hash::from_hex(started.previous).ok(),
                Some(Event::LogExpired(expired)) => self.kept_from = self.kept_from.max(expired.kept_from),
                _ => {}
            }
        }
        self.report.records += 1;
        let previous = match self.head {
            Some(last) if head.seq <= last.seq => {
                return self.add_problem(format!("record {} is out of order: it follows {}", head.seq, last.seq));
            }
            Some(last) if head.seq == last.seq + 1 => Some(last.hash),
            Some(last) => {
                self.add_problem(describe_gap(last.seq + 1, head.seq));
                declared_previous
            }
            None => {
                self.report.first_seq = head.seq;
                Some(declared_previous.unwrap_or(Head::EMPTY.hash))
            }
        };
        if previous.is_some_and(|previous| compute_hash(&previous, body) != head.hash) {
            self.add_problem(format!(
                "record {} does not match its hash: it or the previous one was changed",
                head.seq
            ));
        }
        self.unmatched_heads.retain(|hash| *hash != head.hash);
        self.head = Some(head);
    }

    fn add_problem(&mut self, problem: String) {
        if self.report.problems.len() < MAX_PROBLEMS {
            self.report.problems.push(format!(
                "{}:{}: {problem}",
                format_file_name(self.file_number),
                self.line_number
            ));
        } else {
            self.report.further_problems += 1;
        }
    }
}

fn describe_gap(first_missing: u64, next_present: u64) -> String {
    match next_present - first_missing {
        1 => format!("record {first_missing} is missing here"),
        _ => format!("records {first_missing} to {} are missing here", next_present - 1),
    }
}
