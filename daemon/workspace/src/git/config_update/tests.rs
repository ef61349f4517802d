use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use super::*;
use crate::git::redact::{Format, redact_file};

const ORIGIN: &str = "[remote \"origin\"]\n\turl = https://bob:CANARY@example.org/r.git\n";

struct Fixture {
    directory: tempfile::TempDir,
    real: PathBuf,
}

impl Fixture {
    fn new(content: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let real = directory.path().canonicalize().unwrap().join("config");
        fs::write(&real, content).unwrap();
        Self { directory, real }
    }

    fn read_config(&self) -> String {
        fs::read_to_string(&self.real).unwrap()
    }

    /// Runs `git config` with each of `commands` on a redacted copy, and saves the result. Returns the messages.
    fn save(&self, commands: &[&str]) -> String {
        let (content, copy) = (fs::read(&self.real).unwrap(), self.directory.path().join("copy"));
        let from = redact_file(&content, Format::Config, None).unwrap_or(content);
        fs::write(&copy, &from).unwrap();
        commands.iter().for_each(|command| run_git_config(&copy, command));
        let foreign_remotes = &if from.contains_str("include") { ["included".into()].into() } else { BTreeSet::new() };
        let rules = RemoteRules { foreign_remotes, is_guarded_repository: &|path| path.ends_with("guarded.git") };
        let directory = File::open(self.directory.path()).unwrap();
        save_changes(directory.as_fd(), "config", &from, &fs::read(copy).unwrap(), &rules).unwrap().join("; ")
    }
}

fn run_git_config(file: &Path, command: &str) {
    Command::new("git").args(["config", "-f"]).arg(file).args(command.split(' ')).output().unwrap();
}

#[test]
fn keeps_comments_layout_and_passwords() {
    let fixture = Fixture::new(&format!("# top\n[user]\n  Name=A ; who\n\n# next\n{ORIGIN}[pull]\n\tff = only"));
    assert_eq!(fixture.save(&["user.email a#b", "--unset pull.ff", "branch.w.remote origin"]), "");
    let added = "[branch \"w\"]\n\tremote = origin\n";
    assert_eq!(
        fixture.read_config(),
        format!("# top\n[user]\n  Name=A ; who\n\temail = \"a#b\"\n\n# next\n{ORIGIN}{added}")
    );
}

#[test]
fn refuses_what_would_run_a_program_or_redirect_a_push() {
    let original =
        format!("[core]\n\thooksPath = h\n[include]\n\tpath = i\n{ORIGIN}\tfetch = +a:refs/remotes/origin/a\n");
    for (command, reason) in [
        ("core.pager x", "names a program"),
        ("--unset core.hooksPath", "names a program"),
        ("--add include.path x", "names a program"),
        ("remote.new.url ext::x", "names a program"),
        ("remote.new.url other://example.org/", "names a program"),
        ("remote.origin.vcs x", "not among"),
        ("url.https://other.example.org/.insteadOf https://example.org/", "not among"),
        ("remote.origin.mirror true", "not among"),
        ("remote.origin.push +HEAD:main", "not among"),
        ("--add remote.origin.fetch +refs/*:refs/*", "not among"),
        ("lfs.url https://other.example.org/", "not among"),
        ("commit.gpgSign false", "not among"),
        ("remote.origin.url https://example.org/other.git", "the user's remote"),
        ("remote.origin.pushurl https://example.org/other.git", "the user's remote"),
        ("remote.included.url https://example.org/other.git", "the user's remote"),
        ("--remove-section remote.origin", "the user's remote"),
        ("remote.https://example.org/r.git.url https://other.example.org/", "could be a URL"),
        ("remote.new.url /elsewhere", "a local remote"),
        ("branch.main.remote https://other.example.org/r.git", "a plain `git push`"),
        ("remote.pushDefault missing", "not in the saved config"),
    ] {
        let fixture = Fixture::new(&original);
        let messages = fixture.save(&[command]);
        assert!(messages.contains("was not saved") && messages.contains(reason), "{command}: {messages}");
        assert_eq!(fixture.read_config(), original, "{command}");
    }
}

#[test]
fn a_sessions_remote_is_the_default_only_on_a_host_of_the_users() {
    let fixture = Fixture::new(ORIGIN);
    let messages =
        fixture.save(&["remote.up.url https://x:SECRET@other.example.org/", "remote.fork.url git@example.org:f"]);
    assert!(messages.contains("remote.up.url is now https://other.example.org/,"), "{messages}");
    assert!(fixture.save(&["branch.w.remote up", "branch.w.merge refs/heads/w"]).contains("a plain `git push`"));
    assert!(!fixture.read_config().contains("branch"));
    assert_eq!(fixture.save(&["branch.w.remote fork"]), "");
    assert!(fixture.save(&["remote.fork.url https://other.example.org/"]).contains("a plain `git push`"));
    assert!(fixture.save(&["--remove-section remote.fork"]).contains("still tracks"));
    assert_eq!(
        fixture.save(&["--remove-section remote.fork", "--remove-section remote.up", "--unset branch.w.remote"]),
        ""
    );
    assert_eq!(fixture.read_config(), ORIGIN);

    for url in ["https://other.example.org/", "guarded.git"] {
        let messages = Fixture::new("").save(&[&format!("remote.origin.url {url}"), "branch.w.remote origin"]);
        assert!(!messages.contains("not saved"), "{messages}");
    }
}

#[test]
fn a_restore_keeps_later_edits_and_is_idempotent() {
    let fixture = Fixture::new(&format!("[user]\n\tname = A\n{ORIGIN}"));
    let before = read_snapshot(&fixture.real);
    fixture.save(&["user.name B", "pull.ff only", "remote.up.url https://example.org/up.git"]);
    let after = read_snapshot(&fixture.real);
    assert!(!after.contains_str("CANARY"));
    run_git_config(&fixture.real, "user.name C");
    let edited = fixture.read_config();
    for dry_run in [true, false, false] {
        assert_eq!(restore_snapshot(&fixture.real, &after, &before, dry_run).unwrap(), ["user.name"]);
        assert_eq!(
            fixture.read_config(),
            if dry_run { edited.clone() } else { format!("[user]\n\tname = C\n{ORIGIN}") }
        );
    }
}

#[test]
fn agrees_with_git_on_random_edits() {
    let mut random = fastrand::Rng::with_seed(9);
    let names = ["user.name", "branch.a.merge", "branch.b\"\\.merge", "branch.a.description", "color.ui"];
    for start in [
        "",
        "\u{feff}[user] name=A\r\n[color]\r\nui\r\n",
        "[branch.a]\nmerge=x\\\ny #c\n[user]\n[branch \"a\"]\nmerge=z",
    ] {
        let fixture = Fixture::new(start);
        for _ in 0..25 {
            let (name, value) = (random.choice(names).unwrap(), random.choice(["v", "a;b", "\"q\n", "\t"]).unwrap());
            let commands = [
                format!("--add {name} {value}"),
                format!("--replace-all {name} {value}"),
                format!("--unset-all {name}"),
            ];
            let command = random.choice(&commands).unwrap();
            assert_eq!(fixture.save(&[command]), "");
            let [actual, expected] =
                ["config", "copy"].map(|name| fs::read(fixture.directory.path().join(name)).unwrap());
            assert!(list_changes(&actual, &expected).unwrap().is_empty(), "{command}: {}", actual.as_bstr());
        }
    }
}
