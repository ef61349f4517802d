//! The table of all policy keys. The parser, the layer merge, the schema and `policy show` are driven by it.

use crate::decision::{Access, Decision};

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A single value, stored as a number so that values can be compared for strictness.
    Scalar(Scalar),
    /// Strings that add to the inherited ones.
    Items(Item),
    /// One string, which replaces the inherited one.
    Text(Item),
    Rules(RuleList),
    Variables,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar {
    /// `false` is stricter.
    Permission,
    /// `true` is stricter.
    Requirement,
    /// The names for allow, ask and deny, in that order. An empty name is not selectable.
    Choice([&'static str; 3]),
    Count {
        min: u64,
        max: u64,
    },
    Bytes {
        min: u64,
    },
    Millis {
        min: u64,
    },
    /// A retention period in milliseconds. A bare number and the unit `m` are rejected as ambiguous.
    Age,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Item {
    Path,
    Pattern,
    AbsolutePattern,
    Variable,
    Host,
    Name,
    Tool,
    Proxy,
}

impl Scalar {
    /// A greater result means a stricter `value`.
    pub fn get_strictness(self, value: u64) -> u64 {
        match self {
            Self::Requirement | Self::Choice(_) => value,
            _ => u64::MAX - value,
        }
    }
}

const fn count(min: u64) -> Kind {
    Kind::Scalar(Scalar::Count { min, max: u32::MAX as u64 })
}

const fn bytes(min: u64) -> Kind {
    Kind::Scalar(Scalar::Bytes { min })
}

const PERMISSION: Kind = Kind::Scalar(Scalar::Permission);
const TIME: Kind = Kind::Scalar(Scalar::Millis { min: 1 });
const AGE: Kind = Kind::Scalar(Scalar::Age);
const ON_FINDING: Kind = Kind::Scalar(Scalar::Choice(["record", "ask", "deny"]));
const DECISION: Kind = Kind::Scalar(Scalar::Choice(["allow", "ask", "deny"]));
const TOOLS: Kind = Kind::Items(Item::Tool);
const PATHS: Kind = Kind::Items(Item::Path);
const PATTERNS: Kind = Kind::Items(Item::Pattern);

pub(crate) struct KeySpec {
    /// Empty for a key outside any table.
    pub table: &'static str,
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
}

macro_rules! keys {
    ($($key:ident $table:literal $name:literal $kind:expr, $help:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Key { $($key),* }

        impl Key {
            pub const ALL: &[Key] = &[$(Key::$key),*];
        }

        const SPECS: &[KeySpec] = &[$(KeySpec { table: $table, name: $name, kind: $kind, help: $help }),*];
    };
}

keys! {
    Enabled "" "enabled" PERMISSION, "Whether the account may open a session.";
    Roots "workspace" "roots" PATHS, "When set, a workspace must be inside one of these directories.";
    Writable "workspace" "writable" PERMISSION, "Whether anything may change the workspace.";
    Hidden "workspace" "hidden" PATTERNS, "Paths that no tool can read.";
    Protected "workspace" "protected" PATTERNS, "Paths that are readable and never writable.";
    Reviewed "workspace" "reviewed" PATTERNS, "Paths that are protected, except for a change that a person approves.";
    Secrets "workspace" "secrets" PATTERNS, "Files that are hidden unless they equal git's copy.";
    PossibleSecrets "workspace" "key_files" PATTERNS, "Files that count as secrets if they contain a private key or another credential.";
    Read "filesystem" "read" PATHS, "Paths outside the workspace that commands may read.";
    Write "filesystem" "write" PATHS, "Paths outside the workspace that commands may write.";
    FilesystemHidden "filesystem" "hidden" Kind::Items(Item::AbsolutePattern),
        "Absolute patterns for paths inside grants that no tool can read.";
    Unscanned "filesystem" "unscanned" PATHS, "Grants that contain only data, and are not searched for secrets or hooks.";
    Toolchains "filesystem" "toolchains" PERMISSION, "Whether toolchains on the caller's PATH are readable.";
    Pass "env" "pass" Kind::Items(Item::Variable), "The caller's variables that are passed to commands: NAME or PREFIX*.";
    Set "env" "set" Kind::Variables, "Variables that are set for every command.";
    ReadOnly "commands" "read_only" Kind::Rules(RuleList::ReadOnly), "Commands that run without approval, with a read-only workspace.";
    Allow "commands" "allow" Kind::Rules(RuleList::Allow), "Commands that run without approval and may write the workspace.";
    Ask "commands" "ask" Kind::Rules(RuleList::Ask), "Commands that require approval.";
    Deny "commands" "deny" Kind::Rules(RuleList::Deny), "Commands that are denied.";
    Unlisted "commands" "unlisted" DECISION, "The decision for a command that no rule matches.";
    Uncertain "commands" "uncertain" Kind::Scalar(Scalar::Choice(["allow", "ask", ""])),
        "The decision for a command that cannot be fully analyzed, if unlisted commands are allowed.";
    Inline "scripts" "inline" ON_FINDING, "The action for a finding in code from -c, -e or standard input.";
    Files "scripts" "files" ON_FINDING, "The action for a finding in a script file.";
    Python "scripts" "python" Kind::Items(Item::Name), "Python names that are findings; !NAME removes one.";
    JavaScript "scripts" "javascript" Kind::Items(Item::Name), "JavaScript names that are findings; !NAME removes one.";
    AllowHosts "network" "allow" Kind::Items(Item::Host), "Hosts that commands may reach, on port 443 unless HOST:PORT.";
    DenyHosts "network" "deny" Kind::Items(Item::Host), "Hosts that are denied, on every port unless HOST:PORT.";
    UnlistedHosts "network" "unlisted" Kind::Scalar(Scalar::Choice(["", "ask", "deny"])),
        "The decision for a host that no rule matches.";
    Publish "network" "publish" Kind::Scalar(Scalar::Choice(["allow", "", "deny"])),
        "Whether a session's port may be published on the host's loopback interface.";
    UpstreamProxy "network" "upstream_proxy" Kind::Text(Item::Proxy), "An HTTP proxy that all connections go through.";
    CaFile "network" "ca_file" Kind::Text(Item::Path), "A PEM file with further roots, for servers that the proxy verifies.";
    AllowMcp "mcp" "allow" TOOLS, "MCP tools that run without approval: SERVER or SERVER.TOOL.";
    AskMcp "mcp" "ask" TOOLS, "MCP tools that require approval.";
    DenyMcp "mcp" "deny" TOOLS, "MCP tools that are denied.";
    UnlistedMcp "mcp" "unlisted" DECISION, "The decision for an MCP tool that no rule matches.";
    AllowPlugins "plugins" "allow" TOOLS, "Plugins that run without approval.";
    AskPlugins "plugins" "ask" TOOLS, "Plugins that require approval.";
    DenyPlugins "plugins" "deny" TOOLS, "Plugins that are denied.";
    UnlistedPlugins "plugins" "unlisted" DECISION, "The decision for a plugin that no rule matches.";
    Timeout "limits" "timeout" TIME, "The default timeout of a command.";
    MaxTimeout "limits" "max_timeout" TIME, "The maximum timeout that a call may request.";
    JobTimeout "limits" "job_timeout" TIME, "The timeout of a background job or a terminal.";
    Memory "limits" "memory" bytes(MIB), "Memory per session.";
    Processes "limits" "processes" count(1), "Processes and threads per session.";
    Scratch "limits" "scratch" bytes(64 << 10), "Temporary space per session.";
    FileSize "limits" "file_size" bytes(1 << 10), "The maximum size of a file that a command writes.";
    Output "limits" "output" count(1), "The maximum number of characters in one result for a model.";
    OpenFiles "limits" "open_files" count(8), "Open files per process.";
    CpuTime "limits" "cpu_time" TIME, "CPU time per process.";
    CpuWeight "limits" "cpu_weight" Kind::Scalar(Scalar::Count { min: 1, max: 10_000 }),
        "The session's relative CPU share under contention.";
    RequireCgroup "limits" "require_cgroup" Kind::Scalar(Scalar::Requirement),
        "Refuse a session whose limits cgroup v2 cannot enforce.";
    Sessions "limits" "sessions" count(1), "Open sessions per account.";
    SessionWait "limits" "session_wait" Kind::Scalar(Scalar::Millis { min: 0 }),
        "How long a session beyond limits.sessions waits for another to end.";
    Jobs "limits" "jobs" count(1), "Calls and jobs running at once per account.";
    Connections "limits" "connections" count(1), "Connections to the daemon per account.";
    NetworkConnections "limits" "network_connections" count(1), "Connections through the proxy per account.";
    RequestsPerSecond "limits" "requests_per_second" count(1), "Requests per second per account.";
    AccountMemory "limits" "account_memory" bytes(MIB), "Memory per account; never below memory.";
    AccountProcesses "limits" "account_processes" count(1), "Processes per account; never below processes.";
    HomeSize "limits" "home_size" bytes(MIB), "Disk space per account for the sandboxes' home directories.";
    AllowYes "approvals" "allow_yes" PERMISSION, "Whether --yes and --approve are accepted.";
    AllowStanding "approvals" "allow_standing" PERMISSION, "Whether an approval may be stored for a session or a workspace.";
    Wait "approvals" "wait" TIME, "The timeout of an approval request.";
    UndoEnabled "undo" "enabled" Kind::Scalar(Scalar::Requirement), "Whether changes are recorded for undo.";
    Irreversible "undo" "irreversible" DECISION,
        "The decision for a file tool's change that cannot be undone, and for a write without a checkpoint.";
    UndoFileSize "undo" "max_file_size" bytes(1 << 10), "The maximum size of a file whose changes can be undone.";
    UndoSize "undo" "max_size" bytes(64 << 10), "The maximum size of the undo history per account.";
    UndoAge "undo" "max_age" AGE, "How long a change can be undone.";
    Retention "audit" "retention" AGE, "How long rotated audit logs are kept; indefinitely if not set.";
    RotateSize "audit" "rotate_size" bytes(4 << 10), "The size at which the audit log starts a new file.";
}

impl Key {
    pub fn get_spec(self) -> &'static KeySpec {
        &SPECS[self as usize]
    }

    pub fn list_in_table(table: &str) -> impl Iterator<Item = Key> {
        Self::ALL.iter().copied().filter(move |key| key.get_spec().table == table)
    }

    pub fn find(table: &str, name: &str) -> Option<Key> {
        Self::list_in_table(table).find(|key| key.get_spec().name == name)
    }

    pub fn list_tables() -> Vec<&'static str> {
        let mut tables: Vec<_> = SPECS.iter().map(|spec| spec.table).filter(|table| !table.is_empty()).collect();
        tables.dedup();
        tables
    }

    /// Whether later layers cannot set this key, because its values have no strictness order.
    pub fn is_base_only(self) -> bool {
        self.get_spec().table == "audit"
            || matches!(self, Self::UpstreamProxy | Self::CaFile | Self::UndoFileSize | Self::UndoSize | Self::UndoAge)
    }

    /// A greater result means a stricter `value`.
    pub fn get_strictness(self, value: u64) -> u64 {
        match self.get_spec().kind {
            Kind::Scalar(scalar) => scalar.get_strictness(value),
            _ => 0,
        }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.get_spec() {
            KeySpec { table: "", name, .. } => out.write_str(name),
            KeySpec { table, name, .. } => write!(out, "{table}.{name}"),
        }
    }
}

/// The `[commands]` list that contains a rule. Ordered by strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RuleList {
    Allow,
    ReadOnly,
    Ask,
    Deny,
}

impl RuleList {
    pub fn to_key(self) -> Key {
        match self {
            Self::Allow => Key::Allow,
            Self::ReadOnly => Key::ReadOnly,
            Self::Ask => Key::Ask,
            Self::Deny => Key::Deny,
        }
    }

    pub fn to_decision(self) -> Decision {
        match self {
            Self::Allow | Self::ReadOnly => Decision::Allow,
            Self::Ask => Decision::Ask,
            Self::Deny => Decision::Deny,
        }
    }

    pub fn to_access(self) -> Access {
        match self {
            Self::Allow | Self::Ask => Access::Write,
            Self::ReadOnly | Self::Deny => Access::Read,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolSource {
    Mcp,
    Plugin,
}

impl ToolSource {
    /// The keys of the allow, ask and deny lists, then that of `unlisted`.
    pub(crate) fn list_keys(self) -> [Key; 4] {
        match self {
            Self::Mcp => [Key::AllowMcp, Key::AskMcp, Key::DenyMcp, Key::UnlistedMcp],
            Self::Plugin => [Key::AllowPlugins, Key::AskPlugins, Key::DenyPlugins, Key::UnlistedPlugins],
        }
    }
}
