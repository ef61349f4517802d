//! Generates /etc/passwd, /etc/group and /etc/hosts. A sandbox cannot reach a name service such as LDAP.

use std::fs;

use super::{HOME, Plan};
use paddock_ipc::Credentials;
use paddock_messages::AccountNames;

/// Ids from this one up belong to other users, whom a session does not need to see.
const FIRST_REGULAR_ID: u32 = 1000;
const NOBODY: u32 = 65534;

impl Plan {
    pub(super) fn add_identity(&mut self, names: &AccountNames, caller: &Credentials) {
        let (uid, gid) = (caller.uid.as_raw(), caller.gid);
        // Java and ssh take the home directory from here, not from HOME.
        let user = format!("{}:x:{uid}:{gid}::{HOME}:/bin/bash\n", names.user);
        self.override_file("/etc/passwd", user + &read_system_entries("/etc/passwd", &[uid]));

        let groups: String =
            names.groups.iter().map(|(gid, name)| format!("{name}:x:{gid}:{}\n", names.user)).collect();
        let gids: Vec<u32> = names.groups.iter().map(|(gid, _)| *gid).collect();
        self.override_file("/etc/group", groups + &read_system_entries("/etc/group", &gids));

        // The host's own address does not exist in the session's network.
        let host = nix::unistd::gethostname().unwrap_or_default();
        self.override_file(
            "/etc/hosts",
            format!("127.0.0.1 localhost {}\n::1 localhost ip6-localhost\n", host.display()),
        );
    }
}

fn read_system_entries(path: &str, excluded_ids: &[u32]) -> String {
    let text = fs::read(path).unwrap_or_default();
    let is_system_entry = |line: &&str| {
        let id = line.split(':').nth(2).and_then(|id| id.parse().ok());
        id.is_some_and(|id| (id < FIRST_REGULAR_ID || id == NOBODY) && !excluded_ids.contains(&id))
    };
    String::from_utf8_lossy(&text).lines().filter(is_system_entry).map(|line| format!("{line}\n")).collect()
}
