//! `paddock run`: one goal, then exit.

use paddock_agent::{
    context::ContextWindow,
    conversation::Conversation,
    outcome::{Outcome, Status},
    provider::settings::Settings,
    truncate_goal,
};
use paddock_client::Cancellation;
use paddock_proto::v1::OpenSessionRequest;

use super::{tool::read_stdin, undo};
use crate::{
    args::{Options, Run},
    error::{Error, Result},
    exit_code, resume,
    session::{build_open_request, open_session},
    terminal::{
        self,
        view::{Format, Style, View},
    },
};

const EXIT_REFUSED: u8 = 5;

pub async fn main(Run { goal, agent, fail_on_refusal, undo_on_failure }: Run, options: &Options) -> Result<u8> {
    let goal = if goal == "-" { read_stdin("the goal")? } else { goal };
    if goal.trim().is_empty() {
        return Err(Error::Usage("the goal is empty".into()));
    }
    let model = Settings::for_user()?.create_provider(&agent.model.to_options())?.ok_or(Error::MissingModel)?;
    let request = OpenSessionRequest { goal: truncate_goal(&goal), ..build_open_request(options)? };
    let cancellation = Cancellation::listen_with_hangup(agent.max_time)?;
    let session = open_session(options, request, &cancellation).await?;
    let view = View::new(if options.json { Format::Json } else { Format::Text });
    let mut conversation = Conversation::new(session, agent.get_budget())?;
    conversation.window = ContextWindow::new(model.config.context_window);
    let get_exit_code = |outcome: &Outcome| match outcome.status {
        Status::Finished if fail_on_refusal && outcome.refused > 0 => EXIT_REFUSED,
        status => exit_code::from_status(status),
    };
    resume::prepare_conversation(&mut conversation, &agent, &view, &cancellation).await?;

    let mut outcome = conversation.run_goal(&model, &goal, &view, &cancellation).await?;
    if undo_on_failure && get_exit_code(&outcome) != 0 {
        undo::undo_failed_run(&conversation.session, options, &view, &mut outcome).await;
    }
    conversation.report_outcome(&outcome, &view)?;
    outcome.error.iter().for_each(terminal::print_notice);
    if let Some(id) = outcome.conversation.as_ref().filter(|_| !options.json) {
        let path = conversation.store.get_transcript_path(id);
        view.print_line(Some(Style::Dim), &format!("Transcript: {}", path.display()))?;
    }
    Ok(get_exit_code(&outcome))
}
