//! A conversation in a session: its history, settings, transcript and log. Used by the chat and by `run`.

mod json_lines;
pub mod log;

pub mod store;
mod transcript;

use std::io::ErrorKind::BrokenPipe;

use jiff::Timestamp;
use paddock_client::{Cancellation, Error::Output, Session, dirs};

use self::{log::RunLog, store::Store, transcript::Transcript};
use crate::{
    agent::{Agent, Goal},
    check::Check,
    context::ContextWindow,
    error::{Error, Result},
    event::{self, Event, Observer},
    history::{History, Message},
    outcome::{Budget, Outcome, RunStatistics, Status},
    prompt,
    provider::Provider,
};

pub struct Conversation {
    pub session: Session,

    pub history: History,
    pub window: ContextWindow,
    pub budget: Budget,
    pub check: Option<Check>,
    /// The maximum number of turns that are sent to the model, including the current one.
    pub max_turns: Option<usize>,
    /// The number of goals so far in this session.
    pub turn: u32,

    pub store: Store,
    pub log: RunLog,
    /// The daemon's description of the session.
    instructions: String,
    /// Created at the first goal, so that an unused chat leaves no file.
    transcript: Option<Transcript>,
}

impl Conversation {
    /// The daemon refuses a workspace that overlaps the state directory, so tools cannot modify these files.
    pub fn new(session: Session, budget: Budget) -> Result<Self> {
        let state = dirs::get_state_directory()?;
        Ok(Self {
            store: Store::for_workspace(&state, &session.info.workspace),
            log: RunLog::new(state.join("logs").join(store::generate_id() + ".jsonl")),
            session,
            history: History::default(),
            window: ContextWindow::new(None),
            budget,
            check: None,
            max_turns: None,
            turn: 0,
            instructions: String::new(),
            transcript: None,
        })
    }

    /// Runs the agent on the goal `text`. Pass the outcome to `report_outcome` afterwards.
    pub async fn run_goal(
        &mut self,
        model: &Provider,
        text: &str,
        display: &dyn Observer,
        cancellation: &Cancellation,
    ) -> Result<Outcome> {
        self.turn += 1;
        let _checkpoint = self.session.start_checkpoint();
        if let Some(max_turns) = self.max_turns {
            self.keep_turns(max_turns - 1)?;
        }
        let transcript = self.take_transcript(model, display)?;
        let transcript = &*self.transcript.insert(transcript);
        let observer: [&dyn Observer; _] = [transcript, &self.log, display];
        let (turn, session) = (self.turn, &self.session);
        let goal = Goal { text, turn, model, session, cancellation, statistics: RunStatistics::new(self.budget) };

        let run = async {
            // Requested again only for an empty history, where no cached prefix is lost.
            if self.instructions.is_empty() || self.history.messages.is_empty() {
                self.instructions = cancellation.run_until_cancelled(session.get_instructions()).await?;
            }
            self.history.system =
                prompt::build_system_prompt(session, &self.instructions, &observer, cancellation).await?;
            Agent::new(&goal, &mut self.history, &mut self.window, &observer).run_task(text, self.check.as_ref()).await
        };
        let result = run.await;
        let mut outcome = goal.statistics.into_outcome(result);
        // Without this notice, the model would resume the interrupted goal along with the next one.
        if outcome.status == Status::Interrupted && matches!(self.history.messages.last(), Some(Message::User { .. })) {
            let notice = Message::Notice { text: "[The user interrupted this request.]".into() };
            observer.on_event(&Event::Message(&notice))?;
            self.history.messages.push(notice);
        }

        (outcome.session, outcome.conversation) = (Some(session.info.session_id.clone()), Some(transcript.id.clone()));
        Ok(outcome)
    }

    /// Writes `outcome` to the transcript and to `display`.
    pub fn report_outcome(&self, outcome: &Outcome, display: &dyn Observer) -> Result<()> {
        let event = Event::Outcome(outcome);
        match self
            .transcript
            .iter()
            .try_for_each(|transcript| transcript.on_event(&event))
            .and(display.on_event(&event))
        {
            Err(Error::Client(Output(error))) if error.kind() == BrokenPipe => Err(Output(error).into()),
            // The goal's own error is the root cause, so it takes precedence.
            Err(_) if outcome.error.is_some() => Ok(()),
            result => result,
        }
    }

    /// Replaces the history with a summary. Returns false if the summary would not be shorter.
    pub async fn compact_history(
        &mut self,
        model: &Provider,
        display: &dyn Observer,
        cancellation: &Cancellation,
    ) -> Result<bool> {
        if self.history.messages.is_empty() {
            return Ok(false);
        }
        let transcript = self.take_transcript(model, display)?;
        let observer: [&dyn Observer; _] = [&*self.transcript.insert(transcript), &self.log, display];
        let (turn, session) = (self.turn, &self.session);
        let goal = Goal { text: "", turn, model, session, cancellation, statistics: RunStatistics::new(self.budget) };
        Agent::new(&goal, &mut self.history, &mut self.window, &observer).compact_history().await
    }

    /// Appends a notice for the model about an event between goals.
    pub fn append_notice(&mut self, text: String) -> Result<()> {
        if self.history.messages.is_empty() {
            return Ok(());
        }
        let notice = Message::Notice { text };
        let recorded = self.transcript.iter().try_for_each(|transcript| transcript.on_event(&Event::Message(&notice)));
        self.history.messages.push(notice);
        recorded
    }

    pub fn keep_turns(&mut self, count: usize) -> Result<()> {
        match (self.history.keep_turns(count), &self.transcript) {
            (true, Some(transcript)) => transcript.on_event(&Event::History { messages: &self.history.messages }),
            _ => Ok(()),
        }
    }

    /// Replaces the history with `messages` and starts a new transcript. The old transcript is kept.
    pub fn replace_history(&mut self, messages: Vec<Message>) {
        (self.history.messages, self.transcript) = (messages, None);
    }

    /// Takes the current transcript out of `self`, or creates one.
    fn take_transcript(&mut self, model: &Provider, display: &dyn Observer) -> Result<Transcript> {
        if let Some(transcript) = self.transcript.take() {
            return Ok(transcript);
        }
        let id = store::generate_id();
        let path = self.store.get_transcript_path(&id);
        let start = event::Start {
            version: event::VERSION,
            time: Timestamp::now(),
            session: self.session.info.session_id.clone(),
            workspace: self.session.info.workspace.clone(),
            model: model.config.model.clone(),
            conversation: id.clone(),
            transcript: path.display().to_string(),
            log: self.log.path().display().to_string(),
        };
        let transcript = Transcript::new(id, path);
        [&transcript as &dyn Observer, display].on_event(&Event::Start(&start))?;
        if !self.history.messages.is_empty() {
            transcript.on_event(&Event::History { messages: &self.history.messages })?;
        }
        Ok(transcript)
    }
}
