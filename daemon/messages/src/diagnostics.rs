//! The error messages in a command's output that the sandbox may have caused.

use crate::sandbox::Limit;

#[derive(Clone, Copy, PartialEq)]
pub enum ErrorSignature {
    Denied,
    ReadOnly,
    Busy,
    Missing,
    Forbidden,
    Offline,
    NoRepository,
    NoSpace,
    NoProgram,
    ShadowMemory,
    PnpmStore,
    Struck(Limit),
}

/// The C library's words for an error and some tools' own, in lower case. An error's name counts only as a whole word.
const SIGNS: &[(ErrorSignature, &[&str])] = &[
    (ErrorSignature::ReadOnly, &["read-only file system", "EROFS"]),
    (ErrorSignature::Busy, &["resource busy", "EBUSY"]),
    (ErrorSignature::Denied, &["permission denied", "EACCES"]),
    (ErrorSignature::Missing, &["no such file or directory", "ENOENT", "executable doesn't exist"]),
    (ErrorSignature::NoProgram, &["command not found", ": not found", "executable file not found"]),
    (ErrorSignature::ShadowMemory, &["sanitizer failed to allocate", "shadowmemoryrange failed", "mmap the shadow"]),
    (ErrorSignature::PnpmStore, &["ERR_PNPM_UNEXPECTED_STORE"]),
    (ErrorSignature::Forbidden, &["operation not permitted", "EPERM", "no new privileges"]),
    (
        ErrorSignature::Offline,
        &["network is unreachable", "ENETUNREACH", "could not resolve", "couldn't resolve", "EAI_AGAIN"],
    ),
    (ErrorSignature::Offline, &["failure in name resolution", "name or service not known", "unknownhostexception"]),
    (ErrorSignature::NoRepository, &["not a git repository", "`pre-commit` not found"]),
    (ErrorSignature::NoRepository, &["alternate object path", "objects/info/alternates"]),
    (ErrorSignature::NoSpace, &["no space left on device", "ENOSPC"]),
    (ErrorSignature::Struck(Limit::Memory), &["memoryerror", "cannot allocate memory", "out of memory", "bad_alloc"]),
    (ErrorSignature::Struck(Limit::Memory), &["memory allocation of", "allocation failed", "memory exhausted"]),
    (
        ErrorSignature::Struck(Limit::Processes),
        &["fork: retry", "fork: resource", "can't start new thread", "cannot fork"],
    ),
    (ErrorSignature::Struck(Limit::Processes), &["blockingioerror: [errno 11]", "spawn eagain"]),
    (ErrorSignature::Struck(Limit::Processes), &["pthread_create failed", "pthread_create: resource"]),
    (ErrorSignature::Struck(Limit::OpenFiles), &["too many open files", "EMFILE"]),
    (ErrorSignature::Struck(Limit::FileSize), &["file too large", "file size limit exceeded", "EFBIG"]),
    (ErrorSignature::Struck(Limit::CpuTime), &["cpu time limit exceeded"]),
];

/// Whether `DiagnoseOutput` could have anything to say.
pub fn has_error_signature(output: &str) -> bool {
    find_error_signature(output).is_some()
}

pub fn find_error_signature(text: &str) -> Option<ErrorSignature> {
    let lower = text.to_ascii_lowercase();
    let words = || text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let shows = |sign: &&str| match sign.starts_with(char::is_uppercase) {
        true => text.contains(sign) && words().any(|word| word == *sign),
        false => lower.contains(sign),
    };
    SIGNS.iter().find(|(_, signs)| signs.iter().any(shows)).map(|(sign, _)| *sign)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_holds_an_errors_name_is_no_sign() {
        let innocent = ["Could not locate Gemfile", "BUNDLE_GEMFILE", "numberOfSamples", "undefined: `pthread_create'"];
        for line in innocent {
            assert!(!has_error_signature(line), "{line}");
        }
        assert!(find_error_signature("Error: EMFILE, open 'a'") == Some(ErrorSignature::Struck(Limit::OpenFiles)));
        assert!(find_error_signature("getaddrinfo EAI_AGAIN example.org") == Some(ErrorSignature::Offline));
        assert!(
            find_error_signature("runtime/cgo: pthread_create failed")
                == Some(ErrorSignature::Struck(Limit::Processes))
        );
    }
}
