//! Predicts whether a call would only read, without running it.

use paddock_policy::{Access, Action, Decision};
use paddock_proto::v1::{Preview, Start};

use crate::error::Result;
use crate::pipeline::input::parse_arguments;
use crate::process::scripts::authorize_line;
use crate::session::CallScope;
use crate::tools::registry::list_tools;
use crate::tools::sub_agent::resolve_profile;
use crate::tools::{arguments, shell, sub_agent};

pub async fn preview_call(
    scope: &CallScope,
    Start { tool, arguments_json, stream_input, .. }: Start,
) -> Result<Preview> {
    let definition = list_tools(scope).into_iter().find(|definition| definition.name == tool);
    let (Some(definition), (Ok(arguments), _)) = (definition, parse_arguments(arguments_json).await?) else {
        return Ok(Preview::default());
    };
    let only_reads = match (tool.as_str(), arguments["command"].as_str()) {
        // A job outlives its call, so its order relative to other calls matters.
        (shell::NAME, _) if arguments.get("background").is_some_and(|background| background != false) => false,
        (shell::NAME, Some(line)) => {
            let action = Action::RunShell { line: line.into() };
            let evaluation = authorize_line(&scope.session, &scope.get_policy(), action, line, stream_input).await?;
            (evaluation.decision, evaluation.access) == (Decision::Allow, Access::Read)
        }
        (sub_agent::NAME, _) => arguments::parse(&tool, arguments)
            .and_then(|arguments| resolve_profile(scope, &arguments))
            .is_ok_and(|profile| profile.read_only),
        _ => definition.read_only,
    };
    Ok(Preview { only_reads })
}
