//! Redaction of a shell line and its scripts that preserves the policy's decision about them.

use std::borrow::Cow;
use std::path::Path;

use super::redaction::{CodeWords, Redactor, TextKind};
use crate::{CommandEvaluation, Context, Part, Policy, Script, ScriptText};

/// Scripts of more bytes than this in total are redacted without being analyzed again.
const MAX_REANALYZED_BYTES: usize = 256 << 10;

/// A shell line and the texts of its scripts, in their original order.
pub struct RedactedCommand<'a> {
    pub line: String,
    pub scripts: Vec<Cow<'a, [u8]>>,
}

impl Redactor {
    /// Any word can be made to look like a password (`env -u --token reboot`). So the redacted command is analyzed
    /// again, and if the result differs, the words that the analysis found to be code are kept.
    pub fn redact_command<'a>(
        &mut self,
        policy: &Policy,
        workspace: &Path,
        line: &str,
        scripts: &'a [Script],
    ) -> RedactedCommand<'a> {
        let redact = |kind: TextKind<'_>| {
            let (mut redactor, mut line) = (Redactor::default(), line.to_owned());
            redactor.redact(&mut line, kind);
            let scripts = scripts.iter().map(|script| redactor.redact_bytes(&script.text, kind)).collect();
            (redactor, RedactedCommand { line, scripts })
        };
        let (mut redactor, mut command) = redact(TextKind::Code);
        if command.line != line || command.scripts.iter().any(|text| matches!(text, Cow::Owned(_))) {
            let is_small = scripts.iter().map(|script| script.text.len()).sum::<usize>() <= MAX_REANALYZED_BYTES;
            let analyze = |line: &str, texts: Vec<&[u8]>| {
                policy.evaluate_command(
                    line,
                    &mut RecordedScripts { workspace, scripts: if is_small { scripts } else { &[] }, texts },
                )
            };
            let original = analyze(line, scripts.iter().map(|script| &*script.text).collect());
            let redacted = analyze(&command.line, command.scripts.iter().map(|text| &**text).collect());
            let code_words = collect_code_words(&original, scripts);
            let count_words = |line: &str| shlex::split(line).map(|words| words.len());
            if !code_words.variables.is_empty()
                || !is_equivalent(&original, &redacted)
                || count_words(line) != count_words(&command.line)
            {
                (redactor, command) = redact(TextKind::AmbiguousCode(&code_words));
            }
        }
        self.merge(&redactor);
        command
    }
}

struct RecordedScripts<'a> {
    workspace: &'a Path,
    scripts: &'a [Script],
    /// One for each of `scripts`.
    texts: Vec<&'a [u8]>,
}

impl Context for RecordedScripts<'_> {
    fn get_workspace(&self) -> &Path {
        self.workspace
    }

    fn has_input(&self) -> bool {
        false
    }

    fn read_script(&mut self, path: &Path) -> ScriptText {
        let index = self.scripts.iter().position(|script| script.path.as_deref() == Some(path));
        index.map_or(ScriptText::Missing, |index| ScriptText::Found(self.texts[index].to_vec()))
    }
}

/// Whether both run the same programs and scripts under the same rules.
fn is_equivalent(left: &CommandEvaluation, right: &CommandEvaluation) -> bool {
    let is_same_part = |(left, right): (&Part, &Part)| {
        (left.decision, left.access, &left.rule_words, left.words.first(), left.words.len())
            == (right.decision, right.access, &right.rule_words, right.words.first(), right.words.len())
    };
    (left.decision, left.access, left.parts.len()) == (right.decision, right.access, right.parts.len())
        && left.parts.iter().zip(&right.parts).all(is_same_part)
        && left.findings.iter().map(|it| &it.what).eq(right.findings.iter().map(|it| &it.what))
        && left.scripts.iter().map(|it| &it.path).eq(right.scripts.iter().map(|it| &it.path))
}

fn collect_code_words(evaluation: &CommandEvaluation, scripts: &[Script]) -> CodeWords {
    let programs = evaluation.parts.iter().flat_map(|part| part.words.first().into_iter().chain(&part.rule_words));
    let findings = evaluation.findings.iter().map(|finding| &finding.what);
    let words = programs.chain(findings).chain(scripts.iter().map(|script| &script.name));
    let variables = evaluation.parts.iter().flat_map(find_executed_variables);
    CodeWords {
        words: words.map(|word| word.as_bytes().to_vec()).collect(),
        variables: variables.map(|name| name.as_bytes().to_vec()).collect(),
    }
}

/// Returns the variables that `part` runs as a program (`$X`) or as a line (`eval "$X"`, `sh -c "$X"`).
fn find_executed_variables(part: &Part) -> Vec<&str> {
    let words: Vec<_> = part.text.split_whitespace().collect();
    let is_executed = |&index: &usize| match words[..index] {
        [] | [.., "eval"] => true,
        [.., shell, "-c"] => shell.ends_with("sh"),
        _ => false,
    };
    let get_name = |index: usize| {
        let name = words[index].trim_start_matches(['"', '\'']).strip_prefix('$')?.trim_prefix('{');
        name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().filter(|name| !name.is_empty())
    };
    (0..words.len()).filter(is_executed).filter_map(get_name).collect()
}
