//! The state of a replay: the open sessions' policies, and the texts of the current log file.

use std::{collections::HashMap, rc::Rc};

use paddock_audit::Record;
use paddock_audit::event::{Event, Identity, LayerDocument, SessionOpened};
use paddock_policy::{Account, AddedDirectory, Document, Policy};

use super::compare::{self, Comparison, Texts};

const MAX_CACHED_POLICIES: usize = 1024;

pub struct History {
    draft: Vec<Document>,
    texts: Texts,
    /// By session id.
    session_policies: HashMap<String, Rc<Policy>>,
    policy_cache: HashMap<PolicyKey, Rc<Policy>>,
}

/// Everything besides the draft that a session's policy depends on.
#[derive(PartialEq, Eq, Hash)]
struct PolicyKey {
    user: String,
    uid: u32,
    groups: Vec<String>,
    home: String,
    real_home: Option<String>,
    layers: Vec<Vec<LayerDocument>>,
    added_directories: Vec<AddedDirectory>,
}

impl History {
    pub fn new(draft: Vec<Document>) -> Self {
        Self { draft, texts: Texts::new(), session_policies: HashMap::new(), policy_cache: HashMap::new() }
    }

    /// Each log file repeats the texts that its records name.
    pub fn start_file(&mut self) {
        self.texts.clear();
    }

    /// Applies `record` to the state, and returns it unless it is a text.
    pub fn update(&mut self, record: Record) -> Option<Record> {
        match record.event {
            Event::Text(text) => {
                self.texts.insert(text.blake3.clone(), text.into_content());
                return None;
            }
            Event::SessionOpened(ref session) => {
                let policy = self.resolve_policy(&record.identity, session);
                self.session_policies.extend(policy.map(|policy| (record.identity.session.clone(), policy)));
            }
            Event::SessionClosed(_) => drop(self.session_policies.remove(&record.identity.session)),
            Event::DaemonStarted(_) => self.session_policies.clear(),
            _ => {}
        }
        Some(record)
    }

    pub fn compare_record(&self, record: &Record) -> Comparison {
        let policy = self.session_policies.get(&record.identity.session);
        compare::compare_event(&record.event, policy.map(Rc::as_ref), &self.texts)
    }

    /// Resolves the draft with the layers and groups that the session had.
    fn resolve_policy(&mut self, identity: &Identity, session: &SessionOpened) -> Option<Rc<Policy>> {
        let SessionOpened { groups, home, real_home, layers, added_directories, .. } = session.clone();
        let key = PolicyKey {
            user: identity.user.clone(),
            uid: identity.uid?,
            groups,
            home,
            real_home,
            layers,
            added_directories,
        };
        if let Some(policy) = self.policy_cache.get(&key) {
            return Some(Rc::clone(policy));
        }
        let parse_document = |document: &LayerDocument| {
            Some(Document::parse_partially(&document.name, self.texts.get(&document.hash)?).0)
        };
        let layers = key.layers.iter().map(|layer| layer.iter().map(parse_document).collect());
        let layers = layers.collect::<Option<Vec<_>>>()?;
        let account = Account {
            name: key.user.clone(),
            uid: key.uid,
            groups: key.groups.clone(),
            home: key.home.clone().into(),
            real_home: key.real_home.clone().map(Into::into),
        };
        let policy = Rc::new(
            Policy::resolve(&self.draft, &layers, &account).ok()?.with_added_directories(&key.added_directories),
        );
        if self.policy_cache.len() >= MAX_CACHED_POLICIES {
            self.policy_cache.clear();
        }
        self.policy_cache.insert(key, Rc::clone(&policy));
        Some(policy)
    }
}
