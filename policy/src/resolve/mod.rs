//! Resolution of documents and an account into the effective policy.

mod admission;
mod arrange;
mod compare;
mod layer;
mod lists;
mod narrow;
mod profiles;
mod settings;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use arrange::arrange_private_layers;
pub(crate) use layer::{CommandRestriction, Layer};
use narrow::LayerMerger;
pub use profiles::Profile;
pub use settings::{Approvals, AuditSettings, Environment, Grants, Limits, UndoSettings};

use crate::account::Account;
use crate::decision::BUILT_IN;
use crate::error::PolicyError;
use crate::format::keys::Key;
use crate::format::{Document, Origin, Sourced};
use crate::paths::{PathPatterns, PathRules};

/// The effective policy of one session.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The base layer comes first.
    pub(crate) layers: Vec<Layer>,
    pub(crate) scalars: BTreeMap<Key, Sourced<u64>>,
    pub(crate) account: Account,
    pub(crate) added_directories: Vec<crate::AddedDirectory>,
    pub(crate) script_reports: crate::scripts::ReportCache,
    /// Compiled on first use.
    pub(crate) path_rules: OnceLock<Arc<Result<PathRules, PolicyError>>>,
    /// The caller's `PATH`.
    pub(crate) search_path: Arc<str>,
    hash: blake3::Hash,
    notices: Vec<String>,
    limits: Limits,
    grants: Grants,
    environment: Environment,
    path_patterns: PathPatterns,
    approvals: Approvals,
    audit: AuditSettings,
    undo: UndoSettings,
    profiles: Vec<Profile>,
}

impl Policy {
    /// Merges `base` in order into the base layer, on top of the default preset unless it has `extends`. Each of
    /// `layers` is evaluated separately and can only narrow the result.
    pub fn resolve(base: &[Document], layers: &[Vec<Document>], account: &Account) -> Result<Self, PolicyError> {
        let mut hasher = blake3::Hasher::new();
        let mut resolved_layers = vec![Layer::new(base, Some("default"), account, &mut hasher)?];
        for documents in layers.iter().filter(|documents| !documents.is_empty()) {
            resolved_layers.push(Layer::new(documents, None, account, &mut hasher)?);
        }
        Layer::resolve_uncertain_decision(&mut resolved_layers);
        let mut merger =
            LayerMerger { base: &resolved_layers[0], later: &resolved_layers[1..], account, notices: Vec::new() };
        let scalars = merger.merge_scalars();
        let get_optional = |key| scalars.get(&key).map(|setting| setting.value);
        // The presets set every key that is not optional.
        let get_number = |key| get_optional(key).unwrap_or_default();
        let get_duration = |key| Duration::from_millis(get_number(key));
        let get_flag = |key| get_number(key) != 0;
        merger.report_ineffective_rules();
        Ok(Self {
            account: account.clone(),
            added_directories: Vec::new(),
            script_reports: Default::default(),
            path_rules: OnceLock::new(),
            search_path: Arc::default(),
            hash: hasher.finalize(),
            limits: Limits {
                timeout: get_duration(Key::Timeout),
                max_timeout: get_duration(Key::MaxTimeout),
                job_timeout: get_duration(Key::JobTimeout),
                memory: get_number(Key::Memory),
                processes: get_number(Key::Processes),
                scratch: get_number(Key::Scratch),
                file_size: get_number(Key::FileSize),
                output: get_number(Key::Output) as usize,
                open_files: get_number(Key::OpenFiles),
                cpu_time: get_optional(Key::CpuTime).map(Duration::from_millis),
                cpu_weight: get_number(Key::CpuWeight),
                require_cgroup: get_flag(Key::RequireCgroup),
                sessions: get_number(Key::Sessions),
                session_wait: get_duration(Key::SessionWait),
                jobs: get_number(Key::Jobs),
                connections: get_number(Key::Connections),
                network_connections: get_number(Key::NetworkConnections),
                requests_per_second: get_number(Key::RequestsPerSecond),
                account_memory: get_number(Key::AccountMemory),
                account_processes: get_number(Key::AccountProcesses),
                home_size: get_number(Key::HomeSize),
            },
            approvals: Approvals {
                allow_yes: get_flag(Key::AllowYes),
                allow_standing: get_flag(Key::AllowStanding),
                wait: get_duration(Key::Wait),
            },
            audit: AuditSettings {
                retention: get_optional(Key::Retention).map(Duration::from_millis),
                rotate_size: get_number(Key::RotateSize),
            },
            undo: UndoSettings {
                enabled: get_flag(Key::UndoEnabled),
                max_file_size: get_number(Key::UndoFileSize),
                max_size: get_number(Key::UndoSize),
                max_age: get_duration(Key::UndoAge),
            },
            profiles: merger.merge_profiles()?,
            grants: merger.merge_grants(get_flag(Key::Writable), get_flag(Key::Toolchains)),
            environment: merger.merge_environment(),
            path_patterns: merger.collect_path_patterns(),
            notices: merger.notices,
            scalars,
            layers: resolved_layers,
        })
    }

    /// Returns a copy with `workspace.writable` set to false, attributed to `rule`.
    pub fn to_read_only(&self, rule: &str) -> Self {
        let mut policy = self.clone();
        let origin = Origin { label: rule.to_owned(), line: 0, is_preset: false };
        policy.scalars.insert(Key::Writable, Sourced { value: 0, origin });
        policy
    }

    /// Messages about settings that were not applied, such as a later layer's request for more than the base allows.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Identifies the text of every document and preset, and the group and user tables that apply.
    pub fn hash(&self) -> String {
        self.hash.to_hex().to_string()
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The `FILE:LINE` that set `limits.KEY`.
    pub fn get_limit_rule(&self, key: &str) -> String {
        self.get_setting_rule("limits", key)
    }

    /// The `FILE:LINE` that set the scalar `table.key`.
    pub fn get_setting_rule(&self, table: &str, key: &str) -> String {
        let setting = Key::find(table, key).and_then(|key| self.scalars.get(&key));
        setting.map_or(BUILT_IN, |setting| &setting.origin).to_owned()
    }

    pub fn grants(&self) -> &Grants {
        &self.grants
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    pub fn path_patterns(&self) -> &PathPatterns {
        &self.path_patterns
    }

    pub fn approvals(&self) -> &Approvals {
        &self.approvals
    }

    pub fn audit(&self) -> &AuditSettings {
        &self.audit
    }

    pub fn undo(&self) -> &UndoSettings {
        &self.undo
    }

    /// The sub-agent profiles, sorted by name.
    pub fn profiles(&self) -> &[Profile] {
        &self.profiles
    }

    pub fn find_profile(&self, name: &str) -> Option<&Profile> {
        self.profiles.iter().find(|profile| profile.name == name)
    }
}
