//! Applies a reloaded policy to an open session.

use paddock_policy::{Action, Document, EmptyWorkspace, Policy};

use crate::policy_store::PolicyStore;
use crate::session::Session;

/// Resolves the session's policy again. Returns false if that had to end the session.
pub fn reapply_policy(store: &PolicyStore, session: &Session, user: Option<&[Document]>) -> bool {
    let bind = || {
        let (session_policy, mut layers) = (&session.session_policy, session.session_policy.get_layers());
        layers.user = user.map_or(layers.user, Vec::from);
        let policy = store.for_session(&layers, &session_policy.account).map_err(|it| it.to_string())?;
        let action = Action::OpenSession { reserved_paths: Vec::new() };
        let _allowed = policy
            .authorize(&action, &mut EmptyWorkspace(&session.workspace))
            .into_result()
            .map_err(|it| it.to_string())?;
        if let Some(key) = find_incompatible_key(&session_policy.first, &session_policy.get_policy(), &policy) {
            return Err(format!("{key} is tighter now, which takes a new session"));
        }
        let base = store.is_binding().then(|| store.for_account(&session_policy.account).ok()).flatten();
        session.quota.set_limits(base.as_ref().unwrap_or(&policy).limits());
        session_policy.replace(policy, layers);
        Ok(())
    };
    bind().inspect_err(|why: &String| session.end(&format!("the policy has changed: {why}"))).is_ok()
}

/// Returns the policy key that prevents a session from continuing under `new`. Its sandbox was built under `initial`.
fn find_incompatible_key(initial: &Policy, current: &Policy, new: &Policy) -> Option<&'static str> {
    // A running job may still be writing.
    let stops_writing = new.admit_write().is_err() && current.admit_write().is_ok();
    new.find_stricter_sandbox_key(initial).or(stops_writing.then_some("workspace.writable"))
}

#[cfg(test)]
mod tests {
    use paddock_policy::Account;

    use super::*;

    #[test]
    fn reload_ends_a_session_only_if_its_sandbox_must_change() {
        let resolve_policy = |text: &str| {
            let document =
                paddock_policy::Document::parse("policy", format!("extends = 'autonomous'\n{text}").as_bytes());
            Policy::resolve(&[document.unwrap()], &[], &Account::anonymous()).unwrap()
        };
        let initial = resolve_policy("workspace.hidden = ['a']");
        let find_key = |text| find_incompatible_key(&initial, &initial, &resolve_policy(text));
        assert_eq!(find_key("commands.deny = ['ls']"), None);
        assert_eq!(find_key("workspace.hidden = ['a', 'b']"), Some("workspace.hidden"));
        assert_eq!(find_key("workspace.writable = false"), Some("workspace.writable"));
    }
}
