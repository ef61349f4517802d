//! What the daemon is told about this process: selected environment variables and redirected output files.

use std::{
    collections::HashMap,
    env, fs, io,
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
    sync::LazyLock,
};

use nix::sys::stat::{SFlag, fstat};
use paddock_proto::mirrors::{PATH_VARIABLES, VALUE_VARIABLES, matches_name};

/// Model provider credentials. They are never sent to the daemon, even if a policy or an MCP server requests them.
const CREDENTIAL_VARIABLES: &[&str] = &[
    "AI_GATEWAY_API_KEY",
    "ANTHROPIC_ADMIN_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_API_KEY",
    "AZURE_OPENAI_AD_TOKEN",
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_KEY",
    "CEREBRAS_API_KEY",
    "CLAUDE_CODE_OAUTH_REFRESH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CODEX_API_KEY",
    "COHERE_API_KEY",
    "DASHSCOPE_API_KEY",
    "DEEPSEEK_API_KEY",
    "FIREWORKS_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "GROQ_API_KEY",
    "LITELLM_API_KEY",
    "MISTRAL_API_KEY",
    "MOONSHOT_API_KEY",
    "OLLAMA_API_KEY",
    "OPENAI_ADMIN_KEY",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
    "TOGETHER_API_KEY",
    "XAI_API_KEY",
];

pub fn is_credential_variable(name: &str) -> bool {
    CREDENTIAL_VARIABLES.contains(&name)
}

/// The variables from which the daemon locates toolchains and sets the locale.
const SESSION_VARIABLES: &[&str] = &[
    "PATH",
    "HOME",
    "PWD",
    "TERM",
    "TZ",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "XDG_CONFIG_HOME",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
    // From these, the daemon determines which files the user's git would execute. They are not passed to commands.
    "GIT_CONFIG_*",
    "GIT_TEMPLATE_DIR",
    "GIT_SSH",
    "GIT_SSH_COMMAND",
    "GIT_ASKPASS",
    "GIT_EDITOR",
    "GIT_SEQUENCE_EDITOR",
    "GIT_PAGER",
    "GIT_EXTERNAL_DIFF",
    "GIT_PROXY_COMMAND",
    "XDG_DATA_HOME",
    "XDG_CACHE_HOME",
    "PLAYWRIGHT_BROWSERS_PATH",
    "PNPM_HOME",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "PYENV_VERSION",
    "JAVA_HOME",
];

pub fn collect_session_environment() -> HashMap<String, String> {
    let value_variables = VALUE_VARIABLES.iter().map(|(name, _)| name);
    collect_variables(&SESSION_VARIABLES.iter().chain(PATH_VARIABLES).chain(value_variables).collect::<Vec<_>>())
}

/// Returns the workspace-relative files that stdout and stderr are redirected to, as after `> run.log`.
pub(crate) fn find_output_files(workspace: &str) -> Vec<String> {
    // Checks the file type first, because the first access to /proc is slow.
    fn find_redirect_target(stream: impl AsFd + AsRawFd) -> Option<PathBuf> {
        (fstat(&stream).ok()?.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFREG.bits()).then_some(())?;
        fs::read_link(format!("/proc/self/fd/{}", stream.as_raw_fd())).ok()
    }
    static TARGETS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        find_redirect_target(io::stdout()).into_iter().chain(find_redirect_target(io::stderr())).collect()
    });
    TARGETS.iter().filter_map(|path| Some(path.strip_prefix(workspace).ok()?.to_str()?.into())).collect()
}

/// Returns the environment variables that match `names`, except credentials. `NAME*` matches a prefix.
pub(crate) fn collect_variables(names: &[impl AsRef<str>]) -> HashMap<String, String> {
    let is_selected =
        |name: &str| names.iter().any(|pattern| matches_name(pattern.as_ref(), name)) && !is_credential_variable(name);
    env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| is_selected(name))
        .collect()
}
