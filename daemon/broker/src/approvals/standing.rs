//! Approvals that hold in a workspace until they are revoked. Each uid has a file in the daemon's state.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use paddock_policy::Account;
use serde::{Deserialize, Serialize};

use crate::approvals::grant::Grant;
use crate::legacy_owners::LegacyOwners;
use crate::runtime::lock;
use crate::state_file;

/// Version 1 has neither `user` nor `workspace_key`.
const VERSION: u32 = 2;
const MAX_PER_ACCOUNT: usize = 2000;

pub struct StandingApprovals {
    directory: File,
    /// `None` if the daemon serves one account, which then owns every entry.
    legacy_owners: Option<Arc<LegacyOwners>>,
    cache: Mutex<HashMap<u32, Arc<[Entry]>>>,
    writer_lock: Mutex<()>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    /// The account's name. A later account with the same uid does not inherit the entry.
    user: Option<String>,
    pub workspace: String,
    /// A later directory at the same path does not inherit it either.
    workspace_key: Option<String>,
    #[serde(flatten)]
    pub grant: Grant,
    pub since: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    approvals: T,
}

impl StandingApprovals {
    pub fn new(directory: File, legacy_owners: Option<Arc<LegacyOwners>>) -> Self {
        Self { directory, legacy_owners, cache: Mutex::default(), writer_lock: Mutex::default() }
    }

    /// A file that cannot be read approves nothing.
    pub fn covers(&self, account: &Account, workspace_key: &str, grant: &Grant) -> bool {
        let is_match = |entry: &Entry| {
            entry.grant == *grant
                && entry.workspace_key.as_deref() == Some(workspace_key)
                && self.is_owner(account, entry)
        };
        self.load(account).is_ok_and(|entries| entries.iter().any(is_match))
    }

    pub fn list(&self, account: &Account) -> io::Result<Vec<Entry>> {
        Ok(self.load(account)?.iter().filter(|entry| self.is_owner(account, entry)).cloned().collect())
    }

    /// Whether `migrate` would change an entry.
    pub fn needs_migration(&self, account: &Account, workspace: &Path) -> bool {
        self.load(account).is_ok_and(|entries| entries.iter().any(|entry| self.is_unbound(account, entry, workspace)))
    }

    /// Binds the version 1 entries for the path `workspace` to the directory that is there now.
    pub fn migrate(&self, account: &Account, workspace: &Path, workspace_key: &str) -> io::Result<()> {
        self.update(account, |entries| {
            for entry in entries.iter_mut().filter(|entry| self.is_unbound(account, entry, workspace)) {
                entry.workspace_key = Some(workspace_key.into());
            }
            Ok(())
        })
    }

    pub fn add(&self, account: &Account, workspace: &Path, workspace_key: &str, grants: &[Grant]) -> io::Result<()> {
        let workspace = workspace.to_str().ok_or_else(|| io::Error::other("the workspace's path is not UTF-8"))?;
        self.update(account, |entries| {
            for grant in grants {
                let id = blake3::hash(&serde_json::to_vec(&(workspace, grant))?).to_hex()[..12].to_owned();
                entries.retain(|entry| entry.id != id || !self.is_owner(account, entry));
                entries.push(Entry {
                    id,
                    user: Some(account.name.clone()),
                    workspace: workspace.into(),
                    workspace_key: Some(workspace_key.into()),
                    grant: grant.clone(),
                    since: Timestamp::now(),
                });
            }
            match entries.iter().filter(|entry| self.is_owner(account, entry)).count() {
                ..=MAX_PER_ACCOUNT => Ok(()),
                _ => Err(io::Error::other(format!("an account can have {MAX_PER_ACCOUNT}; revoke some"))),
            }
        })
    }

    pub fn remove(&self, account: &Account, is_selected: impl Fn(&Entry) -> bool) -> io::Result<Vec<Entry>> {
        let is_removed = |entry: &mut Entry| self.is_owner(account, entry) && is_selected(entry);
        self.update(account, |entries| Ok(entries.extract_if(.., is_removed).collect()))
    }

    fn is_owner(&self, account: &Account, entry: &Entry) -> bool {
        self.legacy_owners.is_none() || entry.user.as_ref() == Some(&account.name)
    }

    fn is_unbound(&self, account: &Account, entry: &Entry, workspace: &Path) -> bool {
        entry.workspace_key.is_none() && workspace == Path::new(&entry.workspace) && self.is_owner(account, entry)
    }

    /// The entries of every account that has had this uid.
    fn load(&self, Account { uid, name, .. }: &Account) -> io::Result<Arc<[Entry]>> {
        let mut cache = lock(&self.cache);
        if let Some(entries) = cache.get(uid) {
            return Ok(Arc::clone(entries));
        }
        let read_entries = || match state_file::read(&self.directory, &format!("{uid}.json"))? {
            None => Ok(Vec::<Entry>::new()),
            Some(Stored { version: 1..=VERSION, approvals }) => Ok(serde_json::from_value(approvals)?),
            Some(Stored { version, .. }) => {
                Err(io::Error::other(format!("it has version {version}, and this is {VERSION}")))
            }
        };
        let mut entries = read_entries().map_err(|error| io::Error::other(format!("approvals/{uid}.json: {error}")))?;
        let legacy_owner = self.legacy_owners.as_ref().and_then(|owners| owners.get_name(*uid)).unwrap_or(name);
        for entry in &mut entries {
            entry.user.get_or_insert_with(|| legacy_owner.into());
        }
        Ok(Arc::clone(cache.entry(*uid).or_insert(entries.into())))
    }

    /// Blocks until the change is on disk.
    fn update<T>(&self, account: &Account, change: impl FnOnce(&mut Vec<Entry>) -> io::Result<T>) -> io::Result<T> {
        let _guard = lock(&self.writer_lock);
        let mut approvals = self.load(account)?.to_vec();
        let result = change(&mut approvals)?;
        let stored = Stored { version: VERSION, approvals: &approvals };
        state_file::write(&self.directory, &format!("{}.json", account.uid), &stored)?;
        lock(&self.cache).insert(account.uid, approvals.into());
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use paddock_audit::event::GrantKind;

    use super::*;

    #[test]
    fn approval_persists_for_one_account_and_workspace_until_revoked() {
        let directory = tempfile::tempdir().unwrap();
        let open_store = || StandingApprovals::new(File::open(directory.path()).unwrap(), None);
        let [owner, other] = [1000, 1001].map(|uid| Account { uid, ..Account::anonymous() });
        let grant = Grant::new(GrantKind::Tool, &["plugin__a"]).unwrap();
        open_store().add(&owner, Path::new("/workspace"), "key", std::slice::from_ref(&grant)).unwrap();

        let store = open_store();
        assert!(store.covers(&owner, "key", &grant));
        assert!(!store.covers(&owner, "other key", &grant) && !store.covers(&other, "key", &grant));
        assert_eq!(store.remove(&owner, |_| true).unwrap().len(), 1);
        assert!(!open_store().covers(&owner, "key", &grant));
    }

    #[test]
    fn file_with_a_newer_version_is_an_error() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("1000.json"), r#"{"version": 99, "approvals": []}"#).unwrap();
        let store = StandingApprovals::new(File::open(directory.path()).unwrap(), None);
        let error = store.list(&Account { uid: 1000, ..Account::anonymous() }).err().unwrap();
        assert!(error.to_string().contains("version 99"));
    }
}
