//! Authorizes a shell line, reading the scripts that the policy requests through the sandbox.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use paddock_messages::{ReadScript, ResponseFrame};
use paddock_policy::{Action, Authorization, Context, Policy, ScriptText};
use tokio::time::sleep;

use crate::error::{BrokerError, Result};
use crate::runtime::run_blocking_unless;
use crate::session_context::{SessionContext, StopReason};

/// Limits the depth of scripts that run other scripts.
const MAX_ROUNDS: usize = 32;
const MAX_FETCHED_BYTES: usize = 8 << 20;
const SMALL_LINE_BYTES: usize = 2 << 10;

struct Scripts {
    workspace: PathBuf,
    has_input: bool,
    loaded: BTreeMap<PathBuf, ScriptText>,
    requested: Vec<PathBuf>,
}

impl Context for Scripts {
    fn get_workspace(&self) -> &Path {
        &self.workspace
    }

    fn has_input(&self) -> bool {
        self.has_input
    }

    fn read_script(&mut self, path: &Path) -> ScriptText {
        self.loaded.get(path).cloned().unwrap_or_else(|| {
            self.requested.push(path.to_owned());
            ScriptText::Unavailable("it is reached through too many other scripts".into())
        })
    }
}

/// Authorizes `action`, which runs `line`, together with the scripts that `line` names.
pub async fn authorize_line(
    session: &SessionContext,
    policy: &Arc<Policy>,
    action: Action,
    line: &str,
    has_input: bool,
) -> Result<Authorization> {
    let (is_small, policy) = (line.len() <= SMALL_LINE_BYTES, Arc::clone(policy));
    evaluate_with_scripts(session, has_input, is_small, move |context| policy.authorize(&action, context)).await
}

/// Repeats `work` until every script that it requests has been read.
pub async fn evaluate_with_scripts<T: Send + 'static>(
    session: &SessionContext,
    has_input: bool,
    is_small: bool,
    work: impl Fn(&mut dyn Context) -> T + Send + Sync + 'static,
) -> Result<T> {
    let workspace = session.workspace.clone();
    let mut scripts = Scripts { workspace, has_input, loaded: BTreeMap::new(), requested: Vec::new() };
    let (shared, mut round, mut bytes) = (Arc::new(work), 0, 0);
    loop {
        let work = Arc::clone(&shared);
        let result;
        (result, scripts) = run_blocking_unless(is_small && bytes == 0, move || (work(&mut scripts), scripts)).await?;
        round += 1;
        if scripts.requested.is_empty() || round == MAX_ROUNDS {
            return Ok(result);
        }
        for path in std::mem::take(&mut scripts.requested) {
            if let Entry::Vacant(entry) = scripts.loaded.entry(path) {
                let script = match bytes {
                    ..MAX_FETCHED_BYTES => read_script(session, entry.key().clone()).await?,
                    _ => ScriptText::Unavailable(format!("the line's scripts exceed {} MiB", MAX_FETCHED_BYTES >> 20)),
                };
                if let ScriptText::Found(text) = entry.insert(script) {
                    bytes += text.len();
                }
            }
        }
    }
}

pub async fn read_script(session: &SessionContext, path: PathBuf) -> Result<ScriptText> {
    let mut pending = session.send_control_request(ReadScript { path }, Vec::new())?;
    let timeout = session.get_policy().limits().timeout;
    match session.receive_or_stop(&mut pending, sleep(timeout), std::future::pending()).await? {
        (ResponseFrame { result: Ok(script), .. }, _) => Ok(script),
        (_, Some(StopReason::TimedOut)) => Ok(ScriptText::Unavailable("reading it timed out".into())),
        (_, Some(StopReason::Cancelled)) => {
            Err(BrokerError::session_ended(session.get_end_reason().unwrap_or_default()))
        }
        (ResponseFrame { result: Err(error), .. }, None) => Err(error.into()),
    }
}
