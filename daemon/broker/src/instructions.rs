//! What a model is told about its session. It contains no time, so that a provider can cache it.

use paddock_policy::ScriptText;

use crate::error::Result;
use crate::process::scripts::read_script;
use crate::runtime::run_blocking;
use crate::session::CallScope;
use crate::session_context::SessionContext;

const MAX_NAME_BYTES: usize = 100;

pub async fn build_instructions(scope: CallScope) -> Result<String> {
    let (session, policy) = (&scope.session, scope.get_policy());
    let (git_state, system) = (describe_git_state(session).await?, read_system_name(session).await?);
    let workspace = session.workspace.clone();
    let rules = run_blocking(move || policy.describe_for_model(&workspace)).await?;
    Ok(format!(
        "The workspace is {} ({git_state}). Paths are relative to it.\n\
         Calls run in a sandbox on {system}, {}, without root privileges. The policy checks each command of a line:\n\
         {rules}\n\
         If a call is refused, do what the result suggests or tell the user; do not try to get around the refusal.",
        paddock_messages::text::format_path(&session.workspace),
        std::env::consts::ARCH,
    ))
}

async fn describe_git_state(session: &SessionContext) -> Result<String> {
    Ok(match read_script(session, ".git".into()).await? {
        ScriptText::Directory => {
            let head = read_text(session, ".git/HEAD").await?;
            // With reftable, HEAD names this placeholder.
            match head
                .trim_end()
                .strip_prefix("ref: refs/heads/")
                .filter(|name| *name != ".invalid" && is_plain(name, ""))
            {
                Some(branch) => format!("a git repository, initially on the branch {branch}"),
                None => "a git repository".into(),
            }
        }
        ScriptText::Missing => "not the root of a git repository".into(),
        _ => "a git work tree".into(),
    })
}

async fn read_system_name(session: &SessionContext) -> Result<String> {
    let release = read_text(session, "/etc/os-release").await?;
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).map(|name| name.trim_matches('"'));
    Ok(name.filter(|name| is_plain(name, " ()")).unwrap_or("Linux").into())
}

/// Returns an empty string if the sandbox cannot read `path`.
async fn read_text(session: &SessionContext, path: &str) -> Result<String> {
    Ok(match read_script(session, path.into()).await? {
        ScriptText::Found(content) => String::from_utf8_lossy_owned(content),
        _ => String::new(),
    })
}

/// Whether `name`, which comes from the sandbox, is too plain to pass for instructions.
fn is_plain(name: &str, extra_characters: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.chars().all(|it| it.is_alphanumeric() || "-_./+".contains(it) || extra_characters.contains(it))
}
