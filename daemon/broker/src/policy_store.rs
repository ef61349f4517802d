//! The daemon's policy documents, and the resolution of each session's policy.

use std::sync::{Arc, Mutex};

use paddock_ipc::launcher::PolicyFile;
use paddock_policy::{
    Account, AddedDirectory, Document, Policy, PolicyError, check_files, check_patterns, collect_warnings, run_tests,
};
use paddock_proto::v1::policy_source::Source;
use paddock_proto::v1::{OpenSessionRequest, PolicySource};

use crate::error::{BrokerError, Result};
use crate::runtime::lock;

const MAX_SOURCES: usize = 16;

/// The daemon's own policy, which a client can only narrow.
pub struct PolicyStore {
    is_binding: bool,
    documents: Mutex<Arc<[Document]>>,
}

/// The policy documents that a session supplies.
#[derive(Clone)]
pub struct PolicyLayers {
    /// The caller's `PATH`.
    pub search_path: String,
    pub flags: Vec<Document>,
    pub user: Vec<Document>,
    pub workspace: Vec<Document>,
    pub added_directories: Vec<AddedDirectory>,
    /// The added directories' own policies, each of which is a layer.
    pub added_documents: Vec<Document>,
}

/// A session's current policy, and the inputs to resolve it again after a reload.
pub struct SessionPolicy {
    pub account: Account,
    /// The policy that the sandbox was built under.
    pub first: Arc<Policy>,
    current: Mutex<(PolicyLayers, Arc<Policy>)>,
    /// Wakes its waiters after each reload.
    pub replaced: tokio::sync::Notify,
}

/// Runs the policy's `[[test]]` entries. Returns their count and the policy's warnings.
pub fn validate_policy(documents: &[Document]) -> Result<(usize, Vec<PolicyError>)> {
    let (warnings, tests) = (collect_warnings(documents, &|_| true)?, run_tests(documents, &Account::anonymous())?);
    let failed: Vec<_> = tests.iter().filter(|test| !test.passed).map(ToString::to_string).collect();
    match failed.len() {
        0 => Ok((tests.len(), warnings)),
        count => {
            Err(BrokerError::InvalidArgument(format!("the policy fails {count} of its tests:\n{}", failed.join("\n"))))
        }
    }
}

impl PolicyStore {
    pub fn parse(files: Option<Vec<PolicyFile>>) -> Result<Self> {
        let is_binding = files.is_some();
        let documents = check_files(Vec::new(), files.into_iter().flatten().map(Ok))?;
        if !documents.is_empty() {
            validate_policy(&documents)?;
        }
        Ok(Self { is_binding, documents: Mutex::new(documents.into()) })
    }

    /// Whether the daemon has its own policy. Otherwise the client supplies the base policy.
    pub fn is_binding(&self) -> bool {
        self.is_binding
    }

    /// The same allocation until the next reload.
    pub fn get_documents(&self) -> Arc<[Document]> {
        Arc::clone(&lock(&self.documents))
    }

    pub fn replace(&self, documents: Vec<Document>) {
        *lock(&self.documents) = documents.into();
    }

    pub fn for_account(&self, account: &Account) -> Result<Policy> {
        Ok(Policy::resolve(&self.get_documents(), &[], account)?)
    }

    pub fn for_session(&self, layers: &PolicyLayers, account: &Account) -> Result<Policy> {
        let (base, narrowing) = self.arrange_layers(layers);
        check_patterns(&base, &narrowing, account)?;
        let policy = Policy::resolve(&base, &narrowing, account)?;
        Ok(policy.with_added_directories(&layers.added_directories).with_search_path(&layers.search_path))
    }

    /// A session's base, and the layers that narrow it.
    pub fn arrange_layers(&self, layers: &PolicyLayers) -> (Arc<[Document]>, Vec<Vec<Document>>) {
        let (base, mut narrowing) = match layers.clone() {
            PolicyLayers { flags, user, workspace, .. } if self.is_binding() => {
                (self.get_documents(), vec![user, workspace, flags])
            }
            PolicyLayers { flags, user, workspace, .. } => {
                let (base, user) = paddock_policy::arrange_private_layers(flags, user);
                (base.into(), vec![user, workspace])
            }
        };
        narrowing.extend(layers.added_documents.iter().map(|document| vec![document.clone()]));
        (base, narrowing)
    }
}

impl SessionPolicy {
    pub fn new(policy: Policy, layers: PolicyLayers, account: Account) -> Self {
        let first = Arc::new(policy);
        Self { account, current: Mutex::new((layers, Arc::clone(&first))), first, replaced: Default::default() }
    }

    pub fn get_policy(&self) -> Arc<Policy> {
        Arc::clone(&lock(&self.current).1)
    }

    pub fn get_layers(&self) -> PolicyLayers {
        lock(&self.current).0.clone()
    }

    pub fn replace(&self, policy: Policy, layers: PolicyLayers) {
        *lock(&self.current) = (layers, Arc::new(policy));
        self.replaced.notify_waiters();
    }
}

impl PolicyLayers {
    pub fn parse(request: &OpenSessionRequest, workspace: Option<&[u8]>) -> Result<Self> {
        if request.policy.len() > MAX_SOURCES {
            return Err(BrokerError::InvalidArgument(format!("a session takes at most {MAX_SOURCES} policies")));
        }
        let workspace = workspace.map(|bytes| Document::parse(".paddock/policy.toml", bytes)).transpose()?;
        Ok(Self {
            search_path: request.environment.get("PATH").cloned().unwrap_or_default(),
            flags: request.policy.iter().map(parse_policy_source).collect::<Result<_>>()?,
            user: request.user_policy.iter().map(parse_policy_source).collect::<Result<_>>()?,
            workspace: workspace.into_iter().collect(),
            added_directories: Vec::new(),
            added_documents: Vec::new(),
        })
    }

    /// How many bytes `parse` would read.
    pub fn measure_size(request: &OpenSessionRequest, workspace: Option<&[u8]>) -> usize {
        let size = |source: &PolicySource| match &source.source {
            Some(Source::File(file)) => file.content.len(),
            _ => 0,
        };
        request.policy.iter().chain(&request.user_policy).map(size).sum::<usize>() + workspace.map_or(0, <[u8]>::len)
    }
}

pub fn parse_policy_source(source: &PolicySource) -> Result<Document> {
    match &source.source {
        Some(Source::Preset(name)) => Ok(Document::preset(name)?),
        Some(Source::File(file)) if file.name.len() <= 4096 => Ok(Document::parse_file(&file.name, &file.content)?),
        Some(Source::File(_)) => Err(BrokerError::InvalidArgument("a policy file's name is too long".into())),
        None => Err(BrokerError::InvalidArgument("a policy source is empty".into())),
    }
}
