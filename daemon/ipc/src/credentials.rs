//! The uid, gid and groups of a connection's peer or of an account.

use std::os::fd::AsFd;

use nix::unistd::{self, Gid, Group, Uid, User};

use crate::error::{Result, ResultExt, SetupError};

/// Ids that neither distributions nor systemd allocate, below the end of a 16-bit id map.
const UNALLOCATED_IDS: std::ops::RangeInclusive<u32> = 65520..=65531;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

impl Credentials {
    /// What the kernel recorded when the peer connected.
    pub fn from_peer(connection: impl AsFd) -> Result<Self> {
        let peer = nix::sys::socket::getsockopt(&connection, nix::sys::socket::sockopt::PeerCredentials)
            .context("identify the caller")?;
        let groups = paddock_sys::get_peer_groups(&connection).context("read the caller's groups")?;
        Ok(Self { uid: peer.uid().into(), gid: peer.gid().into(), groups: groups.into_iter().map(Gid::from).collect() })
    }

    pub fn without_groups(uid: u32, gid: u32) -> Self {
        Self { uid: uid.into(), gid: gid.into(), groups: Vec::new() }
    }

    /// A user and group id that no account has, other than `taken`.
    pub fn find_unused(taken: Option<Uid>) -> Result<Self> {
        let is_unused = |&id: &u32| {
            taken != Some(id.into())
                && matches!((User::from_uid(id.into()), Group::from_gid(id.into())), (Ok(None), Ok(None)))
        };
        let id = UNALLOCATED_IDS.rev().find(is_unused).ok_or_else(|| {
            SetupError::Unavailable(format!("cannot find an unused id in {UNALLOCATED_IDS:?}; free two of them"))
        })?;
        Ok(Self::without_groups(id, id))
    }

    /// The primary and supplementary groups, each once.
    pub fn list_groups(&self) -> Vec<Gid> {
        let mut groups: Vec<Gid> = self.groups.iter().copied().chain([self.gid]).collect();
        groups.sort_unstable_by_key(|gid| gid.as_raw());
        groups.dedup();
        groups
    }

    /// Sets the real, effective and saved ids of this process, and verifies them.
    pub fn set_process_ids(&self) -> Result<()> {
        let Self { uid, gid, groups } = self;
        unistd::setgroups(groups)
            .and_then(|()| unistd::setresgid(*gid, *gid, *gid))
            .and_then(|()| unistd::setresuid(*uid, *uid, *uid))
            .context(format_args!("become uid {uid}"))?;

        let (uids, gids) = (unistd::getresuid().context("read ids")?, unistd::getresgid().context("read ids")?);
        if [uids.real, uids.effective, uids.saved] != [*uid; 3] || [gids.real, gids.effective, gids.saved] != [*gid; 3]
        {
            return Err(SetupError::Unavailable(format!("cannot become uid {uid}: another id remains")));
        }
        Ok(())
    }
}

/// An account by name or number. A number needs no entry in the user database.
pub fn find_account(name: &str) -> Result<Credentials> {
    let number = name.parse::<u32>().ok();
    let user = number.map_or_else(|| User::from_name(name), |uid| User::from_uid(uid.into()));
    match (user.context("read the user database")?, number) {
        (Some(user), _) => Ok(Credentials::without_groups(user.uid.as_raw(), user.gid.as_raw())),
        (None, Some(id)) => Ok(Credentials::without_groups(id, id)),
        (None, None) => Err(SetupError::Invalid(format!("there is no account named {name:?}"))),
    }
}
