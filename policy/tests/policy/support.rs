use std::net::IpAddr;
use std::path::{Path, PathBuf};

use paddock_policy::*;

pub fn create_account() -> Account {
    Account {
        name: "ada".into(),
        uid: 1000,
        groups: vec!["staff".into(), "students".into()],
        home: "/home/ada".into(),
        real_home: None,
    }
}

pub fn parse_document(name: &str, text: &str) -> Document {
    Document::parse(name, text.as_bytes()).unwrap_or_else(|error| panic!("{error}"))
}

pub fn resolve_layers(base: &str, layers: &[&str]) -> Policy {
    let layers: Vec<_> = layers.iter().map(|text| vec![parse_document("layer.toml", text)]).collect();
    Policy::resolve(&[parse_document("p.toml", base)], &layers, &create_account()).unwrap()
}

pub fn resolve_policy(text: &str) -> Policy {
    resolve_layers(text, &[])
}

pub fn resolve_preset(name: &str) -> Policy {
    Policy::resolve(&[Document::preset(name).unwrap()], &[], &create_account()).unwrap()
}

/// A workspace at /w with the given file names and contents.
pub struct Files<'a>(pub &'a [(&'a str, &'a str)]);

impl Context for Files<'_> {
    fn get_workspace(&self) -> &Path {
        Path::new("/w")
    }

    fn has_input(&self) -> bool {
        false
    }

    fn read_script(&mut self, path: &Path) -> ScriptText {
        let file = self.0.iter().find(|(name, _)| Path::new(name) == path);
        let is_directory = self.0.iter().any(|(name, _)| Path::new(name).starts_with(path));
        file.map_or(if is_directory { ScriptText::Directory } else { ScriptText::Missing }, |(_, text)| {
            ScriptText::Found(text.as_bytes().to_vec())
        })
    }
}

pub fn evaluate_line(policy: &Policy, line: &str) -> CommandEvaluation {
    policy.evaluate_command(line, &mut Files(&[]))
}

pub fn authorize(policy: &Policy, action: Action) -> Verdict {
    policy.authorize(&action, &mut Files(&[])).into()
}

pub fn evaluate_path(policy: &Policy, path: &str) -> Verdict {
    authorize(policy, Action::PredictPath { path: path.into() })
}

pub fn evaluate_endpoint(policy: &Policy, endpoint: &str) -> Verdict {
    authorize(policy, Action::PredictEndpoint { endpoint: endpoint.into() })
}

pub fn evaluate_tool(policy: &Policy, source: ToolSource, provider: &str, tool: Option<&str>) -> Verdict {
    let (provider, tool) = (provider.into(), tool.map(String::from));
    authorize(policy, Action::CallProviderTool { source, provider, tool, access: Access::Read })
}

pub fn can_load_server(policy: &Policy, server: &str) -> bool {
    let action = Action::LoadProvider { source: ToolSource::Mcp, provider: server.into(), access: Access::Read };
    authorize(policy, action).decision != Decision::Deny
}

pub fn open_session(policy: &Policy, workspace: &Path, reserved_paths: &[PathBuf]) -> Result<(), Refusal> {
    let action = Action::OpenSession { reserved_paths: reserved_paths.into() };
    policy.authorize(&action, &mut EmptyWorkspace(workspace)).into_result().map(drop)
}

/// Whether `address` is reachable even if it belongs to this machine, which only an exact `network.allow` entry permits.
pub fn is_address_listed(policy: &Policy, address: IpAddr, port: u16) -> bool {
    policy.check_address((address, port).into(), || true).is_none()
}
