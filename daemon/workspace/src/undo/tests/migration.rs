//! A store of version 1 keeps its history. postcard writes an enum as its variant's index and a struct as a tuple, which
//! lets this test write that format without its types.

use std::ffi::OsString;
use std::time::SystemTime;

use serde::Serialize;

use super::*;

const STARTED: u8 = 0;
const FINISHED: u8 = 1;
const UNDO: u8 = 4;

fn encode(value: impl Serialize) -> Vec<u8> {
    postcard::to_vec(&value).unwrap()
}

fn encode_file(content: &str) -> Vec<u8> {
    encode((1u8, blake3::hash(content.as_bytes()).as_bytes(), content.len() as u64, 0o644u32))
}

fn encode_change(path: &str, before: Vec<u8>, after: Vec<u8>, reverts: &[u64]) -> Vec<u8> {
    [encode(OsString::from(path)), before, after, encode((None::<OsString>, false, reverts))].concat()
}

fn encode_entry(id: u64, kind: u8, turn: u32, changes: &[Vec<u8>], commits: &[&str]) -> Vec<u8> {
    let call = ("s", u64::from(turn), turn, u64::from(turn), "", "run_shell", "summary");
    let header = encode((id, SystemTime::now(), kind, call, changes.len()));
    let entry = [header, changes.concat(), encode((commits, Vec::<OsString>::new()))].concat();
    [vec![0], cobs::encode_vec(&entry), vec![0]].concat()
}

#[test]
fn version_1_history_keeps_its_undos_exclusions_and_large_objects() {
    let (fixture, large) = (Fixture::with_files(&[("f", "second")]), "x".repeat(3 << 20));
    let (mut index, mut pack) = ([b"paddock undo v1\n".as_slice(), &7u64.to_le_bytes()].concat(), String::new());
    for content in [large.as_str(), "second", "third"] {
        index.extend(blake3::hash(content.as_bytes()).as_bytes());
        index.extend([pack.len(), content.len()].map(|word| (word as u64).to_le_bytes()).as_flattened());
        pack += content;
    }
    let deleted_ignored_file = encode_change("dev.db", encode((4u8, 0u8, false, (9u64, 9i64), 9i64)), vec![0], &[]);
    let first_changes = [deleted_ignored_file, encode_change("f", encode_file(&large), encode_file("second"), &[])];
    let log = [
        encode_entry(10, STARTED, 1, &[], &[]),
        encode_entry(11, STARTED, 2, &[], &[]),
        encode_entry(12, FINISHED, 2, &first_changes, &["1a2b3c4 commit: Fix"]),
        encode_entry(13, FINISHED, 3, &[encode_change("f", encode_file("second"), encode_file("third"), &[])], &[]),
        encode_entry(14, UNDO, 0, &[encode_change("f", encode_file("third"), encode_file("second"), &[13])], &[]),
    ];
    fixture.run_shell("chmod 644 f; mkdir -p ../stores/first");
    for (name, content) in [("index", index), ("pack-7", pack.into()), ("log", log.concat())] {
        fs::write(fixture.store.join(name), content).unwrap();
    }

    for (span, expected) in [(Span::LastUndo, "third"), (Span::Turn, "second")] {
        assert_complete(&fixture.undo(span, 0));
        assert_eq!(fixture.read("f"), expected);
    }
    let report = fixture.undo(Span::Turn, 0);
    assert_notes(&report, &["commit: Fix"]);
    assert!(list_lost_paths(&report) == ["dev.db"] && fixture.read("f") == large);
    assert_eq!(list_lost_paths(&fixture.undo(Span::Turn, 0)), ["."]);
}
