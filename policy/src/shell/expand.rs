//! Static expansion of words and redirects.

use super::syntax::{Node, Redirect, SourceSpan, Word, WordPart};
use super::value::{Arg, Stream, UNKNOWN_PART, ValueClass};
use super::walk::Analyzer;
use super::{Step, WrittenFile};

/// The combined effect of a command's redirects.
pub(super) struct Redirected {
    pub input: Stream,
    pub input_changed: bool,
    /// Each file that is written, and whether it gets exactly the standard output.
    pub files: Vec<(Arg, bool)>,
    /// The standard output may also carry other data, as after `2>&1`.
    pub mixes_output: bool,
}

/// Whether `path` is `/dev/null`, the terminal or a standard stream.
pub(super) fn is_non_file_output(path: &Arg) -> bool {
    let is_standard = |path| matches!(path, "null" | "stdout" | "stderr" | "tty" | "fd/1" | "fd/2");
    path.as_literal().and_then(|path| path.strip_prefix("/dev/")).is_some_and(is_standard)
}

impl Analyzer {
    /// Expands a command word, including brace, tilde and pathname expansion.
    pub fn expand_word(&mut self, word: &Word, input: &Stream) -> Arg {
        let mut arg = self.expand_text(word, input);
        let Some((offset, is_braces)) = find_first_wildcard(word) else { return arg };
        let is_range = |text: &str| {
            let ends = text.strip_circumfix('{', '}').and_then(|text| text.split_once(".."));
            ends.is_some_and(|(start, end)| ValueClass::classify(&[start, end].concat()) == ValueClass::Number)
        };
        if is_range(&arg.text) {
            return Arg::unknown(ValueClass::Number, true);
        }
        // Brace expansion can concatenate text into a new expansion, and the range `{Z..a}` includes a backtick.
        let is_plain =
            offset > 0 && !arg.text.starts_with('-') || ValueClass::classify(&arg.text) < ValueClass::Arbitrary;
        let may_form_expansion = is_braces && (arg.text.contains(['$', '`']) || arg.text.contains("Z.."));
        arg.text.insert(offset, UNKNOWN_PART);
        arg.unknown_class = arg.unknown_class.max(Some(if is_plain && !may_form_expansion {
            ValueClass::Names
        } else {
            ValueClass::Arbitrary
        }));
        arg.splits |=
            !word.as_unquoted().is_some_and(|text| text.starts_with('~') && !text.contains(['*', '?', '[', '{']));
        if is_braces && word.parts.iter().any(|part| matches!(part, WordPart::Text { text, .. } if text == "$")) {
            self.push_uncertain_step("brace expansion concatenates a `$` with other text; write the words out".into());
        }
        arg
    }

    /// Expands `word` without brace, tilde or pathname expansion, as for the value of an assignment.
    pub fn expand_text(&mut self, word: &Word, input: &Stream) -> Arg {
        let mut arg = Arg::default();
        for part in &word.parts {
            match part {
                WordPart::Text { text, .. } => arg.text += text,
                WordPart::Variable { name, splits } => {
                    arg.push_unknown(self.variables.get_class(name), *splits);
                    arg.has_external_variable |= self.variables.is_external(name);
                }
                WordPart::Output { node, splits } => {
                    arg.push_unknown(self.analyze_substitution(node, input).get_class(), *splits)
                }
                WordPart::Process(node) => {
                    // `>(...)` reads what the command writes.
                    self.analyze_substitution(node, &Stream::UNKNOWN);
                    arg.text += "/dev/fd/";
                    arg.push_unknown(ValueClass::Number, false);
                }
                WordPart::Array(words) => {
                    let widest = self.descend(|analyzer| {
                        let shapes = words.iter().map(|word| analyzer.expand_word(word, input).get_class());
                        Stream::Unknown(shapes.max().unwrap_or(ValueClass::Number))
                    });
                    arg.push_unknown(widest.get_class(), true);
                }
                WordPart::Number => arg.push_unknown(ValueClass::Number, false),
                WordPart::Unknown { splits } => arg.push_unknown(ValueClass::Arbitrary, *splits),
            }
        }
        for effect in &word.effects {
            self.analyze_child(effect, input);
        }
        arg
    }

    fn analyze_substitution(&mut self, node: &Node, input: &Stream) -> Stream {
        self.in_subshell(|analyzer| analyzer.analyze_child(node, &input.to_partial()))
    }

    pub fn expand_redirects(&mut self, redirects: &[Redirect], input: &Stream) -> Redirected {
        let mut result =
            Redirected { input: input.clone(), input_changed: false, files: Vec::new(), mixes_output: false };
        for redirect in redirects {
            // A later redirect is expanded with the input that the earlier ones have set.
            let input = &result.input.to_partial();
            let (stdin, stream) = match redirect {
                Redirect::Read { stdin, file } => (stdin, self.expand_input_redirect(file, input)),
                Redirect::Text { stdin, text } => (stdin, Stream::classify(&self.expand_text(text, input))),
                Redirect::Heredoc { stdin, index } => {
                    let parsed = self.parsed.clone();
                    let body = parsed.as_ref().and_then(|parsed| parsed.heredocs.get(*index));
                    (stdin, body.map_or(Stream::UNKNOWN, |body| Stream::classify(&self.expand_text(body, input))))
                }
                Redirect::Write { stdin, replaces_stdout, file } => {
                    let path = self.expand_word(file, input);
                    result.mixes_output |= path.as_literal() != Some("/dev/null");
                    if !is_non_file_output(&path) && !matches!(file.parts[..], [WordPart::Process(_)]) {
                        result.files.push((path, *replaces_stdout));
                    }
                    (stdin, Stream::UNKNOWN)
                }
                Redirect::Duplicate { stdin, target } => {
                    let target = self.expand_word(target, input);
                    result.mixes_output = true;
                    let number = Arg { text: target.text.trim_end_matches('-').to_owned(), ..target };
                    if number.get_class() != ValueClass::Number {
                        if target.as_literal().is_none_or(|name| name.contains(['$', '`', '('])) {
                            self.push_uncertain_step(
                                "bash expands the word after `>&` twice; write `>FILE 2>&1`".into(),
                            );
                        }
                        result.files.extend(Some((target, false)).filter(|(path, _)| !is_non_file_output(path)));
                    }
                    (stdin, Stream::UNKNOWN)
                }
            };
            if *stdin {
                (result.input, result.input_changed) = (stream, true);
            }
        }
        result
    }

