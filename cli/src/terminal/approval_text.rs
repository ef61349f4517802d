//! Formats an approval request for the terminal, an MCP form and `paddock approvals`.

use std::collections::HashMap;

use paddock_client::escape;
use paddock_proto::v1::{Access, ApprovalRequest, AskedCommand, Subject};

/// Beyond this size, the start of a request may have scrolled off the screen.
const SCREEN_LINES: usize = 20;
const SCREEN_COLUMNS: usize = 80;

/// With more commands than this, the summary lists only programs and subcommands.
const MAX_DETAILED_COMMANDS: usize = 4;
const MAX_SUMMARY_ITEMS: usize = 40;
const MAX_WORDS: usize = 8;
const MAX_WORD_CHARS: usize = 32;
const MAX_REASON_CHARS: usize = 240;

/// A command that does not fit one line comes last, after a summary of the parts that need the approval.
pub fn describe_request(request: &ApprovalRequest) -> String {
    let action = match request.subject() {
        Subject::Host => "a command connects to this host",
        Subject::Tool => "this tool is called",
        Subject::Content => "it starts this program, which the workspace defines",
        Subject::FileChange => "it changes this file, which a program outside the sandbox may run",
        Subject::IrreversibleChange => "it makes a change that undo cannot revert",
        Subject::Command | Subject::Unspecified => "this command runs",
    };
    let heading = format!("Paddock asks before {action}:");
    // The bar prevents a line of the command from imitating a line of the prompt.
    let command = request.command.split('\n').map(|line| format!("  │ {line}"));
    let is_short = escape::line(&request.command).len() <= SCREEN_COLUMNS && !request.command.contains('\n');
    let summary = format!("Needs approval: {}", summarize_request(request));
    let mut lines = vec![String::new()];
    if is_short {
        lines.extend([heading].into_iter().chain(command).chain(format_details(request)));
    } else {
        lines.extend([summary.clone()].into_iter().chain(format_details(request)).chain([heading]).chain(command));
    }

    let mut lines: Vec<_> = lines.iter().map(|line| escape::line(line) + "\n").collect();
    if lines.iter().map(|line| line.len().div_ceil(SCREEN_COLUMNS)).sum::<usize>() > SCREEN_LINES {
        // A form shows the start of the text, and a terminal its end.
        let size = request.command.chars().count();
        lines.push(format!("  This is long (a command of {size} characters): scroll up to read all of it.\n"));
        lines.push(escape::line(&summary) + "\n");
    }
    lines.concat()
}

fn format_details(request: &ApprovalRequest) -> Vec<String> {
    let mut lines = vec![format!("  Why:     {}", collapse_spaces(&request.reason))];
    let others = request.asked.iter().filter(|asked| !request.reason.contains(&asked.reason));
    lines.extend(others.map(|asked| format!("           {}", collapse_spaces(&asked.reason))));
    if !request.rule.is_empty() {
        lines.push(format!("  Rule:    {}", request.rule));
    }
    lines.push(match request.access() {
        _ if request.subject() == Subject::Host => "  Access:  whatever the session can read can be sent there".into(),
        Access::Read => "  Access:  reads the workspace".into(),
        Access::Write | Access::Unspecified => "  Access:  may change the workspace".into(),
    });
    for finding in &request.findings {
        let line = if finding.line == 0 { String::new() } else { format!(":{}", finding.line) };
        lines.push(format!("  Finding: {} in {}{line}", finding.what, finding.script));
        lines.extend(finding.excerpt.lines().map(|line| format!("           │ {}", line.trim())));
    }
    lines
}

/// One line, built from parsed words so that whitespace, comments, assignments and repetition take no space in it.
fn summarize_request(request: &ApprovalRequest) -> String {
    if request.asked.is_empty() {
        let first_line = request.command.lines().next().unwrap_or_default();
        return escape::truncate(&collapse_spaces(first_line), 2 * SCREEN_COLUMNS);
    }
    let mut items = count_distinct(request.asked.iter().map(summarize_command));
    // Prefer the most detailed form that leaves few items.
    for word_count in [2, 1] {
        if items.len() > MAX_DETAILED_COMMANDS {
            items = group_by_prefix(&request.asked, word_count);
        }
    }
    items.extend(count_distinct(request.findings.iter().map(|finding| shorten_word(&finding.what))));
    // Padding repeats, so rare items come first.
    items.sort_by_key(|(_, count)| *count);
    let format_item =
        |(item, count): &(String, usize)| if *count > 1 { format!("{item} ({count} times)") } else { item.clone() };
    let listed = items.iter().take(MAX_SUMMARY_ITEMS).map(format_item).collect::<Vec<_>>().join("; ");
    match items.len() {
        ..=MAX_DETAILED_COMMANDS => listed,
        count @ ..=MAX_SUMMARY_ITEMS => format!("{count} different commands: {listed}"),
        count => format!("{count} different commands, too many to list here: {listed}; …"),
    }
}

