//! Values that could be misread are errors, and one run reports them all.

use paddock_policy::*;

use crate::support::*;

fn list_errors(text: &str) -> Vec<PolicyError> {
    check_files(Vec::new(), [Ok(("p.toml".into(), text.into()))]).err().map_or_default(PolicyError::into_vec)
}

#[test]
fn an_ambiguous_value_is_an_error_with_a_hint() {
    for (text, expected_hint) in [
        ("audit.retention = 90", "add a unit"),
        ("audit.retention = '90'", "add a unit"),
        ("undo.max_age = 14", "add a unit"),
        ("audit.retention = '6M'", "minutes or months"),
        ("audit.retention = '1y 6m'", "minutes or months"),
        ("limits.timeout = '6 M'", "minutes or months"),
        ("filesystem.read = ['/scratch/$USER']", "${USER}"),
        ("filesystem.hidden = ['private']", "below / or ~/"),
        ("filesystem.hidden = ['/data/${HOME}']", "${USER}"),
        ("workspace.hidden = ['~/private']", "filesystem.hidden"),
        ("workspace.hidden = ['/scratch/${USER}']", "filesystem.hidden"),
        ("workspace.hidden = ['/data/private']\nfilesystem.read = ['/data']", "filesystem.hidden"),
        ("workspace.protected = ['/data/*/x']\ngroups.a.filesystem.write = ['/data/${USER}']", "filesystem.hidden"),
        ("workspace.secrets = ['/etc/app/*.conf']", "\"./etc/app/*.conf\""),
        ("commands.deny = ['git push –force']", "typographic dash"),
        ("test = [{ path = 'x', expect = 'ask', approver = 'user:a' }]", "test of a command"),
    ] {
        let errors = list_errors(text);
        assert!(errors.len() == 1 && errors[0].hint().unwrap().contains(expected_hint), "{text}: {errors:#?}");
    }
    assert_eq!(
        list_errors("workspace.hidden = ['/build', './etc/x', '/database']\nfilesystem.read = ['/data', '/']"),
        []
    );
}

#[test]
fn an_age_is_read_in_months_and_years_and_shown_unambiguously() {
    for (text, expected_minutes) in [("6 months", 262_800), ("1y", 525_600), ("12mo", 525_600), ("90 min", 90)] {
        let original = resolve_policy(&format!("audit.retention = '{text}'"));
        assert_eq!(original.audit().retention.unwrap().as_secs(), expected_minutes * 60);
        assert_eq!(resolve_policy(&original.to_toml()).audit(), original.audit());
    }
    assert_eq!(resolve_policy("limits.timeout = 90").limits().timeout.as_secs(), 90);
}

#[test]
fn every_error_is_reported_in_one_run() {
    let text = "extends = 'strikt'\n[limits]\ntimeout = 30s\nmemmory = 1\n[commands]\ndeny = ['a *', 'b', 'c |']\n\
                [users.a.network]\nallow = ['https://x']\n[profiles.new]\nread_only = true\n[workspace]\nhidden = ['/etc/x']";
    let positions: Vec<_> = list_errors(text).iter().map(PolicyError::position).collect();
    let located = [(1, 11), (3, 11), (4, 1), (6, 9), (6, 21), (8, 10)].map(Some);
    assert_eq!(positions, [&located[..], &[None, Some((12, 12))]].concat());

    let errors = list_errors(&format!("commands.deny = [{}]", "1,".repeat(100_000)));
    assert_eq!((errors.len(), errors[100].message()), (101, "only the first 100 errors are reported"));
}

#[test]
fn a_diagnostic_shows_the_span_the_message_and_the_hint() {
    let rendered = Document::parse("p.toml", b"[limits]\nmemmory = 1\nfoo = 1").unwrap_err().to_string();
    let expected = "p.toml:2:1: unknown key `memmory`\n  |\n2 | memmory = 1\n  | ^^^^^^^\n  |\n  \
                    = help: did you mean `memory`?\nerror: p.toml:3:1: unknown key `foo`\n";
    assert!(rendered.starts_with(expected), "{rendered}");
}

#[test]
fn a_diagnostic_has_no_password_and_no_control_character() {
    for text in [
        "network.upstream_proxy = 'socks5://ada:hunter2@proxy.example.org'",
        "network.upstream_proxy = 'ada:x hunter2@proxy.example.org:x'",
        "network.upstream_proxy = \"http://ada:hunter2",
        "network.upstream_proxy = http://ada:hunter2@proxy.example.org",
        "network.upstream_proxi = 'http://ada:a@hunter2@proxy.example.org'",
        "network = { alow = 1, upstream_proxy = 'http://ada:hunter2@proxy.example.org' }",
        "network.upstream_proxy = '''\nada:hunter2@proxy.example.org\x1b[2K'''",
        "'\u{202e}' = \"\x1b[2K\x07\"",
    ] {
        let error = Document::parse("p\x1b.toml", text.as_bytes()).unwrap_err();
        let rendered = error.to_string();
        assert!(!format!("{rendered}{error:?}").contains("hunter2"), "{rendered}");
        assert!(rendered.chars().all(|c| c == '\n' || c.is_ascii() && !c.is_control()), "{rendered:?}");
    }
}

#[test]
fn a_blank_file_is_an_error() {
    for text in ["", " \r\n\t\n", "\u{feff}\n"] {
        assert!(list_errors(text)[0].message().contains("the file is empty"), "{text:?}");
    }
    assert_eq!(list_errors("version = 1"), []);
}
