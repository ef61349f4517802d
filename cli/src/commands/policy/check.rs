//! `policy check` and `policy test`. Both work on files alone, without a daemon.

use std::{
    ffi::CString,
    path::{Path, PathBuf},
};

use clap::Args;
use nix::unistd::{Group, Uid, User, getgrouplist};
use paddock_policy::{Account, Document, PolicyError, Reference, check_files, collect_warnings, run_tests};
use paddock_proto::SYSTEM_POLICY;
use serde_json::{Value, json};

use super::account::AccountArgs;
use paddock_client::{dirs, escape};

use crate::{
    args::Options,
    error::{Context, Error, Result},
    terminal::{self, view::format_count},
};

#[derive(Args)]
pub struct CheckArgs {
    /// Read with the policy.d/ beside it [default: those of --policy, else the system's, else your own]
    file: Option<PathBuf>,
}

#[derive(Args)]
pub struct TestArgs {
    #[command(flatten)]
    check: CheckArgs,
    #[command(flatten)]
    account: AccountArgs,
}

pub async fn check_policy(args: CheckArgs, options: &Options) -> Result<u8> {
    let files = find_policy_files(args, options)?;
    let checked = load_documents(&files, options)
        .and_then(|documents| Ok((collect_warnings(&documents, &reference_exists)?, documents)));
    let (errors, (warnings, documents)) = match checked {
        Ok(checked) => (Vec::new(), checked),
        Err(error) => (error.into_vec(), Default::default()),
    };
    let names: Vec<_> = documents.iter().map(Document::name).filter(|name| !name.is_empty()).collect();
    if options.json {
        let [errors, warnings] =
            [&errors, &warnings].map(|diagnostics| diagnostics.iter().map(convert_to_json).collect::<Vec<_>>());
        terminal::print_json(
            &json!({"ok": errors.is_empty(), "files": names, "errors": errors, "warnings": warnings}),
        )?;
    } else {
        errors.iter().for_each(|error| terminal::print_notice(format_args!("error: {error}")));
        warnings.iter().for_each(|warning| terminal::print_notice(format_args!("warning: {warning}")));
        if errors.is_empty() {
            terminal::print(&format!("{}: valid, {}\n", names.join(", "), format_count(warnings.len(), "warning")))?;
        }
    }
    Ok((!errors.is_empty()).into())
}

pub async fn test_policy(args: TestArgs, options: &Options) -> Result<u8> {
    let (files, account) = (find_policy_files(args.check, options)?, resolve_account(&args.account)?);
    let outcomes = load_documents(&files, options).and_then(|documents| run_tests(&documents, &account));
    let outcomes = outcomes.map_err(|error| Error::Failed(error.to_string()))?;
    let failed: Vec<_> = outcomes.iter().filter(|outcome| !outcome.passed).collect();
    let (failure_count, pass_count) = (failed.len(), outcomes.len() - failed.len());
    if options.json {
        terminal::print_json(
            &json!({"ok": failure_count == 0, "passed": pass_count, "failed": failure_count, "tests": outcomes}),
        )?;
    } else {
        let report: String = failed.iter().map(|outcome| format!("FAILED {outcome}\n")).collect();
        terminal::print(&escape::text(&format!(
            "{report}{} passed, {failure_count} failed\n",
            format_count(pass_count, "test")
        )))?;
    }
    Ok((failure_count > 0).into())
}

fn find_policy_files(args: CheckArgs, options: &Options) -> Result<Vec<PathBuf>> {
    let explicit_files: Vec<_> = options.policy.iter().cloned().chain(args.file).collect();
    if !explicit_files.is_empty() {
        return Ok(explicit_files);
    }
    let default_files = [Path::new(SYSTEM_POLICY).to_owned(), dirs::get_config_directory()?.join("policy.toml")];
    let found = default_files.into_iter().find(|path| path.try_exists().unwrap_or(true));
    found
        .map(|path| vec![path])
        .ok_or_else(|| Error::Usage("name a policy file; `paddock policy init FILE` writes one".into()))
}

fn load_documents(files: &[PathBuf], options: &Options) -> Result<Vec<Document>, PolicyError> {
    let presets = options.preset.iter().map(|name| Document::preset(name)).collect::<Result<Vec<_>, _>>()?;
    let mut all_sources = Vec::new();
    for file in files {
        let mut sources = Document::read_each_file(file);
        // Sessions read no policy.d beside the user's own file, so the check must not either.
        if sources.len() > 1 && dirs::get_config_directory().is_ok_and(|config| *file == config.join("policy.toml")) {
            terminal::print_notice("your own policy has no policy.d; move what is there into policy.toml");
            sources.truncate(1);
        } else if sources.len() > 1 && file != Path::new(SYSTEM_POLICY) {
            terminal::print_notice(
                "the policy.d beside it is read too, as by paddockd; a session's --policy reads only the file",
            );
        }
        all_sources.extend(sources);
    }
    check_files(presets, all_sources)
}

fn find_user(name: &str) -> nix::Result<Option<User>> {
    name.parse().map_or_else(|_| User::from_name(name), |number| User::from_uid(Uid::from_raw(number)))
}

/// Returns true if the lookup fails, so an unavailable name service or an unsearchable directory causes no warning.
fn reference_exists(reference: Reference) -> bool {
    match reference {
        Reference::Path(path) => Path::new(path).try_exists().unwrap_or(true),
        Reference::User(name) => !matches!(find_user(name), Ok(None)),
        Reference::Group(name) => !matches!(Group::from_name(name), Ok(None)),
    }
}

/// The user need not exist, since the policy may be for another machine.
fn resolve_account(args: &AccountArgs) -> Result<Account> {
    let mut account = Account { groups: args.as_group.clone(), ..Account::anonymous() };
    let Some(name) = &args.as_user else { return Ok(account) };
    let operation = format!("cannot look up {name}");
    let Some(user) = find_user(name).context(&operation)? else {
        terminal::print_notice(format_args!("this machine has no user {name}, so only --as-group gives it groups"));
        return Ok(Account { name: name.clone(), ..account });
    };
    for id in getgrouplist(&CString::new(&*user.name).context(&operation)?, user.gid).context(&operation)? {
        account.groups.extend(Group::from_gid(id).context(&operation)?.map(|group| group.name));
    }
    Ok(Account { name: user.name, uid: user.uid.as_raw(), home: user.dir, ..account })
}

fn convert_to_json(error: &PolicyError) -> Value {
    let (line, column) = error.position().unzip();
    json!({"file": error.file(), "line": line, "column": column, "message": error.message(), "hint": error.hint()})
}
