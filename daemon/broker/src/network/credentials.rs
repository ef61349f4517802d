//! A session's credentials. The broker keeps their placeholders, and the proxy process their values.

use std::sync::{Arc, Mutex};

use paddock_audit::event::{CredentialAdded, Event};
use paddock_policy::{CredentialDefinition, Policy};
use paddock_proto::v1::{AddCredentialRequest, AddCredentialResponse};

use crate::error::{BrokerError, Result};
use crate::network::proxy_process::ProxyProcess;
use crate::network::target::describe_denied_hosts;
use crate::runtime::lock;
use crate::session_context::SessionContext;

const MAX_CREDENTIALS: usize = 64;
const MAX_HOSTS: usize = 64;
const MAX_NAME_BYTES: usize = 256;

pub struct Credential {
    /// The policy's name for it. `None` if the client has defined it.
    name: Option<String>,
    pub definition: CredentialDefinition,
    pub placeholder: String,
}

impl Credential {
    /// The name in messages and records.
    pub fn get_label(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.definition.variable)
    }

    /// Whether a reload has removed the credential from the policy, or that host from the credential.
    pub fn is_revoked(&self, policy: &Policy, host: &str, port: u16) -> bool {
        let is_unchanged = |(current, _): (CredentialDefinition, _)| {
            current.file == self.definition.file
                && current.find_host(host, port) == self.definition.find_host(host, port)
        };
        self.name.as_ref().is_some_and(|name| !policy.find_credential(name).is_ok_and(is_unchanged))
    }
}

#[derive(Default)]
pub struct Credentials {
    added: Mutex<Vec<Arc<Credential>>>,
    adding: tokio::sync::Mutex<()>,
}

impl Credentials {
    pub fn list_all(&self) -> Vec<Arc<Credential>> {
        lock(&self.added).clone()
    }

    /// `is_binding` is whether an admin's policy applies. The response has no placeholder if a value must be sent.
    pub async fn add_credential(
        &self,
        session: &SessionContext,
        proxy: &ProxyProcess,
        request: AddCredentialRequest,
        is_binding: bool,
    ) -> Result<AddCredentialResponse> {
        let label = if request.name.is_empty() { &request.variable } else { &request.name };
        let create_error =
            |cause: String| BrokerError::InvalidArgument(format!("cannot use the credential {label:.80}: {cause}"));
        let definition = resolve_definition(&request, &session.get_policy(), is_binding).map_err(create_error)?;
        let variable = definition.variable.clone();
        let _guard = self.adding.lock().await;
        let added = self.list_all();
        if let Some(other) = added.iter().find(|other| other.definition.variable == variable) {
            return Err(create_error(format!(
                "the credential {} has the variable {variable} already",
                other.get_label()
            )));
        }
        if added.len() >= MAX_CREDENTIALS {
            return Err(create_error(format!("a session has at most {MAX_CREDENTIALS} credentials")));
        }
        let placeholder = match (&definition.file, request.value) {
            (None, None) => return Ok(AddCredentialResponse { variable, ..Default::default() }),
            (None, value) => proxy.add_credential(session, value, None).await,
            (Some(path), _) => {
                async { proxy.add_credential(session, None, Some(proxy.open_policy_file(path.clone()).await?)).await }
                    .await
            }
        };
        let placeholder = placeholder.map_err(|error| create_error(error.to_string()))?;
        let record = CredentialAdded {
            name: label.clone(),
            variable: variable.clone(),
            hosts: definition.hosts.iter().map(ToString::to_string).collect(),
            file: definition.file.as_ref().map(|path| path.to_string_lossy().into()),
        };
        session.audit_log.record(&session.identity, Event::CredentialAdded(record))?;
        let hosts = definition.hosts.iter().map(|host| host.pattern.to_string());
        let notices = describe_denied_hosts("--credential", hosts, &session.get_policy()).collect();
        let name = Some(request.name).filter(|name| !name.is_empty());
        lock(&self.added).push(Arc::new(Credential { name, definition, placeholder: placeholder.clone() }));
        Ok(AddCredentialResponse { variable, placeholder, notices })
    }
}

fn resolve_definition(
    request: &AddCredentialRequest,
    policy: &Policy,
    is_binding: bool,
) -> Result<CredentialDefinition, String> {
    let AddCredentialRequest { name, variable, hosts, .. } = request;
    if hosts.len() > MAX_HOSTS || name.len().max(variable.len()) > MAX_NAME_BYTES {
        return Err(format!("it has over {MAX_HOSTS} hosts, or a name of over {MAX_NAME_BYTES} bytes"));
    }
    let (definition, is_from_base) = match (name.is_empty(), variable.is_empty() && hosts.is_empty()) {
        (true, _) => (CredentialDefinition::from_caller(variable, hosts)?, false),
        (false, true) => policy.find_credential(name)?,
        (false, false) => return Err("give either a name, or a variable and hosts".into()),
    };
    // A placeholder in a variable such as BASH_ENV would name a file that every allowed command runs.
    let is_harmless = definition.has_secret_variable_name() || policy.environment().is_passed(&definition.variable);
    if is_binding && !is_from_base && !is_harmless {
        return Err("its variable must be in env.pass, or end in TOKEN, SECRET, PASSWORD, _KEY, _PAT or _AUTH".into());
    }
    Ok(definition)
}
