//! Runs a sub-agent: the agent loop with a separate history, in a child session whose profile the daemon enforces.

use futures_util::future::LocalBoxFuture;
use paddock_proto::v1::{Report, SubAgent};

use crate::{
    agent::Agent,
    error::{Error, Result},
    event::{Event, Observer},
    history::{History, Message},
    model::Model,
    outcome::Status,
    prompt,
};

impl<M: Model> Agent<'_, M> {
    /// Boxed, because the call is recursive.
    pub(crate) fn run_sub_agent(&self, child: SubAgent) -> LocalBoxFuture<'_, paddock_client::Result<Report>> {
        Box::pin(async move {
            let name =
                format!("{} {}", child.profile, self.sub_agent_count.replace(self.sub_agent_count.get() + 1) + 1);
            let observer = SubAgentObserver { name, parent: self.observer };
            let mut history = History::new(prompt::build_sub_agent_prompt(&self.history.system, &child));
            let mut window = self.window.clone();
            let mut agent = Agent::new(self.goal, &mut history, &mut window, &observer);
            (agent.child_session_id, agent.tools, agent.step) =
                (Some(child.session_id.as_str()), child.tools, self.step);

            let result = agent.run_task(&child.task, None).await;
            let reason = match result {
                Ok(Status::Finished) => return Ok(Report { text: find_last_text(&history).into(), failed: false }),
                Ok(_) => "the budget ran out".into(),
                Err(Error::Client(error)) if error.is_fatal() => return Err(error),
                Err(error) => error.to_string(),
            };
            let text = format!("The sub-agent did not finish: {reason}.\n{}", find_last_text(&history));
            Ok(Report { text, failed: true })
        })
    }
}

fn find_last_text(history: &History) -> &str {
    let assistant = history.messages.iter().rev().find_map(|message| match message {
        Message::Assistant(assistant) if !assistant.text.trim().is_empty() => Some(assistant.text.as_str()),
        _ => None,
    });
    assistant.unwrap_or("It gave no report.")
}

struct SubAgentObserver<'a> {
    name: String,
    parent: &'a dyn Observer,
}

impl Observer for SubAgentObserver<'_> {
    fn on_event(&self, event: &Event) -> Result<()> {
        self.parent.on_event(&Event::SubAgent { agent: &self.name, event })
    }
}
