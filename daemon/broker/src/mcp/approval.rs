//! The content that a user approves for a workspace's server: its entry, and the scripts that its command runs.

use std::path::PathBuf;
use std::slice;

use paddock_policy::Action;

use crate::error::Result;
use crate::extensions::server_settings::{ServerSettings, Transport};
use crate::extensions::source::quote_words;
use crate::process::scripts::authorize_line;
use crate::session_context::SessionContext;

const MAX_SCRIPTS_SHOWN: usize = 20;

pub struct ServerContent {
    pub shown: String,
    pub hash: String,
    /// Each script's path and hash.
    pub scripts: Vec<(PathBuf, String)>,
}

impl ServerContent {
    pub async fn from_settings(session: &SessionContext, settings: &ServerSettings) -> Result<Self> {
        let mut lines = vec![settings.format_summary()];
        if let Transport::Stdio { directory: Some(directory), .. } = &settings.transport {
            lines.push(format!("in {directory}"));
        }
        lines.extend(
            settings.values.iter().map(|(name, value)| format!("with {name}={}", quote_words(slice::from_ref(value)))),
        );
        let variable_names = Vec::from_iter(settings.list_variables());
        lines.extend(
            (!variable_names.is_empty())
                .then(|| format!("It gets these variables of yours: {}", variable_names.join(", "))),
        );

        let scripts = list_scripts(session, settings).await?;
        let bytes: Vec<_> = scripts.iter().map(|(path, hash)| (path.as_os_str().as_encoded_bytes(), hash)).collect();
        let hash = blake3::hash(serde_json::json!([lines, settings.access, bytes]).to_string().as_bytes()).to_string();
        let names: Vec<_> = scripts.iter().take(MAX_SCRIPTS_SHOWN).map(|(path, _)| path.to_string_lossy()).collect();
        // Shown first, so that a long entry cannot push it out of view. Stored approvals hash the earlier order.
        lines.rotate_right(usize::from(!variable_names.is_empty()));
        lines.extend((!names.is_empty()).then(|| format!("It runs {}", names.join(", "))));
        Ok(Self { shown: lines.join("\n"), hash, scripts })
    }
}

/// Variables are requested only after the approval, so each has its default value here.
async fn list_scripts(session: &SessionContext, settings: &ServerSettings) -> Result<Vec<(PathBuf, String)>> {
    let expanded = settings.expand_defaults(&session.workspace.to_string_lossy());
    let Ok(ServerSettings { transport: Transport::Stdio { words, directory }, .. }) = expanded else {
        return Ok(Vec::new());
    };
    let line = directory.map_or(String::new(), |directory| format!("cd {} && ", quote_words(&[directory])))
        + &quote_words(&words);
    let scripts = authorize_line(session, &session.get_policy(), Action::RunShell { line: line.clone() }, &line, false)
        .await?
        .analysis
        .map_or_default(|analysis| analysis.scripts);
    Ok(scripts.into_iter().filter_map(|script| Some((script.path?, script.hash))).collect())
}
