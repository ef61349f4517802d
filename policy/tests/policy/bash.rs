//! Differential test against bash: an allowed line runs no program that the analysis missed, and a read-only line
//! leaves its directory unchanged. The programs are stubs that log their invocation.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use fastrand::Rng;
use paddock_policy::*;

use crate::support::*;

/// Templates: `@` is a command and `%` is a word. The fullwidth forms are literals. Templates without either come
/// first.
const COMMANDS: &str = include_str!("lines/commands.txt");
const WORDS: &str = include_str!("lines/words.txt");

/// Fragments that are inserted into a generated line, to provoke differences between the two parsers.
const NOISE: [&str; 32] = [
    "'", "\"", "\\", "\\\n", "\n", "#", " ", " #", "`", "$", "$(", ")", "(", "{", "}", "${", ";", "&", "|", "<", "<<",
    "E", "\nE\n", "$'", "[", "]", "=", "\t", "!", "-", ";bad;", "$(bad)",
];

const STUBS: [&str; 3] = ["good", "fine", "bad"];

pub fn generate_line(random: &mut Rng) -> String {
    let mut line = expand_template(random, '@', 3);
    for _ in 0..random.usize(..3) {
        let offset = line.floor_char_boundary(random.usize(..=line.len()));
        match random.u8(..4) {
            0 if offset < line.len() => drop(line.remove(offset)),
            _ => line.insert_str(offset, NOISE[random.usize(..NOISE.len())]),
        }
    }
    line
}

fn expand_template(random: &mut Rng, placeholder: char, depth: usize) -> String {
    let templates: Vec<_> = if placeholder == '@' { COMMANDS } else { WORDS }.lines().collect();
    let plain = templates.iter().take_while(|template| !template.contains(['@', '%'])).count();
    let template = templates
        [if depth == 0 || random.u8(..5) == 0 { random.usize(..plain) } else { random.usize(..templates.len()) }];
    let expand = |character| match character {
        '@' | '%' => expand_template(random, character, depth.saturating_sub(1)),
        '⏎' => "\n".into(),
        '＠' => "@".into(),
        '％' => "%".into(),
        _ => character.to_string(),
    };
    template.chars().map(expand).collect()
}

pub fn scale_iterations(default_count: usize) -> usize {
    default_count * std::env::var("PADDOCK_TEST_EFFORT").map_or(1, |effort| effort.parse().unwrap())
}

#[test]
fn no_allowed_line_runs_a_program_that_the_analysis_missed() {
    let root = tempfile::tempdir().unwrap();
    let (stubs, work, record) = (root.path().join("bin"), root.path().join("work"), root.path().join("record"));
    fs::create_dir(&stubs).unwrap();
    for name in STUBS {
        fs::write(stubs.join(name), format!("#!/bin/sh\necho {name} >>'{}'\n", record.display())).unwrap();
        fs::set_permissions(stubs.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let policy = resolve_policy("commands.read_only = ['good', 'fine', 'bash', 'sh', 'trap']");
    let (mut random, mut stub_run_count, mut missed) = (Rng::with_seed(1), 0, Vec::new());
    let lines = std::iter::repeat_with(|| generate_line(&mut random));
    let evaluated = lines.map(|line| (policy.evaluate_command(&line, &mut Files(&[("f", "bad\n")])), line));
    for (evaluation, line) in
        evaluated.filter(|(evaluation, _)| evaluation.decision == Decision::Allow).take(scale_iterations(600))
    {
        fs::create_dir_all(&work).unwrap();
        fs::write(work.join("f"), "bad\n").unwrap();
        fs::write(&record, "").unwrap();
        let mut bash = Command::new("timeout");
        bash.args(["-s", "KILL", "1", "bash", "-c", &line]).current_dir(&work).env_clear();
        bash.env("PATH", format!("{}:/usr/bin:/bin", stubs.display())).env("HOME", &work);
        // Reading standard error to EOF also waits for background jobs.
        bash.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).output().unwrap();

        let executed = fs::read_to_string(&record).unwrap();
        let is_seen =
            |name: &str| evaluation.parts.iter().any(|part| part.words.first().is_some_and(|actual| actual == name));
        let is_unchanged =
            fs::read_dir(&work).unwrap().count() == 1 && fs::read(work.join("f")).is_ok_and(|text| text == b"bad\n");
        if !executed.lines().all(is_seen) || !is_unchanged {
            missed.push(format!("{line:?} ran {executed:?}; directory unchanged: {is_unchanged}"));
            fs::remove_dir_all(&work).unwrap();
        }
        stub_run_count += usize::from(!executed.is_empty());
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
    assert!(stub_run_count > 100, "only {stub_run_count} lines ran a stub");
}
