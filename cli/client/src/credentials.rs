//! Gives a session its credentials. Their values go to the daemon's proxy, and commands get placeholders.

use std::env;

use paddock_proto::v1::AddCredentialRequest;

use crate::{
    error::{Error, Result},
    session::Session,
};

impl Session {
    /// Adds the credential of each `--credential` option: `NAME`, or `VARIABLE=HOST[,HOST...]`.
    pub async fn add_credentials(&self, options: &[String]) -> Result<()> {
        for request in parse_options(options) {
            self.add_credential(request).await?;
        }
        Ok(())
    }

    /// Returns the placeholder. If the credential needs a value and `request` has none, it is read from its variable.
    pub async fn add_credential(&self, mut request: AddCredentialRequest) -> Result<String> {
        request.session_id.clone_from(&self.info.session_id);
        let mut response = self.client.clone().add_credential(request.clone()).await?.into_inner();
        if response.placeholder.is_empty() {
            let variable = response.variable;
            let value = env::var(&variable).ok().filter(|value| !value.is_empty());
            let message = format!("cannot use a credential: its variable {variable} is not set, or is not UTF-8");
            request.value = Some(value.ok_or_else(|| Error::from(tonic::Status::invalid_argument(message)))?);
            response = self.client.clone().add_credential(request).await?.into_inner();
        }
        response.notices.iter().for_each(|notice| self.frontend.show_notice(notice));
        Ok(response.placeholder)
    }
}

/// Merges the options that have the same name or variable.
fn parse_options(options: &[String]) -> Vec<AddCredentialRequest> {
    let mut requests: Vec<AddCredentialRequest> = Vec::new();
    for option in options {
        let (name, variable, hosts) = match option.split_once('=') {
            Some((variable, hosts)) => ("", variable.trim(), hosts.split(',').map(String::from).collect()),
            None => (option.trim(), "", Vec::new()),
        };
        match requests.iter_mut().find(|request| request.name == name && request.variable == variable) {
            Some(request) => request.hosts.extend(hosts),
            None => requests.push(AddCredentialRequest {
                name: name.into(),
                variable: variable.into(),
                hosts,
                ..Default::default()
            }),
        }
    }
    requests
}
