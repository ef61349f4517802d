//! The hash chain, rotation, recovery, expiry and usage accounting.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use paddock_audit::{Event, Identity, Log, Owner, Reader, Record, split_lines, verify_chain};
use paddock_proto::v1::AuditQuery;
use serde_json::json;

use crate::support::{TestLog, append_call, append_text};

#[test]
fn the_chain_continues_across_files_and_restarts() {
    let (test_log, log) = TestLog::create(20);
    drop(log);
    let log = test_log.open_log();
    append_text(&log, Identity::default(), "");
    let report = verify_chain(&test_log.open_directory(), &[]).unwrap();
    assert!(report.problems.is_empty() && report.files > 3, "{report:?}");
    assert_eq!((report.records, report.head), (21 + report.files, log.head().hash.to_string()));
}

#[test]
fn every_changed_byte_is_detected() {
    let (test_log, _log) = TestLog::create(8);
    let file = &test_log.list_files()[0];
    let original = fs::read(file).unwrap();
    for index in 0..original.len() {
        let mut corrupted = original.clone();
        corrupted[index] ^= 1;
        fs::write(file, corrupted).unwrap();
        assert_ne!(test_log.get_problems(), "", "byte {index}");
    }
}

#[test]
fn gaps_and_reorderings_are_reported() {
    let verify_after_edit = |edit: fn(&mut Vec<&str>)| {
        let (test_log, _log) = TestLog::create(20);
        let text = fs::read_to_string(&test_log.list_files()[0]).unwrap();
        let mut lines: Vec<_> = text.split_inclusive('\n').collect();
        edit(&mut lines);
        fs::write(&test_log.list_files()[0], lines.concat()).unwrap();
        test_log.get_problems()
    };
    assert_eq!(verify_after_edit(|lines| _ = lines.remove(2)), "audit-000000000001.jsonl:3: record 3 is missing here");
    assert!(verify_after_edit(|lines| lines.swap(2, 3)).contains(":4: record 3 is out of order"));
    assert!(verify_after_edit(|lines| lines.insert(2, lines[1])).contains("record 2 is out of order"));
    assert!(verify_after_edit(|lines| lines.insert(2, "{}\n")).contains(":3: this line is not a record"));
    assert!(verify_after_edit(|lines| _ = lines.pop()).contains("is missing here"));
    for (index, expected) in [(0, "at the start: records 1 to"), (1, ":1: records ")] {
        let (test_log, _log) = TestLog::create(20);
        fs::remove_file(&test_log.list_files()[index]).unwrap();
        assert!(test_log.get_problems().contains(expected), "{}", test_log.get_problems());
    }
}

#[test]
fn a_saved_head_reveals_truncation() {
    let (test_log, log) = TestLog::create(20);
    assert!(verify_chain(&test_log.open_directory(), &[log.head().hash]).unwrap().problems.is_empty());
    fs::remove_file(test_log.list_files().last().unwrap()).unwrap();
    assert!(verify_chain(&test_log.open_directory(), &[log.head().hash]).unwrap().problems[0].contains("truncated"));
}

#[test]
fn a_crash_at_any_byte_is_recovered_and_recorded() {
    for length in (0..420).step_by(7) {
        let (test_log, _) = TestLog::create(8);
        let last = test_log.list_files().pop().unwrap();
        let bytes = fs::read(&last).unwrap();
        fs::write(&last, &bytes[..length]).unwrap();
        append_text(&test_log.open_log(), Identity::default(), "");
        assert_eq!(test_log.get_problems(), "", "{length}");
        let is_recorded = test_log
            .read_records(AuditQuery::default(), None)
            .iter()
            .any(|record| matches!(record.event, Event::LogRecovered(_)));
        assert_eq!(is_recorded, length > 0 && bytes[length - 1] != b'\n', "{length}");
    }
}

#[test]
fn a_log_of_another_version_is_refused() {
    let (test_log, _) = TestLog::create(0);
    fs::write(&test_log.list_files()[0], "{\"version\":2,\"seq\":1}\n").unwrap();
    assert!(Log::open(test_log.open_directory()).err().unwrap().to_string().contains("another version"));
}

#[test]
fn old_files_expire_and_the_rest_still_verifies() {
    let (test_log, log) = TestLog::create(20);
    let (file_count, later) = (test_log.list_files().len(), Timestamp::now() + SignedDuration::from_hours(2));
    log.expire(later).unwrap();
    log.configure(900, Some(Duration::from_secs(3600)));
    log.expire(Timestamp::now()).unwrap();
    assert_eq!(test_log.list_files().len(), file_count);
    log.expire(later).unwrap();
    assert_eq!((test_log.list_files().len(), &*test_log.get_problems()), (1, ""));
}

#[test]
fn a_reader_follows_the_writer_into_new_files() {
    let (test_log, log) = TestLog::create(0);
    let (mut reader, mut sequence_numbers) = (Reader::new(test_log.open_directory(), None), Vec::new());
    for round in 0..30 {
        append_text(&log, Identity::default(), &"x".repeat(if round == 9 { 100_000 } else { 1 }));
        while let Some(batch) = reader.read_batch().unwrap() {
            sequence_numbers.extend(split_lines(&batch.lines).map(|line| Record::parse(line).unwrap().seq));
        }
    }
    assert_eq!(sequence_numbers, (1..=log.head().seq).collect::<Vec<_>>());
}

#[test]
fn a_closed_file_releases_its_reserve() {
    let (test_log, _log) = TestLog::create(20);
    let files = test_log.list_files();
    assert!(files[..files.len() - 1].iter().all(|file| file.metadata().unwrap().blocks() * 512 < 1 << 20));
}

#[test]
fn usage_survives_a_restart_and_is_returned_by_expiry() {
    let (test_log, log) = TestLog::create(0);
    let owner = Owner { uid: 7, user: "u".into() };
    (0..3).for_each(|_| append_text(&log, Identity::for_account("u", 7), &"x".repeat(100_000)));
    log.sync().unwrap();
    append_text(&log, Identity::for_account("u", 7), "");
    append_call(&log, Identity::for_account("other", 7), json!({"arguments": {"a": 0, "user": "u"}}));
    let used_bytes = log.get_usage(&owner);
    assert!((300_000..302_000).contains(&used_bytes), "{used_bytes}");
    drop(log);

    // Counting this file again would now attribute its record to another uid.
    let first_file = &test_log.list_files()[0];
    let original = fs::read_to_string(first_file).unwrap();
    fs::write(first_file, original.replace(r#""uid":7"#, r#""uid":8"#)).unwrap();
    assert_eq!(test_log.open_log().get_usage(&owner), used_bytes);
    fs::write(first_file, original).unwrap();
    fs::write(first_file.with_extension("usage"), "{\"vers").unwrap();
    let log = test_log.open_log();
    assert_eq!(log.get_usage(&owner), used_bytes);

    log.configure(900, Some(Duration::from_secs(3600)));
    log.expire(Timestamp::now() + SignedDuration::from_hours(2)).unwrap();
    assert_eq!((log.get_usage(&owner), test_log.list_files().len()), (0, 1));
}