    fn expand_input_redirect(&mut self, file: &Word, input: &Stream) -> Stream {
        if let ([WordPart::Process(node)], []) = (&file.parts[..], &file.effects[..]) {
            return self.analyze_substitution(node, &Stream::UNKNOWN);
        }
        let path = self.expand_word(file, input);
        self.get_file_stream(&path)
    }

    pub fn get_file_stream(&self, path: &Arg) -> Stream {
        match path.as_literal() {
            Some("/dev/null") => Stream::Text("".into()),
            Some(path) if path != "-" => Stream::File(path.to_owned(), self.shell.directories.clone()),
            _ => Stream::UNKNOWN,
        }
    }

    pub fn analyze_redirected(&mut self, body: &Node, redirects: &[Redirect], source: &SourceSpan, input: &Stream) {
        self.set_source(source);
        let redirected = self.expand_redirects(redirects, input);
        let (first_step, functions) = (self.analysis.steps.len(), self.shell.functions.clone());
        let output = self.analyze_child(body, &redirected.input);
        // The body is skipped when a redirect fails.
        self.shell.functions = functions;
        self.set_source(source);
        self.record_redirect_writes(&redirected, first_step, &output);
    }

    /// Attributes the output redirects to every call from index `first_step` on.
    pub fn record_redirect_writes(&mut self, redirected: &Redirected, first_step: usize, output: &Stream) {
        let Some((path, _)) = redirected.files.first() else { return };
        let writes = Some(format!("redirects into {}", path.as_literal().unwrap_or("a file")));
        let writes = writes.map(|text| crate::error::to_excerpt(&text));
        let mut calls = self.analysis.steps[first_step..].iter_mut().filter(|step| step.call.is_some()).peekable();
        if calls.peek().is_some() {
            let files: std::rc::Rc<[_]> = redirected.files.iter().map(|(path, _)| path.clone()).collect();
            for step in calls {
                step.has_writing_arguments |= step.writes.is_some() && step.redirects.is_empty();
                step.writes.clone_from(&writes);
                step.redirects.push(files.clone());
            }
        } else {
            self.push_step(Step { writes, ..Step::default() });
        }
        for (path, is_output) in &redirected.files {
            let text = match output {
                Stream::Text(text) if *is_output && redirected.files.len() == 1 => Some(text.clone()),
                _ => None,
            };
            self.record_written_file(path, text);
        }
    }

    pub fn record_written_file(&mut self, path: &Arg, text: Option<std::rc::Rc<str>>) {
        let written =
            |name: &str| WrittenFile { name: name.to_owned(), directories: self.shell.directories.clone(), text };
        self.analysis.written_files.extend(path.as_literal().map(written));
    }
}

/// Returns the offset of the first tilde, glob or brace expansion in the expanded text, and whether it has a brace
/// expansion.
fn find_first_wildcard(word: &Word) -> Option<(usize, bool)> {
    let has_wildcard = |part: &WordPart| matches!(part, WordPart::Text { text, quoted: false } if text.contains(['*', '?', '[', '{', '~']));
    if !word.parts.iter().any(has_wildcard) {
        return None;
    }
    // Has the length of the expanded text. Everything but unquoted literal text is replaced by spaces.
    let mut unquoted = String::new();
    for part in &word.parts {
        match part {
            WordPart::Text { text, quoted: false } => unquoted += text,
            WordPart::Text { text, .. } => unquoted += &" ".repeat(text.len()),
            WordPart::Process(_) => unquoted += &" ".repeat("/dev/fd/".len() + 1),
            _ => unquoted.push(' '),
        }
    }
    let enclosed = |open, close| unquoted.find(open).zip(unquoted.rfind(close)).filter(|(start, end)| start < end);
    let braces = enclosed('{', '}')
        .filter(|&(start, end)| unquoted[start..end].contains(',') || unquoted[start..end].contains(".."));
    let assigned = unquoted.split_once('=').filter(|(name, _)| super::is_name(name));
    let tilde = if unquoted.starts_with('~') {
        Some(0)
    } else {
        assigned.and_then(|_| unquoted.find("=~").or(unquoted.find(":~"))).map(|offset| offset + 1)
    };
    let starts =
        [unquoted.find(['*', '?']), enclosed('[', ']').map(|(start, _)| start), braces.map(|(start, _)| start), tilde];
    Some((starts.into_iter().flatten().min()?, braces.is_some()))
}