/// The leading words and, of the rest, the options.
fn summarize_command(command: &AskedCommand) -> String {
    if command.words.is_empty() {
        return escape::truncate(&collapse_spaces(&command.reason), MAX_REASON_CHARS);
    }
    let (leading, rest) = command.words.split_at(command.words.len().min(MAX_WORDS));
    let mut words: Vec<_> = leading.iter().map(|word| shorten_word(word)).collect();
    if !rest.is_empty() {
        let options = count_distinct(rest.iter().filter(|word| word.starts_with('-')).map(|word| shorten_word(word)));
        words.push("…".into());
        words.extend(options.into_iter().map(|(option, _)| option).take(MAX_WORDS));
    }
    words.join(" ")
}

/// Counts the commands that share their first `word_count` words. The only one of its group is shown in full.
fn group_by_prefix(commands: &[AskedCommand], word_count: usize) -> Vec<(String, usize)> {
    let prefixes = || commands.iter().map(|command| &command.words[..command.words.len().min(word_count)]);
    let mut group_sizes = HashMap::<_, usize>::new();
    prefixes().for_each(|prefix| *group_sizes.entry(prefix).or_default() += 1);
    count_distinct(commands.iter().zip(prefixes()).map(|(command, prefix)| {
        if prefix.is_empty() || group_sizes[prefix] == 1 {
            return summarize_command(command);
        }
        prefix.iter().map(|word| shorten_word(word) + " ").collect::<String>() + "…"
    }))
}

/// In order of first occurrence.
fn count_distinct(items: impl Iterator<Item = String>) -> Vec<(String, usize)> {
    let (mut counts, mut indices) = (Vec::<(String, usize)>::new(), HashMap::new());
    for item in items {
        let index = *indices.entry(item.clone()).or_insert(counts.len());
        if index == counts.len() {
            counts.push((item, 0));
        }
        counts[index].1 += 1;
    }
    counts
}

/// Escapes first, since an escape is longer than its character.
fn shorten_word(word: &str) -> String {
    escape::truncate(&escape::line(&collapse_spaces(word)), MAX_WORD_CHARS)
}

fn collapse_spaces(text: &str) -> String {
    text.split_ascii_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe_commands(commands: &[String]) -> String {
        let parse = |line: &String| AskedCommand { words: shlex::split(line).unwrap(), reason: String::new() };
        let asked = commands.iter().map(parse).collect();
        describe_request(&ApprovalRequest { command: commands.join("\n"), asked, ..Default::default() })
    }

    #[test]
    fn padding_does_not_displace_a_command_from_the_first_line() {
        let reset = || "git reset --hard".to_owned();
        for commands in [
            vec![format!("git {} reset --hard", " ".repeat(4000))],
            vec![format!("touch {}", "a".repeat(4000)), reset()],
            (0..200).map(|index| format!("touch file{index}")).chain([reset()]).collect(),
            (0..200).map(|index| format!("git add file{index}")).chain([reset()]).collect(),
        ] {
            let text = describe_commands(&commands);
            for line in [text.trim().lines().next().unwrap(), text.lines().last().unwrap()] {
                assert!(line.len() < 100 && line.contains("git reset --hard"), "{line}");
            }
        }
        let text = describe_commands(&[format!("git reset {} --hard", "a ".repeat(500))]);
        assert!(text.starts_with("\nNeeds approval: git reset a a a a a a … --hard\n"), "{text}");
    }

    #[test]
    fn a_command_longer_than_the_screen_gets_a_warning() {
        let is_long = |command: String| describe_commands(&[command]).contains("scroll up");
        assert!(!is_long("make".into()));
        assert!(is_long(format!("make{}ls", "\n".repeat(50))));
        assert!(is_long(format!("make;{}ls", " ".repeat(4000))));
    }
}
