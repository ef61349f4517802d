//! Operations that shorten a history. None separates a tool call from its result.

use crate::history::{BYTES_PER_TOKEN, History, Message};

const ELIDED_NOTICE: &str = "[Old output was left out here to save room. Make the call again if you need it.]";
const SUMMARY_HEADER: &str = "[A summary of the conversation so far, which no longer fits]";

/// A result is never truncated below this size.
const MIN_RESULT_BYTES: usize = 300;

/// Elides the oldest results until the history has at most `target` tokens. Keeps the results of the latest reply,
/// which the model has not seen yet.
pub fn elide_results(history: &mut History, target: u64) {
    let mut tokens = history.estimate_tokens();
    let latest = history.messages.iter().rposition(|message| matches!(message, Message::Assistant(_))).unwrap_or(0);
    for message in &mut history.messages[..latest] {
        let before = message.estimate_tokens();
        match message {
            _ if tokens <= target => return,
            Message::Tool { text, .. } if text.len() > MIN_RESULT_BYTES => *text = ELIDED_NOTICE.into(),
            _ => {}
        }
        tokens -= before - message.estimate_tokens();
    }
}

/// Truncates every result to its head and tail. Used when eliding and summarizing are insufficient.
pub fn truncate_results(history: &mut History, target: u64) {
    let mut max_bytes = convert_tokens_to_bytes(target);
    while history.estimate_tokens() > target {
        max_bytes = (max_bytes * 3 / 4).max(MIN_RESULT_BYTES);
        for message in &mut history.messages {
            if let Message::Tool { text, .. } = message {
                *text = truncate_middle(text, max_bytes);
            }
        }
        if max_bytes == MIN_RESULT_BYTES {
            return;
        }
    }
}

/// Returns the index of the first message to keep: as many as fit in `budget`, and at least the last with its results.
pub fn find_recent_start(history: &History, budget: u64) -> usize {
    let (mut tokens, mut start) = (0, None);
    for (index, message) in history.messages.iter().enumerate().rev() {
        tokens += message.estimate_tokens();
        if !matches!(message, Message::Tool { .. }) && (tokens <= budget || start.is_none()) {
            start = Some(index);
        }
    }
    start.unwrap_or(0)
}

/// Returns the index of the current goal if it precedes `end`. That message is kept verbatim.
fn find_goal_before(history: &History, end: usize) -> Option<usize> {
    history.iter_turn_starts().next_back().filter(|&goal| goal < end && end < history.messages.len())
}

/// Counts the tokens that a summary of the messages before `end` would replace.
pub fn count_summarizable_tokens(history: &History, end: usize) -> u64 {
    let goal = find_goal_before(history, end);
    history.messages[..end]
        .iter()
        .enumerate()
        .filter(|(index, _)| Some(*index) != goal)
        .map(|(_, message)| message.estimate_tokens())
        .sum()
}

/// Does nothing if the summary is no shorter.
pub fn replace_with_summary(history: &mut History, end: usize, summary: &str) {
    let summary = Message::Notice { text: format!("{SUMMARY_HEADER}\n{}", summary.trim()) };
    if summary.estimate_tokens() < count_summarizable_tokens(history, end) {
        let goal = find_goal_before(history, end).map(|index| history.messages[index].clone());
        history.messages.splice(..end, goal.into_iter().chain([summary]));
    }
}

/// Formats `messages` as plain text of at most `budget` tokens, which every provider accepts without tool definitions.
pub fn format_transcript(messages: &[Message], budget: u64) -> String {
    let render = |max_bytes: usize| {
        let line = |message: &Message| match message {
            Message::User { text } => format!("User: {text}\n"),
            Message::Notice { text } => format!("Note: {text}\n"),
            Message::Tool { text, .. } => format!("Result: {}\n", truncate_middle(text, max_bytes)),
            Message::Assistant(assistant) => {
                assistant.calls.iter().fold(format!("Agent: {}\n", assistant.text), |text, call| {
                    format!("{text}Call: {} {}\n", call.name, truncate_middle(&call.arguments, max_bytes))
                })
            }
        };
        messages.iter().map(line).collect::<String>()
    };
    let budget = convert_tokens_to_bytes(budget).max(4 * MIN_RESULT_BYTES);
    let text_within_budget = [budget, 4000, 1000].into_iter().map(render).find(|text| text.len() <= budget);
    text_within_budget.unwrap_or_else(|| truncate_middle(&render(MIN_RESULT_BYTES), budget))
}

fn convert_tokens_to_bytes(tokens: u64) -> usize {
    usize::try_from(tokens).unwrap_or(usize::MAX).min(u32::MAX as usize) * BYTES_PER_TOKEN
}

fn truncate_middle(text: &str, max_bytes: usize) -> String {
    const MARKER: &str = "\n[… cut to save room …]\n";
    if text.len() <= max_bytes {
        return text.into();
    }
    let half = max_bytes.saturating_sub(MARKER.len()) / 2;
    [&text[..text.floor_char_boundary(half)], MARKER, &text[text.ceil_char_boundary(text.len() - half)..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::tests::build_history;

    const SCRIPT: &str = "u [ab] a b [c] c [] u [de] d e [] n [f] f [] u [ghi] g h i [j] j";

    #[test]
    fn compaction_keeps_the_pairing_and_the_goal_at_every_budget() {
        let original = build_history(SCRIPT, 900);
        for budget in (0..original.estimate_tokens() + 50).step_by(25) {
            let mut history = original.clone();
            elide_results(&mut history, budget);
            assert_eq!(history.messages.last(), original.messages.last());
            let end = find_recent_start(&history, budget);
            assert!(
                format_transcript(&history.messages[..end], budget).len() <= convert_tokens_to_bytes(budget).max(1200)
            );
            replace_with_summary(&mut history, end, "short");
            truncate_results(&mut history, budget);
            history.check_pairing().unwrap();
            assert!(
                history.iter_turn_starts().next().is_some() && !matches!(history.messages[0], Message::Assistant(_))
            );
            assert!(history.estimate_tokens() <= original.estimate_tokens());
        }
    }

    #[test]
    fn only_the_oldest_results_are_elided() {
        let mut history = build_history("u [a] a [b] b [c] c", 900);
        let target = history.estimate_tokens() - 1;
        elide_results(&mut history, target);
        let is_elided =
            |index: usize| matches!(&history.messages[index], Message::Tool { text, .. } if text == ELIDED_NOTICE);
        assert_eq!([2, 4, 6].map(is_elided), [true, false, false]);
    }

    #[test]
    fn truncation_respects_character_boundaries() {
        for max_bytes in 0..60 {
            assert!(truncate_middle(&"語".repeat(40), max_bytes).len() <= max_bytes.max(30));
        }
    }
}
