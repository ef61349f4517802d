//! `/tools` and `/policy`.

use paddock_client::{Cancellation, escape};
use paddock_proto::v1::{Explanation, explain_request::Subject};

use crate::{
    chat::state::Chat,
    commands::policy::explain::format_explanation,
    error::{Context, Result},
};

const MAX_DESCRIPTION_CHARS: usize = 90;
const MAX_LISTED_ITEMS: usize = 8;

const SUMMARY_KEYS: &[(&str, &str)] = &[
    ("Preset", "extends"),
    ("May write", "workspace.writable"),
    ("Secret", "workspace.secrets"),
    ("Hidden", "workspace.hidden"),
    ("Protected", "workspace.protected"),
    ("Runs read-only", "commands.read_only"),
    ("Runs unasked", "commands.allow"),
    ("Asks first", "commands.ask"),
    ("Denied", "commands.deny"),
    ("Other commands", "commands.unlisted"),
    ("Allowed hosts", "network.allow"),
    ("Other hosts", "network.unlisted"),
    ("Timeout", "limits.timeout"),
    ("Memory", "limits.memory"),
];

pub async fn list_tools(chat: &mut Chat<'_>, _: &str, cancellation: &Cancellation) -> Result<()> {
    let tools = cancellation.run_until_cancelled(chat.conversation.session.list_tools()).await?;
    chat.print_table(tools.iter().map(|tool| {
        let sentence = tool.description.lines().next().and_then(|line| line.split_inclusive(". ").next());
        (escape::line(&tool.name), escape::truncate(sentence.unwrap_or_default().trim(), MAX_DESCRIPTION_CHARS))
    }))
}

pub async fn show_policy(chat: &mut Chat<'_>, line: &str, cancellation: &Cancellation) -> Result<()> {
    let session = &chat.conversation.session;
    let subject = (!matches!(line, "" | "all")).then(|| Subject::Command(line.into()));
    let Explanation { ruling, parts, findings, policy_toml, .. } =
        cancellation.run_until_cancelled(session.explain_policy(subject)).await?;
    if let Some(ruling) = ruling {
        return chat.print_line(format_explanation(&ruling, &parts, &findings).trim_end());
    } else if line == "all" {
        return chat.print_line(policy_toml);
    }
    let policy: toml::Value = toml::from_str(&policy_toml).context("cannot read the policy")?;
    let setting = |path: &str| path.split('.').try_fold(&policy, |table, key| table.get(key)).map(format_value);
    let mut rows: Vec<_> = SUMMARY_KEYS.iter().filter_map(|(label, path)| Some((*label, setting(path)?))).collect();
    let approved = chat.options.approve.iter().map(ToString::to_string).chain(chat.options.yes.then(|| "all".into()));
    rows.push(("Approved by flag", approved.collect::<Vec<_>>().join(", ")));
    rows.push(("Enforced by", session.info.protections.join(", ")));
    chat.print_table(rows.into_iter().filter(|(_, text)| !text.is_empty()))?;
    chat.print_line("/policy all shows every setting and its origin, and /policy LINE judges a shell line.")
}

/// Formats a policy value on one line. A rule is represented by its `match` words.
fn format_value(value: &toml::Value) -> String {
    match value {
        toml::Value::Array(items) => {
            let listed: Vec<_> = items.iter().take(MAX_LISTED_ITEMS).map(format_value).collect();
            let suffix = if items.len() > MAX_LISTED_ITEMS {
                format!(" and {} more", items.len() - MAX_LISTED_ITEMS)
            } else {
                String::new()
            };
            listed.join(", ") + &suffix
        }
        toml::Value::Table(rule) => rule.get("match").map_or_default(format_value),
        toml::Value::String(text) => escape::line(text),
        other => other.to_string(),
    }
}
