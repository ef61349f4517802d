//! The interactive chat: each line is a command or a goal.

mod add_directory;
mod commands;
mod input;
mod port_offers;
mod preset;
mod state;
mod wizard;

use nix::sys::signal::Signal;
use paddock_agent::{
    conversation::Conversation,
    provider::{Provider, settings::Settings},
};
use paddock_client::{CancelReason, Cancellation};

use self::{input::Input, port_offers::PortOffers, state::Chat};
use crate::{
    args::{AgentOptions, Options},
    error::{Error, Result},
    resume,
    session::{build_open_request, open_session},
    terminal::{
        self, menu,
        view::{Format, Style, View},
    },
};

pub async fn main(agent_options: AgentOptions, options: &Options) -> Result<u8> {
    let mut input = Input::open(commands::list_names())?;
    let model = Settings::for_user()?.create_provider(&agent_options.model.to_options());
    preset::choose_initial_preset(options).await?;
    let session = open_session(options, build_open_request(options)?, &Cancellation::listen(None)?).await?;
    let view = View::new(if options.json { Format::Json } else { Format::Text });
    let conversation = Conversation::new(session, agent_options.get_budget())?;
    let mut chat = Chat { conversation, view, model: None, options, agent_options, should_exit: false };
    let cancellation = Cancellation::listen(None)?;
    cancellation.run_until_cancelled(chat.initialize(model, &cancellation)).await?;

    let (mut has_failed, mut port_offers) = (false, PortOffers::default());
    while !chat.should_exit
        && let Some(line) = port_offers.read_line(&mut input, &chat.conversation.session, &chat.view).await?
    {
        has_failed |= !chat.handle_line(line.trim()).await?;
    }
    // Only a script needs the exit code: an interactive user has seen the error.
    Ok((has_failed && !input.is_terminal()).into())
}

impl Chat<'_> {
    async fn initialize(
        &mut self,
        model: paddock_agent::Result<Option<Provider>>,
        cancellation: &Cancellation,
    ) -> Result<()> {
        match model {
            Ok(Some(model)) => self.set_model(model),
            Ok(None) | Err(paddock_agent::Error::MissingKey(_)) if menu::is_interactive() => {
                self.print_line("Choose a model to work with. /model changes it later.")?;
                self.set_model(wizard::configure_model(&self.agent_options.model.to_options(), None).await?);
            }
            Ok(None) => {}
            Err(error) => return Err(error.into()),
        }
        if menu::is_interactive() {
            let model = self.model.as_ref().map_or("", |model| &model.config.model);
            let (view, workspace) = (&self.view, &self.conversation.session.info.workspace);
            view.print_line(
                Some(Style::Bold),
                &format!("Paddock {}: {model} in {workspace}", env!("CARGO_PKG_VERSION")),
            )?;
            view.print_line(Some(Style::Dim), "Type a goal, or /help. Ctrl-C stops a step, and Ctrl-D leaves.")?;
        }
        add_directory::offer_repository(self)?;
        resume::prepare_conversation(&mut self.conversation, &self.agent_options, &self.view, cancellation).await
    }

    /// Returns false if `line` failed. An error ends the chat.
    async fn handle_line(&mut self, line: &str) -> Result<bool> {
        let command = commands::parse_command(line);
        let cancellation = Cancellation::listen(self.agent_options.max_time.filter(|_| command.is_none()))?;
        let result = match command {
            _ if line.is_empty() => Ok(()),
            Some((name, argument)) => commands::run_command(self, name, argument, &cancellation).await,
            None => self.run_goal(line, &cancellation).await,
        };
        self.view.finish_output()?;
        match (cancellation.get_reason(), result) {
            (Some(reason @ CancelReason::Signal(Signal::SIGTERM)), _) => Err(Error::Cancelled(reason)),
            (_, Err(error @ (Error::Disconnected(_) | Error::Output(_)))) => Err(error),
            (_, Ok(()) | Err(Error::Cancelled(_))) => Ok(true),
            (_, Err(error)) => {
                terminal::print_notice(error);
                Ok(false)
            }
        }
    }

    async fn run_goal(&mut self, goal: &str, cancellation: &Cancellation) -> Result<()> {
        let outcome = self
            .conversation
            .run_goal(self.model.as_ref().ok_or(Error::MissingModel)?, goal, &self.view, cancellation)
            .await?;
        self.conversation.report_outcome(&outcome, &self.view)?;
        match outcome.error {
            Some(error) if outcome.is_fatal => {
                Err(Error::Disconnected(format!("{error}; `paddock --continue` resumes the chat")))
            }
            Some(error) => Err(Error::Failed(error)),
            None => Ok(()),
        }
    }
}
