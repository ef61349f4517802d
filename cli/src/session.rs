//! Opens the session that the command-line options describe.

use std::{
    env,
    fs::File,
    io::{self, ErrorKind, Read},
    path::{self, Path},
};

use paddock_client::{
    Cancellation, Daemon, Session, approval::Approver, dirs, environment::collect_session_environment,
};
use paddock_policy::{Document, SourceFile};
use paddock_proto::v1::{AddedDirectory, OpenSessionRequest, PolicyFile, PolicySource, policy_source::Source};

use crate::{
    args::Options,
    error::{Context, Error, Result},
    terminal::frontend::Terminal,
};

const MAX_POLICY_BYTES: u64 = 1 << 20;

/// Builds the request for the session that `options` describe.
pub fn build_open_request(options: &Options) -> Result<OpenSessionRequest> {
    let files = options.policy.iter().map(|path| read_policy(path).context(format_read_error(path)));
    build_request(options, files.collect::<Result<_>>()?)
}

/// Builds the request for a draft policy, including its policy.d directory, as `policy check` and the daemon read it.
pub fn build_draft_request(options: &Options) -> Result<OpenSessionRequest> {
    let mut files = Vec::new();
    for path in &options.policy {
        files.extend(
            Document::read_files(path)
                .map_err(|error| Error::Failed(error.to_string()))?
                .into_iter()
                .map(to_policy_source),
        );
    }
    build_request(options, files)
}

fn build_request(options: &Options, files: Vec<PolicySource>) -> Result<OpenSessionRequest> {
    let config = dirs::get_config_directory()?;
    let presets = options.preset.iter().map(|name| PolicySource { source: Some(Source::Preset(name.clone())) });

    // The workspace may exist only on the daemon's host, so it is not opened or canonicalized here.
    let workspace = options.workspace.as_ref().map_or_else(env::current_dir, path::absolute);
    Ok(OpenSessionRequest {
        workspace: to_utf8_path(&workspace.context("cannot find the current directory")?)?,
        added_directories: options.add_dir.iter().map(|it| parse_added_directory(it)).collect::<Result<_>>()?,
        policy: presets.chain(files).collect(),
        user_policy: read_user_policy()?,
        environment: collect_session_environment(),
        goal: String::new(),
        allowed_hosts: options.allow_host.clone(),
        reserved_paths: vec![to_utf8_path(&config)?, to_utf8_path(&dirs::get_state_directory()?)?],
    })
}

/// Parses `DIR[:ro]`. A relative `DIR` starts at the current directory.
pub fn parse_added_directory(argument: &Path) -> Result<AddedDirectory> {
    let text = to_utf8_path(argument)?;
    let (path, read_only) = text.strip_suffix(":ro").map_or((text.as_str(), false), |path| (path, true));
    let path = path::absolute(path).context(format!("cannot add the directory {text:?}"))?;
    Ok(AddedDirectory { path: to_utf8_path(&path)?, read_only })
}

/// Reads the user's policy.toml, if it exists.
pub fn read_user_policy() -> Result<Option<PolicySource>> {
    let path = dirs::get_config_directory()?.join("policy.toml");
    match read_policy(&path) {
        // A dangling symlink is an error, not an absent policy.
        Err(error) if is_absent(&error) && !path.is_symlink() => Ok(None),
        read => read.map(Some).context(format_read_error(&path)),
    }
}

fn format_read_error(path: &Path) -> String {
    format!("cannot read the policy {}", path.display())
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn read_policy(path: &Path) -> io::Result<PolicySource> {
    let mut content = Vec::new();
    if File::open(path)?.take(MAX_POLICY_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_POLICY_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(to_policy_source((path.display().to_string(), content)))
}

fn to_policy_source((name, content): SourceFile) -> PolicySource {
    PolicySource { source: Some(Source::File(PolicyFile { name, content: content.into() })) }
}

fn to_utf8_path(path: &Path) -> Result<String> {
    path.to_str().map(String::from).ok_or_else(|| Error::Failed(format!("the path {path:?} is not UTF-8")))
}

/// Opens a session that may prompt for approvals on the terminal.
pub async fn open_session(
    options: &Options,
    request: OpenSessionRequest,
    cancellation: &Cancellation,
) -> Result<Session> {
    open_session_with(&Terminal::INTERACTIVE, options, request, cancellation).await
}

pub async fn open_session_with(
    terminal: &'static Terminal,
    options: &Options,
    request: OpenSessionRequest,
    cancellation: &Cancellation,
) -> Result<Session> {
    let session = open_session_without_ports(terminal, options, request, cancellation).await?;
    cancellation.run_until_cancelled(session.publish_ports(&options.publish)).await?;
    Ok(session)
}

/// Ignores `--publish`, for a session that replaces one which still has the ports.
pub async fn open_session_without_ports(
    terminal: &'static Terminal,
    options: &Options,
    request: OpenSessionRequest,
    cancellation: &Cancellation,
) -> Result<Session> {
    let daemon = Daemon::locate(options.socket.as_deref())?;
    let approver = Approver { approves_all: options.yes, prefixes: options.approve.clone() };
    let open = async {
        let session = Session::open(&daemon, request, approver, terminal).await?;
        session.add_credentials(&options.credential).await.map(|()| session)
    };
    Ok(cancellation.run_until_cancelled(open).await?)
}
