//! Detects whether an awk program writes a file (`print >`) or runs a command (`system`, `|`, `@load`).

use super::Effect;

/// After these, a slash starts a regular expression and does not divide.
const KEYWORDS: [&str; 7] = ["print", "printf", "return", "case", "do", "else", "in"];

/// A program that cannot be tokenized is assumed to run a command.
pub(in crate::shell) fn analyze_script(program: &str) -> Effect {
    scan_tokens(program).unwrap_or(Effect::Runs)
}

fn scan_tokens(mut rest: &str) -> Option<Effect> {
    let (mut effect, mut depth) = (Effect::None, 0_usize);
    // The parenthesis depth of the current `print` statement.
    let mut print_depth = None;
    let mut previous_token = ";";
    // A suffix of at most this length contains no `|`, `>` or `system`, so its tokenization does not matter.
    let safe_suffix_length =
        rest.len() - rest.rfind(['|', '>']).max(rest.rfind("system")).map_or(0, |offset| offset + 1);
    while let Some(first) = rest.chars().next() {
        let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
        let is_value =
            previous_token.ends_with(|c| is_word(c) || "\")]".contains(c)) && !KEYWORDS.contains(&previous_token);
        let length = match first {
            '"' => measure_delimited(rest, '"')?,
            '/' if !is_value && !matches!(previous_token, "++" | "--") => measure_delimited(rest, '/')?,
            // After `if (x)` or `i++`, awk implementations disagree on whether this is a division. Continue only if
            // both readings are equivalent.
            '/' if matches!(previous_token, ")" | "++" | "--" | "length") && rest[1..].contains('/') => {
                let between = rest[1..].split(['/', '\n']).next()?;
                let is_clear = between.matches('"').count() % 2 == 0 && !between.contains('#');
                if is_clear || rest.len() <= safe_suffix_length { 1 } else { return None }
            }
            '#' => rest.find('\n').unwrap_or(rest.len()),
            _ if ["||", "&&", "++", "--", ">=", "\\\n"].iter().any(|pair| rest.starts_with(pair)) => 2,
            _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        match token {
            "|" | "@" => return None,
            _ if is_word(first) && token.trim_start_matches(|c: char| !c.is_alphabetic() || c == 'e') == "system" => {
                return None;
            }
            "print" | "printf" => print_depth = Some(depth),
            "(" | "[" => depth += 1,
            ")" | "]" => depth = depth.saturating_sub(1),
            "\n" if matches!(previous_token, "," | "&&" | "||" | "?" | ":") => continue,
            ";" | "}" | "\n" => print_depth = None,
            ">" if print_depth == Some(depth) => {
                let target = rest.trim_start_matches(['>', ' ']);
                if !["\"/dev/stderr\"", "\"/dev/stdout\""].iter().any(|sink| target.starts_with(sink)) {
                    effect = Effect::Writes;
                }
            }
            _ => {}
        }
        if !matches!(token, " " | "\t" | "\r" | "\\\n") && first != '#' {
            previous_token = if first == '/' && length > 1 { "\"" } else { token };
        }
    }
    Some(effect)
}

/// The length of the string or regular expression that starts `text`.
fn measure_delimited(text: &str, quote: char) -> Option<usize> {
    let mut characters = text.char_indices().skip(1);
    let mut in_brackets = false;
    loop {
        match characters.next()? {
            (_, '\\') => drop(characters.next()),
            (_, '\n') => return None,
            (_, '[') if quote == '/' => in_brackets = true,
            (_, ']') => in_brackets = false,
            (offset, next) if next == quote && !in_brackets => return Some(offset + 1),
            _ => {}
        }
    }
}
