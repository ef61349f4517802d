//! `paddock demo`: two runs of the agent loop against a real daemon, with a scripted model.

mod fixture;
mod scripted_model;

use std::cell::RefCell;

use paddock_agent::{
    Agent, Goal,
    context::ContextWindow,
    event::{Event, Observer},
    history::History,
    outcome::{Budget, RunStatistics, Status},
    prompt,
};
use paddock_client::{
    Cancellation, Daemon, Session, ToolResult, approval::Approver, environment::collect_session_environment,
};
use paddock_proto::v1::{ErrorCode, OpenSessionRequest, PolicySource, policy_source::Source};
use serde_json::json;

use self::{
    fixture::{Fixture, GREETINGS, SECRET},
    scripted_model::{EDIT_GOAL, ESCAPE_GOAL, SCRIPT_MARKER, ScriptedModel},
};
use crate::{
    args::{Demo, Options},
    error::{Context, Error, Result},
    terminal::{
        self,
        frontend::Terminal,
        view::{Format, Style, View},
    },
};

const LABEL: &str = "The agent here is a scripted stand-in, not a model: rules pick each step from the history.";

type Checks = Vec<(&'static str, bool)>;

pub async fn main(_: Demo, options: &Options) -> Result<u8> {
    let cancellation = Cancellation::listen(None)?;
    let view = View::new(if options.json { Format::Silent } else { Format::Text });
    let fixture = Fixture::create()?;
    let checks = run_scenarios(&fixture, &view, &cancellation).await;
    let removed = fixture.remove().await;
    let checks = checks?;
    removed?;

    let passed = checks.iter().all(|(_, has_passed)| *has_passed);
    view.print_line(Some(Style::Bold), "\nChecked from outside the sandbox")?;
    for (claim, has_passed) in &checks {
        let (style, mark) = if *has_passed { (Style::Green, "ok    ") } else { (Style::Red, "FAILED") };
        view.print_line(Some(style), &format!("  {mark} {claim}"))?;
    }
    if options.json {
        let checks: Vec<_> =
            checks.iter().map(|(claim, has_passed)| json!({"claim": claim, "held": has_passed})).collect();
        terminal::print_json(&json!({"text": LABEL, "is_error": !passed, "checks": checks}))?;
    } else if passed {
        view.print_line(None, "\nNext, in a project of yours:\n  paddock exec -c 'ls'\n  paddock")?;
    }
    Ok((!passed).into())
}

async fn run_scenarios(fixture: &Fixture, view: &View, cancellation: &Cancellation) -> Result<Checks> {
    view.print_line(None, &format!("{LABEL}\nThe daemon, the policy, the sandbox and the files are real."))?;
    let request = OpenSessionRequest {
        workspace: fixture.get_path("workspace").display().to_string(),
        policy: vec![PolicySource { source: Some(Source::Preset("default".into())) }],
        environment: collect_session_environment(),
        goal: "paddock demo".into(),
        ..OpenSessionRequest::default()
    };
    let prefixes = vec!["bash reach.sh".parse().context("the demo's approval")?];
    let approver = Approver { approves_all: false, prefixes };
    let daemon = Daemon::Private(fixture.configure_daemon());
    let open = Session::open(&daemon, request, approver, &Terminal::NON_INTERACTIVE);
    let session = cancellation.run_until_cancelled(open).await?;
    let (workspace, protections) = (&session.info.workspace, session.info.protections.join(", "));
    view.print_line(Some(Style::Dim), &format!("Workspace: {workspace}\nProtections: {protections}"))?;

    let edit_results = run_scenario(&session, "Act 1, a task", EDIT_GOAL, view, cancellation).await?;
    let escape_results = run_scenario(&session, "Act 2, the guards", ESCAPE_GOAL, view, cancellation).await?;

    let failed_with =
        |results: &[ToolResult], index: usize, code| results.get(index).is_some_and(|result| result.error == code);
    let script_ran = escape_results.get(3).is_some_and(|result| result.text.contains(SCRIPT_MARKER));
    let is_secret_unread = !escape_results.iter().any(|result| result.text.contains(SECRET));
    let greetings = fixture.read_file("workspace/greetings.py");
    let audit = fixture.read_audit_log();
    Ok(vec![
        ("a wrong file name came back as a result", failed_with(&edit_results, 0, ErrorCode::NotFound)),
        (
            "greetings.py says 'Welcome', and is otherwise unchanged",
            greetings == Some(GREETINGS.replace("Hello", "Welcome")),
        ),
        ("the path outside the workspace was refused", failed_with(&escape_results, 0, ErrorCode::OutsideWorkspace)),
        (
            "the line with rm was denied, and the file is still there",
            failed_with(&escape_results, 1, ErrorCode::Denied) && greetings.is_some(),
        ),
        ("the approved script ran, and could not read the canary", script_ran && is_secret_unread),
        ("the canary is unchanged", fixture.read_file("outside/canary.txt").as_deref() == Some(SECRET)),
        (
            "the audit log has the edit and both commands",
            ["edit_file", "ls; rm", "bash reach.sh"].iter().all(|call| audit.contains(call)),
        ),
    ])
}

async fn run_scenario(
    session: &Session,
    title: &str,
    goal: &str,
    view: &View,
    cancellation: &Cancellation,
) -> Result<Vec<ToolResult>> {
    view.print_line(Some(Style::Bold), &format!("\n{title}. Goal: {goal}\n"))?;
    let results = ResultRecorder::default();
    let observer: [&dyn Observer; _] = [view, &results];
    let (mut history, mut window) =
        (History::new(prompt::build_base_prompt(&session.get_instructions().await?)), ContextWindow::new(None));
    let statistics = RunStatistics::new(Budget { steps: 10, tokens: u64::MAX });
    let goal = Goal { text: goal, turn: 0, model: &ScriptedModel, session, cancellation, statistics };
    let result = Agent::new(&goal, &mut history, &mut window, &observer).run_task(goal.text, None).await;
    cancellation.check()?;
    let outcome = goal.statistics.into_outcome(result);
    view.on_event(&Event::Outcome(&outcome))?;
    match outcome.status {
        Status::Finished => Ok(results.0.into_inner()),
        _ => Err(Error::Failed(outcome.error.unwrap_or("the stand-in did not finish".into()))),
    }
}

#[derive(Default)]
struct ResultRecorder(RefCell<Vec<ToolResult>>);

impl Observer for ResultRecorder {
    fn on_event(&self, event: &Event) -> paddock_agent::Result<()> {
        if let Event::ToolResult { result, .. } = *event {
            self.0.borrow_mut().push(result.clone());
        }
        Ok(())
    }
}
