//! An open session. Dropping it kills every process that runs in it.

use std::{collections::HashMap, time::Duration};

use paddock_proto::v1::{
    ExplainRequest, Explanation, ListToolsRequest, OpenSessionRequest, Preview, ProbeRequest, ProbeResponse,
    SessionEvent, SessionOpened, Start, Tool, explain_request::Subject, session_event::Event,
};
use tokio::{
    sync::{Mutex, OnceCell},
    time::timeout,
};
use tonic::Streaming;

use crate::{
    approval::Approver,
    daemon::{Client, Daemon},
    environment::{collect_variables, is_credential_variable},
    error::{Error, Result},
    frontend::Frontend,
};

/// How long to wait for `SessionEnded`, which arrives on a different stream than the failed call.
const END_REASON_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Session {
    pub info: SessionOpened,
    pub(crate) client: Client,
    pub(crate) approver: Approver,
    pub(crate) frontend: &'static dyn Frontend,
    /// The variables that the policy passes to commands.
    pub(crate) passed_variables: HashMap<String, String>,
    events: Mutex<Streaming<SessionEvent>>,
    end_reason: OnceCell<Option<String>>,
}

impl Session {
    /// Opens a session and shows the daemon's notices.
    pub async fn open(
        daemon: &Daemon,
        request: OpenSessionRequest,
        approver: Approver,
        frontend: &'static dyn Frontend,
    ) -> Result<Self> {
        let open = async |mut client: Client| {
            let mut events = client.open_session(request.clone()).await?.into_inner();
            match events.message().await?.and_then(|message| message.event) {
                Some(Event::Opened(info)) => Ok((client, events, info)),
                Some(Event::Ended(ended)) => Err(Error::Disconnected(ended.reason)),
                None => Err(Error::Disconnected("the daemon did not open a session".into())),
            }
        };
        let (client, events, info) = daemon.send_request(open).await?;
        info.notices.iter().for_each(|notice| frontend.show_notice(notice));
        for key in info.passed_variables.iter().filter(|name| is_credential_variable(name)) {
            frontend.show_notice(&format!("the policy passes {key}, but a provider's key never enters a sandbox"));
        }
        let passed = collect_variables(&info.passed_variables);
        Ok(Self {
            info,
            client,
            approver,
            frontend,
            passed_variables: passed,
            events: Mutex::new(events),
            end_reason: OnceCell::new(),
        })
    }

    /// Lists the current tools, which a policy reload or loading extensions may change.
    pub async fn list_tools(&self) -> Result<Vec<Tool>> {
        let request = ListToolsRequest { session_id: self.info.session_id.clone() };
        match self.client.clone().list_tools(request).await {
            Ok(response) => Ok(response.into_inner().tools),
            Err(status) => Err(self.add_end_reason(status.into()).await),
        }
    }

    /// Returns what a model should be told about the session and its policy.
    pub async fn get_instructions(&self) -> Result<String> {
        let request = ListToolsRequest { session_id: self.info.session_id.clone() };
        match self.client.clone().get_instructions(request).await {
            Ok(response) => Ok(response.into_inner().text),
            Err(status) => Err(self.add_end_reason(status.into()).await),
        }
    }

    /// Explains the policy's decision on `subject`, or returns the whole policy for `None`.
    pub async fn explain_policy(&self, subject: Option<Subject>) -> Result<Explanation> {
        let request = ExplainRequest { session_id: self.info.session_id.clone(), subject, ..Default::default() };
        Ok(self.client.clone().explain(request).await?.into_inner())
    }

    /// Asks whether a call is read-only, without running it or prompting.
    pub async fn preview_call(&self, mut start: Start) -> Result<Preview> {
        self.set_session_id(&mut start);
        Ok(self.client.clone().preview_call(start).await?.into_inner())
    }

    pub async fn run_probe(&self, request: ProbeRequest) -> Result<ProbeResponse> {
        let request = ProbeRequest { session_id: self.info.session_id.clone(), ..request };
        Ok(self.client.clone().probe(request).await?.into_inner())
    }

    /// Keeps an existing id: a sub-agent's call names its child session.
    pub(crate) fn set_session_id(&self, start: &mut Start) {
        if start.session_id.is_empty() {
            start.session_id.clone_from(&self.info.session_id);
        }
    }

    /// Waits for the session to end. Returns the daemon's reason, or `None` if the connection was lost first.
    pub async fn wait_until_ended(&self) -> Option<&str> {
        let end = async || loop {
            if let Some(Event::Ended(ended)) = self.events.lock().await.message().await.ok()??.event {
                return Some(format!("the session has ended: {}", ended.reason));
            }
        };
        self.end_reason.get_or_init(end).await.as_deref()
    }

    /// Replaces `error` with the daemon's reason for ending the session, if it sent one.
    pub(crate) async fn add_end_reason(&self, error: Error) -> Error {
        timeout(END_REASON_TIMEOUT, self.wait_until_ended())
            .await
            .ok()
            .flatten()
            .map_or(error, |reason| Error::Disconnected(reason.into()))
    }
}
