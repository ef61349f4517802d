//! Tests the file tools on real directories. There is no sandbox, so the tools alone enforce what is asserted.

mod paths;
mod reading;
mod searching;
mod writing;

use std::fs;
use std::path::{Path, PathBuf};

use paddock_proto::v1::ErrorCode;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{FileToolOutput, Guard, Request, Workspace};

/// Hides every entry named `secret`, and protects `conf/locked`.
pub struct TestGuard;

impl Guard for TestGuard {
    fn get_hidden_reason(&self, path: &Path, _: bool) -> Option<String> {
        path.iter().any(|name| name == "secret").then(|| "It is hidden.".into())
    }

    fn get_unwritable_reason(&self, path: &Path, _: bool) -> Option<String> {
        path.starts_with("conf/locked").then(|| "It is protected.".into())
    }

    fn get_pinned_reason(&self, path: &Path) -> Option<String> {
        (path == Path::new("conf")).then(|| "It holds a protected path.".into())
    }
}

/// A workspace named `app`. Its parent is a temporary directory for files outside the workspace.
struct Fixture {
    root: PathBuf,
    output_limit: usize,
    _directory: TempDir,
}

impl Fixture {
    fn with_files(files: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap().join("app");
        fs::create_dir(&root).unwrap();
        let fixture = Self { root, output_limit: 16_000, _directory: directory };
        files.iter().for_each(|(path, content)| fixture.write(path, content));
        fixture
    }

    fn get_path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.get_path(path).parent().unwrap()).unwrap();
        fs::write(self.get_path(path), content).unwrap();
    }

    fn create_symlink(&self, path: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.get_path(path)).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.get_path(path)).unwrap()
    }

    fn list_names(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.get_path(directory)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn run(&self, tool: &str, arguments: Value) -> FileToolOutput {
        let request = parse_request(tool, arguments);
        let output = Workspace::open(&self.root, &TestGuard, self.output_limit).unwrap().run_tool(request);
        assert!(output.text.chars().count() <= self.output_limit);
        output
    }

    #[track_caller]
    fn run_successfully(&self, tool: &str, arguments: Value) -> String {
        self.run_expecting(ErrorCode::Unspecified, tool, arguments)
    }

    #[track_caller]
    fn run_expecting(&self, code: ErrorCode, tool: &str, arguments: Value) -> String {
        let output = self.run(tool, arguments.clone());
        assert_eq!(output.error, i32::from(code), "{tool} {arguments}: {}", output.text);
        output.text
    }
}

pub(crate) fn parse_request(tool: &str, arguments: Value) -> Request {
    let variant: String = tool.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
    serde_json::from_value(json!({variant: arguments})).unwrap()
}
