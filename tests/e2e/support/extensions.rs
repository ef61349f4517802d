//! Helpers to install skills, plugins and MCP servers and to query their state.

use std::{path::PathBuf, process::Command};

use serde_json::Value;

use super::{CommandOutput, RunCommand, TestEnvironment};

impl TestEnvironment {
    /// Resolves `path` against the user's config directory.
    pub fn resolve_config_path(&self, path: &str) -> PathBuf {
        self.home.join(".config/paddock").join(path)
    }

    /// Copies `examples/KIND` into the user's config directory.
    pub fn install_examples(&self, kind: &str) {
        std::fs::create_dir_all(self.resolve_config_path("")).unwrap();
        let examples = format!("{}/examples/{kind}", env!("CARGO_MANIFEST_DIR"));
        Command::new("cp").args(["-r", &examples]).arg(self.resolve_config_path("")).run().assert_ok();
    }

    pub fn list_extensions(&self, flags: &[&str]) -> CommandOutput {
        self.build_paddock(&["extensions", "--json"]).args(flags).run()
    }
}

impl CommandOutput {
    /// Asserts that `paddock extensions --json` listed `name` in `state`, and returns its `problem` field.
    #[track_caller]
    pub fn assert_extension(&self, name: &str, state: &str) -> String {
        let json = self.parse_json();
        let is_match = |item: &&Value| item["name"] == name && item["state"] == state;
        let found = json["extensions"].as_array().and_then(|all| all.iter().find(is_match));
        found.unwrap_or_else(|| panic!("no extension {name} in state {state}: {self:?}"))["problem"]
            .as_str()
            .unwrap()
            .into()
    }
}
