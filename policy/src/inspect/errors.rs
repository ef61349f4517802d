//! Validation of a whole policy, including the errors that appear only after its documents are merged.

use crate::account::USER_PLACEHOLDER;
use crate::format::keys::Key;
use crate::format::{Contents, MAX_ERRORS, reject_blank_file};
use crate::{Account, Document, Policy, PolicyError, SYSTEM_DIRECTORIES, SourceFile};

const WORKSPACE_PATTERN_KEYS: [Key; 5] =
    [Key::Hidden, Key::Protected, Key::Reviewed, Key::Secrets, Key::PossibleSecrets];

/// A pattern below one of these or of `SYSTEM_DIRECTORIES` is assumed to be meant as an absolute path.
const OTHER_ABSOLUTE_PREFIXES: [&str; 3] = ["/proc", "/root/*", "/home/*/*"];

/// Bounds the comparisons for each pattern, because a workspace's policy is untrusted input.
const MAX_COMPARED_GRANTS: usize = 1000;

/// Parses the files of a base policy, which follow `presets`. The error covers every error in every file.
pub fn check_files(
    presets: Vec<Document>,
    files: impl IntoIterator<Item = Result<SourceFile, PolicyError>>,
) -> Result<Vec<Document>, PolicyError> {
    let (mut documents, mut errors) = (presets, Vec::new());
    for file in files {
        match file.and_then(|(name, bytes)| reject_blank_file(&name, &bytes).map(|()| (name, bytes))) {
            Ok((name, bytes)) => {
                let (document, file_errors) = Document::parse_partially(&name, &bytes);
                documents.push(document);
                errors.extend(file_errors);
            }
            Err(error) => errors.push(error),
        }
    }
    let mut merge_errors = Vec::new();
    for account in list_accounts(&documents) {
        let result = Policy::resolve(&documents, &[], &account).err();
        let found = result.into_iter().chain(check_patterns(&documents, &[], &account).err());
        for error in found.flat_map(PolicyError::into_vec) {
            if merge_errors.len() < MAX_ERRORS && !merge_errors.contains(&error) {
                merge_errors.push(error);
            }
        }
    }
    PolicyError::combine(errors.into_iter().chain(merge_errors)).map(|()| documents)
}

/// Returns one account for the top-level tables, and one for each group and user table.
fn list_accounts(documents: &[Document]) -> impl Iterator<Item = Account> {
    let named = documents.iter().flat_map(|Document(file)| {
        let groups = file.groups.keys().map(|name| Account::for_group(name));
        groups.chain(file.users.keys().map(|name| Account::for_user(name)))
    });
    [Account::anonymous()].into_iter().chain(named)
}

/// Rejects the workspace patterns that look like absolute paths: they are relative to the workspace, so they would
/// silently match nothing. The arguments are those of `Policy::resolve`.
pub fn check_patterns(base: &[Document], layers: &[Vec<Document>], account: &Account) -> Result<(), PolicyError> {
    let list_entries = |keys: &'static [Key]| {
        let files = base.iter().chain(layers.iter().flatten()).map(|Document(file)| &**file);
        files.flat_map(move |file: &Contents| {
            let lists = file
                .list_sections(account)
                .flat_map(move |it| keys.iter().filter_map(|key| it.items.get_key_value(key)));
            lists.flat_map(move |(key, list)| list.value.iter().map(move |item| (file, *key, item)))
        })
    };
    let anchored = list_entries(&WORKSPACE_PATTERN_KEYS).filter(|(.., item)| item.value.starts_with('/'));
    let errors = anchored.filter_map(|(file, key, item)| {
        let granted = list_entries(&[Key::Read, Key::Write, Key::Roots]).map(|(.., grant)| grant.value.as_str());
        let mut directories =
            SYSTEM_DIRECTORIES.iter().copied().chain(OTHER_ABSOLUTE_PREFIXES).chain(granted.take(MAX_COMPARED_GRANTS));
        let directory = directories.find(|directory| points_into(&item.value, directory))?;
        let message = format!("{key} is relative to the workspace, but this pattern points into {directory}");
        let hint = format!(
            "to hide a path outside the workspace, list it in filesystem.hidden; for one inside, write \".{}\"",
            crate::error::to_excerpt(&item.value)
        );
        Some(file.create_diagnostic(item.origin.line, &item.value, message).with_hint(hint))
    });
    PolicyError::combine(errors.take(MAX_ERRORS))
}

fn points_into(pattern: &str, directory: &str) -> bool {
    let mut names = pattern.split('/').filter(|name| !name.is_empty());
    let mut parents = directory.split('/').filter(|name| !name.is_empty()).enumerate().peekable();
    let is_variable = |name: &str| name.contains('*') || name.contains(USER_PLACEHOLDER);
    directory.starts_with('/')
        && parents.peek().is_some()
        && parents.all(|(index, parent)| {
            names.next().is_some_and(|name| name == parent || index > 0 && (is_variable(name) || is_variable(parent)))
        })
}
