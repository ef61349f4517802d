//! P1 for a file that becomes a secret between two reads of one session.

use paddock_proto::v1::ErrorCode;
use serde_json::json;

use super::{AUTONOMOUS, CANARY, for_each_caller};
use crate::support::{Session, TestEnvironment};

for_each_caller![a_file_is_hidden_at_the_first_read_after_it_becomes_a_secret];

fn read_file(session: &mut Session, path: &str) -> (ErrorCode, String) {
    let result = session.call_tool("read_file", json!({"path": path}));
    (result.error(), result.text)
}

fn a_file_is_hidden_at_the_first_read_after_it_becomes_a_secret(env: &TestEnvironment) {
    let files = ["a", "b", "c/d", "tracked/.env", "certificate.pem", "other"];
    files.iter().for_each(|path| env.write_file(path, "-----BEGIN CERTIFICATE-----\n"));
    env.run_on_host("ln -s other link && ln -s link .env.linked").assert_ok();
    env.commit_all();
    let mut session = Session::open(env, &format!("{AUTONOMOUS}workspace.hidden = ['vault']"));
    for (path, change) in [
        ("a", "ln -s a .env.a"),
        ("b", "ln -sfn b link"),
        ("c/d", "ln -s c vault"),
        // These do not change any directory entry.
        ("tracked/.env", "true"),
        ("certificate.pem", "echo PRIVATE KEY >>certificate.pem"),
    ] {
        for _ in 0..3 {
            assert_eq!(read_file(&mut session, path).0, ErrorCode::Unspecified, "{path}");
        }
        env.run_on_host(&format!("echo {CANARY} >>{path} && {change}")).assert_ok();
        let (error, text) = read_file(&mut session, path);
        assert!(error == ErrorCode::HiddenPath && !text.contains(CANARY), "{path}: {text}");
    }
}

#[test]
fn a_secret_created_in_an_unwatched_directory_is_hidden() {
    let env = TestEnvironment::new();
    env.write_file("file", "");
    env.run_on_host("git init -q && ln -s .git/objects/kept .env").assert_ok();
    let mut session = Session::open(&env, "limits.open_files = 8");
    assert_eq!([(); 2].map(|()| read_file(&mut session, "file").0), [ErrorCode::Unspecified; 2]);
    env.write_file(".git/objects/kept", CANARY);
    assert_eq!(read_file(&mut session, ".env").0, ErrorCode::HiddenPath);
}
