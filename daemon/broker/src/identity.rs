//! Resolves a caller's credentials to account and group names, and generates ids.

use nix::unistd::{Group, Uid, User};
use paddock_ipc::{Credentials, ResultExt, find_account};
use paddock_messages::AccountNames;
use paddock_policy::Account;

use crate::error::{BrokerError, Result};

pub struct Caller {
    pub credentials: Credentials,
    pub account: Account,
    pub names: AccountNames,
}

pub fn resolve_user(uid: Uid) -> Result<(String, Option<User>)> {
    let user = User::from_uid(uid).context("look up your account")?;
    Ok((user.as_ref().map_or_else(|| uid.to_string(), |user| user.name.clone()), user))
}

/// An id without a name is named by its number. A name service error fails the lookup, so no group's rules are skipped.
pub fn resolve_caller(credentials: Credentials) -> Result<Caller> {
    let uid = credentials.uid;
    let (name, user) = resolve_user(uid)?;
    let mut groups = Vec::new();
    for gid in credentials.list_groups() {
        let group = Group::from_gid(gid).context("look up your groups")?;
        groups.push((gid.as_raw(), group.map_or_else(|| gid.to_string(), |group| group.name)));
    }
    // A process can drop groups with newgrp or a user namespace, so the policy also uses the account's memberships.
    let mut group_names: Vec<_> = groups.iter().map(|(_, name)| name.clone()).collect();
    if let Some(user) = &user {
        let name = std::ffi::CString::new(user.name.as_str()).context("look up your groups")?;
        for gid in nix::unistd::getgrouplist(&name, user.gid).context("look up your groups")? {
            let group = Group::from_gid(gid).context("look up your groups")?;
            group_names.extend(group.map(|group| group.name).filter(|name| !group_names.contains(name)));
        }
    }
    let home = user.map_or_else(|| "/nonexistent".into(), |user| user.dir);
    let account =
        Account { name: name.clone(), uid: uid.as_raw(), groups: group_names, home: home.clone(), real_home: None };
    Ok(Caller { credentials, account, names: AccountNames { user: name, home, groups } })
}

pub fn generate_id() -> Result<String> {
    let mut id = [0; 8];
    rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::empty())
        .map_err(|error| BrokerError::Internal(format!("cannot make an id: {error}")))?;
    Ok(format!("{:016x}", u64::from_ne_bytes(id)))
}

/// Resolves the account `name`. Blocks on the name service.
pub fn resolve_caller_by_name(name: &str) -> Result<Caller> {
    resolve_caller(find_account(name)?)
}
