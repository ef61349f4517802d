//! Copies the user's package mirrors into generated files and variables, without their credentials.

mod filter;
mod formats;
mod managers;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

use paddock_messages::Variables;
use paddock_proto::mirrors::find_value_kind;
use paddock_sys::paths;
use serde_json::{Map, Value};

use self::managers::{CARGO, HOME_SETTINGS, NPM, Settings};
use super::Plan;

/// Has the generated files, at their paths relative to a home directory.
pub const MIRRORS: &str = "/sandbox/mirrors";

const MAX_FILE_BYTES: usize = 256 << 10;

/// The paths, relative to the sandbox's home, at which it may get a copy of a file in `MIRRORS`.
pub fn list_home_files() -> impl Iterator<Item = &'static str> {
    HOME_SETTINGS.iter().map(|settings| settings.path)
}

impl Plan {
    pub(super) fn add_mirrors(&mut self, client: &Variables) {
        for settings in HOME_SETTINGS {
            self.add_settings_file(settings, client, Path::new(MIRRORS));
        }
        // Cargo and npm also read a file outside the home, which applies even if the home has its own settings.
        self.add_settings_file(&CARGO, client, Path::new("/"));
        let npmrc = Path::new(MIRRORS).join(NPM.path);
        if self.files.contains_key(&npmrc) {
            self.variables.insert("NPM_CONFIG_GLOBALCONFIG".into(), npmrc.display().to_string());
        }
        for (name, value) in client {
            let sanitized = find_value_kind(name).and_then(|kind| filter::sanitize_text(value, kind));
            self.variables.extend(sanitized.map(|value| (name.clone(), value)));
        }
    }

    fn add_settings_file(&mut self, settings: &Settings, client: &Variables, directory: &Path) {
        let mut merged = Map::new();
        for template in settings.sources {
            let Some(source) = self.expand_source(template, client) else { continue };
            // A parser's message could quote a credential, so the notice has none.
            let selected = match paths::read_small_file(&source, MAX_FILE_BYTES) {
                Ok(bytes) => read_mirrors(settings, &bytes).ok_or_else(|| "it has a syntax error".into()),
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(error.to_string()),
                Err(_) => continue,
            };
            let selected = selected.unwrap_or_else(|cause| {
                self.notices.push(format!("the package mirrors in {} do not apply: {cause}", source.display()));
                Map::new()
            });
            if !selected.is_empty() {
                // Only a new sandbox updates the home's copy, so a reverted edit must not match an idle sandbox.
                self.host_state.push(format!("{:?}", source.metadata().and_then(|it| it.modified()).ok()));
                merge_tables(&mut merged, selected);
            }
        }
        if !merged.is_empty() {
            self.files.insert(directory.join(settings.path), settings.format.write_document(&merged).into());
        }
    }

    /// `template` lists alternatives, separated by `|`. The first whose variable is set applies.
    fn expand_source(&self, template: &str, client: &Variables) -> Option<PathBuf> {
        template.split('|').find_map(|alternative| {
            let mut components = alternative.split('/');
            let base = match components.next()? {
                "HOME" => self.host_home.clone(),
                "XDG_CONFIG_HOME" => self.get_config_home(client),
                variable => client.get(variable).filter(|value| !value.is_empty())?.into(),
            };
            // A relative path is relative to the client's directory, which is normally the workspace.
            Some(components.fold(self.workspace.join(base), |path, component| path.join(component)))
        })
    }
}

/// Returns the mirror settings in a file, or `None` if it has a syntax error.
fn read_mirrors(settings: &Settings, bytes: &[u8]) -> Option<Map<String, Value>> {
    let document = settings.format.parse_document(bytes)?;
    let mut selected = filter::select_keys(&document, settings.keys);
    (settings.remove_incomplete)(&mut selected);
    Some(selected)
}

fn merge_tables(table: &mut Map<String, Value>, overrides: Map<String, Value>) {
    for (key, value) in overrides {
        match (table.entry(key).or_insert(Value::Null), value) {
            (Value::Object(inner), Value::Object(value)) => merge_tables(inner, value),
            (entry, value) => *entry = value,
        }
    }
}
