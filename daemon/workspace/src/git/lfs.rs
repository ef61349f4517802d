//! What Paddock knows about git-lfs.

use bstr::ByteSlice;

/// Whether `content` is the hook that git-lfs installs as `name`. It runs nothing but git-lfs, and without it a push
/// omits the large files. Its error message differs between versions.
pub fn is_standard_hook(name: &[u8], content: &[u8]) -> bool {
    let ending = [b"\"; exit 2; }\ngit lfs ", name, b" \"$@\"\n"].concat();
    let rest = content.strip_prefix(b"#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { ");
    let message = rest.and_then(|rest| rest.strip_suffix(ending.as_slice())).and_then(|command| {
        command.strip_prefix(b"echo >&2 \"").or_else(|| command.strip_prefix(br#"printf >&2 "\n%s\n\n" ""#))
    });
    ["pre-push", "post-checkout", "post-commit", "post-merge"].iter().any(|hook| hook.as_bytes() == name)
        && message.is_some_and(|message| message.replace("\\n", "").find_byteset(b"\"$`\\\n").is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_with_any_other_command_is_not_standard() {
        let is_standard = |message: &str| {
            let start = "#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { echo >&2";
            is_standard_hook(
                b"pre-push",
                format!("{start} \"{message}\"; exit 2; }}\ngit lfs pre-push \"$@\"\n").as_bytes(),
            )
        };
        assert!(is_standard(r"\n'git-lfs' was not found.\n"));
        for message in ["$(x)", "`x`", "\"; }; x; { \"", "\\"] {
            assert!(!is_standard(message), "{message}");
        }
    }
}
