//! The files that configure git in the sandbox.

/// The system config of git in the sandbox.
pub const CONFIG: &str = "/sandbox/git/config";

/// Holds the user's `ignore` and `attributes` files. A worker adds `config`, which selects each repository's rules for
/// hidden files.
pub const RULES: &str = "/sandbox/git/rules";

/// A read-only file with `NOTICE`, which is mounted over hidden settings files.
pub const COMMENT_MASK: &str = "/sandbox/masks/comment";

pub const NOTICE: &[u8] = b"# Paddock hides this file's content. Ask the user for what you need from it.\n";

/// The name of a clean filter that ignores its input and outputs the index's copy of the file.
pub const TRACKED_FILTER: &str = "paddock-hidden";

/// The name of a filter that fails for `COMMENT_MASK`, and passes any other file through.
pub const UNTRACKED_FILTER: &str = "paddock-mask";

/// The name of a filter that keeps a protected file out of a commit if git could not update it.
pub const PROTECTED_FILTER: &str = "paddock-protected";

/// The settings for read-only commands. A worker that may write mounts `COMMENT_MASK` over it.
pub const READ_ONLY_CONFIG: &str = "/sandbox/git/read-only";

const PROTECTED_FILTER_SCRIPT: &str = "/sandbox/git/clean-protected.sh";

/// Each path with its content. Paddock's settings take precedence over `user_settings`.
pub fn generate_files(user_settings: &[u8], has_lfs_filter: bool) -> [(&'static str, Vec<u8>); 4] {
    [
        (CONFIG, [user_settings, format_settings().as_bytes()].concat()),
        (READ_ONLY_CONFIG, format_read_only_settings(has_lfs_filter).into()),
        (COMMENT_MASK, NOTICE.into()),
        (PROTECTED_FILTER_SCRIPT, include_bytes!("clean-protected.sh").into()),
    ]
}

fn format_settings() -> String {
    // Automatic maintenance runs in a process that outlives the command, and would be killed halfway.
    format!(
        r#"[safe]
	directory = *
[maintenance]
	auto = false
[core]
	excludesFile = {RULES}/ignore
	attributesFile = {RULES}/attributes
[filter "{TRACKED_FILTER}"]
	clean = git cat-file blob :0:%f
[filter "{UNTRACKED_FILTER}"]
	clean = "[ ./%f -ef {COMMENT_MASK} ] || exec cat; echo %f is hidden and cannot be added >&2; exit 1"
	smudge = cat
	required = true
[filter "{PROTECTED_FILTER}"]
	clean = sh {PROTECTED_FILTER_SCRIPT} %f
	smudge = cat
	required = true
[include]
	path = {READ_ONLY_CONFIG}
	path = {RULES}/config
"#
    )
}

/// git-lfs stores each file that `git status` compares, and a read-only command can write only scratch directories.
fn format_read_only_settings(has_lfs_filter: bool) -> String {
    // A repository that defines the filter itself overrides it, and uses `lfs.storage`.
    let filter = r#"[filter "lfs"]
	process = "d=$(mktemp -d) && trap 'rm -rf $d' EXIT && git -c lfs.storage=$d lfs filter-process"
"#;
    format!("[lfs]\n\tstorage = /var/tmp/git-lfs\n{}", if has_lfs_filter { filter } else { "" })
}
