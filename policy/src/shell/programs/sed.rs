//! Detects whether a sed script writes a file (`w`, `W`, `s///w`) or runs a command (`e`, `s///e`).

use std::iter::Peekable;
use std::str::Chars;

use super::Effect;

type Script<'a> = Peekable<Chars<'a>>;

/// A script that cannot be parsed is assumed to run a command.
pub(in crate::shell) fn analyze_script(script: &str) -> Effect {
    scan_commands(&mut script.chars().peekable()).unwrap_or(Effect::Runs)
}

fn scan_commands(script: &mut Script) -> Option<Effect> {
    let mut effect = Effect::None;
    while let Some(next) = script.next() {
        match next {
            // Addresses, separators and commands without an argument.
            _ if next.is_ascii_digit() || next.is_whitespace() => {}
            '$' | ',' | '~' | '+' | '!' | ';' | '{' | '}' | 'I' | 'M' | '=' => {}
            'd' | 'D' | 'F' | 'g' | 'G' | 'h' | 'H' | 'l' | 'n' | 'N' | 'p' | 'P' | 'q' | 'Q' | 'x' | 'z' => {}
            '/' => skip_delimited(script, '/', true)?,
            '\\' => script.next().and_then(|delimiter| skip_delimited(script, delimiter, true))?,
            's' | 'y' => {
                let delimiter = script.next()?;
                skip_delimited(script, delimiter, next == 's')?;
                skip_delimited(script, delimiter, false)?;
                // The flags `w` and `e` are not consumed here, so they are parsed as the commands of the same name.
                while script.next_if(|flag| "gpiImM ".contains(*flag) || flag.is_ascii_digit()).is_some() {}
            }
            ':' | 'b' | 't' | 'T' | 'v' => {
                while script.next_if(|c| matches!(c, ' ' | '\t')).is_some() {}
                while script.next_if(|c| !c.is_whitespace() && !matches!(c, ';' | '}' | '#')).is_some() {}
            }
            'a' | 'i' | 'c' => {
                while let Some(character) = script.next_if(|c| *c != '\n') {
                    script.next_if(|_| character == '\\');
                }
            }
            '#' | 'r' | 'R' | 'w' | 'W' => {
                let file: String = script.take_while(|c| *c != '\n').collect();
                if matches!(next, 'w' | 'W') && !matches!(file.trim_start(), "/dev/stdout" | "/dev/stderr") {
                    effect = Effect::Writes;
                }
            }
            _ => return None,
        }
    }
    Some(effect)
}

/// Consumes input up to and including `delimiter`. In a regular expression, bracket expressions are skipped.
fn skip_delimited(script: &mut Script, delimiter: char, is_regex: bool) -> Option<()> {
    loop {
        match script.next()? {
            next if next == delimiter => return Some(()),
            '\\' => drop(script.next()?),
            '[' if is_regex => skip_bracket_expression(script)?,
            _ => {}
        }
    }
}

fn skip_bracket_expression(script: &mut Script) -> Option<()> {
    script.next_if_eq(&'^');
    script.next_if_eq(&']');
    loop {
        match script.next()? {
            ']' => return Some(()),
            '[' if let Some(mark) = script.next_if(|c| matches!(c, ':' | '.' | '=')) => {
                while script.next()? != mark || script.next_if_eq(&']').is_none() {}
            }
            _ => {}
        }
    }
}
