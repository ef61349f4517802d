//! Requests the daemon to load skills, plugins and MCP servers, including the user's.

use paddock_proto::{
    extensions,
    v1::{Extension, ExtensionKind, ExtensionState, ListToolsRequest, LoadExtensions, Start},
};

use crate::{
    cancellation::Cancellation,
    dirs,
    error::{Error, Result},
    session::Session,
};

impl Session {
    /// Reloads all extensions, or only those that could provide `only_tool`.
    pub async fn load_extensions(
        &self,
        only_tool: Option<&str>,
        cancellation: &Cancellation,
    ) -> Result<Vec<Extension>> {
        let user = Some(extensions::of_user(&dirs::get_config_directory()?));
        let load = LoadExtensions { user, only_tool: only_tool.unwrap_or_default().into() };
        let start = Start { tool: "load_extensions".into(), load_extensions: Some(load.into()), ..Start::default() };
        let result = self.call_tool(start, &mut (), cancellation).await?;
        cancellation.check()?;
        if result.is_error {
            return Err(Error::LoadExtensions(result.text));
        }
        cancellation.run_until_cancelled(self.list_extensions()).await
    }

    /// Loads all extensions. Each load failure becomes a notice instead of an error.
    pub async fn load_extensions_with_notices(&self, cancellation: &Cancellation) -> Result<()> {
        match self.load_extensions(None, cancellation).await {
            Ok(loaded) => {
                for extension in loaded
                    .iter()
                    .filter(|extension| extension.state() != ExtensionState::Off && !extension.problem.is_empty())
                {
                    self.frontend.show_notice(&format!(
                        "{} {} ({}): {}",
                        get_kind_name(extension.kind()),
                        extension.name,
                        extension.source,
                        extension.problem
                    ));
                }
            }
            Err(error @ Error::LoadExtensions(_)) => self.frontend.show_notice(&error.to_string()),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub async fn list_extensions(&self) -> Result<Vec<Extension>> {
        let request = ListToolsRequest { session_id: self.info.session_id.clone() };
        Ok(self.client.clone().list_extensions(request).await?.into_inner().extensions)
    }
}

/// Whether `tool` is in the namespace of skills, plugins or MCP servers.
pub fn is_extension_tool(tool: &str) -> bool {
    tool == "load_skill" || ["mcp__", "plugin__"].iter().any(|prefix| tool.starts_with(prefix))
}

pub fn get_kind_name(kind: ExtensionKind) -> &'static str {
    match kind {
        ExtensionKind::Skill => "skill",
        ExtensionKind::Plugin => "plugin",
        ExtensionKind::Server => "server",
        ExtensionKind::Unspecified => "extension",
    }
}
