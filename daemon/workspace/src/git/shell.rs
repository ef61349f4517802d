//! Finds the files that a shell command in a git config runs. The policy's shell analysis can fall back to asking for
//! approval, but this must produce candidates for any input.

use bstr::ByteSlice;

/// Stands for the result of a variable expansion or a command substitution.
pub const EXPANSION: u8 = 0;

const MAX_DEPTH: usize = 8;

/// Keywords and programs that are followed by another command.
const WRAPPERS: &[&str] = &[
    "!", "{", "if", "then", "elif", "else", "while", "until", "do", "command", "env", "exec", "nice", "nohup", "sudo",
    "time", "timeout", "xargs",
];
const SHELLS: &[&str] = &["sh", "ash", "bash", "dash", "fish", "ksh", "zsh", ".", "source"];
/// Without a version suffix. The first operand is a script.
const INTERPRETERS: &[&str] = &["python", "pypy", "node", "nodejs", "tsx", "perl", "ruby", "php", "lua", "Rscript"];
/// A program, and its option whose argument is a file of code.
const SCRIPT_OPTIONS: &[(&str, &str)] =
    &[("awk", "-f"), ("gawk", "-f"), ("sed", "-f"), ("make", "-f"), ("ssh", "-F"), ("java", "-jar"), ("vim", "-u")];
const SCRIPT_EXTENSIONS: &[&str] =
    &[".sh", ".bash", ".zsh", ".py", ".pl", ".rb", ".js", ".mjs", ".cjs", ".ts", ".php", ".lua", ".awk", ".jar"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordKind {
    /// Looked up in `PATH` if it has no slash.
    Program,
    Script,
    /// May be run by the program that receives it.
    Argument,
    /// The operand of `cd`.
    WorkingDirectory,
}

pub fn classify_words(command: &[u8]) -> Vec<(WordKind, Vec<u8>)> {
    let mut classified = Vec::new();
    classify_script(command, 0, &mut classified);
    classified
}

fn is_listed_in(word: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| name.as_bytes() == word)
}

fn classify_script(mut script: &[u8], depth: usize, classified: &mut Vec<(WordKind, Vec<u8>)>) {
    let mut commands = Vec::new();
    split_commands(&mut script, None, depth, &mut commands);
    for words in commands {
        let is_prefix = |word: &&Vec<u8>| {
            let is_assignment = word.split_once_str("=").is_some_and(|(name, _)| !name.contains(&b'/'));
            let is_option = word.first().is_none_or(|byte| *byte == b'-' || byte.is_ascii_digit());
            is_assignment || is_option && !word.contains(&b'/') || is_listed_in(get_basename(word), WRAPPERS)
        };
        let mut words = words.iter().skip_while(is_prefix);
        let Some(program) = words.next() else { continue };
        if program == b"cd" {
            classified.extend(
                words.find(|word| !word.starts_with(b"-")).map(|word| (WordKind::WorkingDirectory, word.clone())),
            );
            continue;
        }
        if !is_listed_in(program, &[".", "source", "}"]) {
            classified.push((WordKind::Program, program.clone()));
        }
        let name = get_basename(program);
        let unversioned = name.trim_end_with(|character| character.is_ascii_digit() || character == '.');
        let is_shell = is_listed_in(name, SHELLS);
        let mut expects_script = is_shell || is_listed_in(unversioned, INTERPRETERS);
        let mut previous: &[u8] = b"";
        for word in words {
            let option = std::mem::replace(&mut previous, word);
            let is_short_option =
                |letter| option.starts_with(b"-") && !option.starts_with(b"--") && option.ends_with(letter);
            if word.starts_with(b"-") {
                classified.extend(word.split_once_str("=").map(|(_, value)| classify_argument(value)));
            } else if is_shell && is_short_option(b"o") {
            } else if !std::mem::take(&mut expects_script) {
                let is_script = SCRIPT_OPTIONS.iter().any(|it| (it.0.as_bytes(), it.1.as_bytes()) == (name, option));
                classified.push(if is_script { (WordKind::Script, word.clone()) } else { classify_argument(word) });
            } else if is_shell && is_short_option(b"c") && depth < MAX_DEPTH {
                classify_script(word, depth + 1, classified);
            } else if option == b"-m" && unversioned == b"python" {
                let module = word.replace(".", "/");
                let files = [".py", "/__init__.py", "/__main__.py"].map(|suffix| [&module, suffix.as_bytes()].concat());
                classified.extend(files.map(|file| (WordKind::Script, file)));
            } else if is_shell || !is_short_option(b"c") && !is_short_option(b"e") {
                classified.push((WordKind::Script, word.clone()));
            }
        }
    }
}

fn classify_argument(word: &[u8]) -> (WordKind, Vec<u8>) {
    let is_script = SCRIPT_EXTENSIONS.iter().any(|extension| word.ends_with(extension.as_bytes()));
    (if is_script { WordKind::Script } else { WordKind::Argument }, word.to_vec())
}

fn get_basename(word: &[u8]) -> &[u8] {
    word.rsplit_once_str("/").map_or(word, |(_, name)| name)
}

/// Appends the unquoted words of each simple command in `input`, up to the byte `terminator`, to `commands`.
fn split_commands(input: &mut &[u8], terminator: Option<u8>, depth: usize, commands: &mut Vec<Vec<Vec<u8>>>) {
    let (mut words, mut word, mut quote) = (Vec::new(), Vec::new(), None);
    while let Some(&byte) = input.split_off_first() {
        match (byte, quote) {
            (b'\'' | b'"', None) => quote = Some(byte),
            _ if Some(byte) == quote => quote = None,
            (_, Some(b'\'')) => word.push(byte),
            (b'\\', _) => word.extend(input.split_off_first().filter(|next| **next != b'\n')),
            (_, None) if Some(byte) == terminator => break,
            (b'`' | b'$', _) if depth < MAX_DEPTH && (byte == b'`' || input.starts_with(b"(")) => {
                let terminator = if byte == b'`' { byte } else { b')' };
                *input = &input[usize::from(byte == b'$')..];
                split_commands(input, Some(terminator), depth + 1, commands);
                word.push(EXPANSION);
            }
            (b'$', _) => {
                let name_length = match input.first() {
                    Some(b'{') => input.find_byte(b'}').map_or(input.len(), |index| index + 1),
                    Some(b'@' | b'*') => 1,
                    _ => input.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count(),
                };
                let name = input.split_off(..name_length).unwrap_or_default();
                word.push(if word.is_empty() && is_listed_in(name, &["HOME", "{HOME}"]) { b'~' } else { EXPANSION });
            }
            (b' ' | b'\t' | b'<' | b'>' | b';' | b'&' | b'|' | b'(' | b')' | b'\n', None) => {
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                if !b" \t<>".contains(&byte) {
                    commands.push(std::mem::take(&mut words));
                }
            }
            _ => word.push(byte),
        }
    }
    words.extend((!word.is_empty()).then_some(word));
    commands.push(words);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_programs_and_scripts_but_not_plain_arguments() {
        for (command, expected) in [
            ("cargo test --all", "cargo"),
            ("A=1 env -i 'my tools/check' src", "my tools/check"),
            ("f() { a | ./b; }; f", "f a ./b f"),
            ("bash -o pipefail tools/run", "bash tools/run"),
            ("sh -ec 'cat && ./x'", "sh cat ./x"),
            ("python3.13 -u tools/clean %f", "python3.13 tools/clean"),
            ("perl -pe s/a/b/", "perl"),
            ("uv run tools/x.py", "uv tools/x.py"),
            ("ssh -F conf", "ssh conf"),
            ("\"$(git rev-parse --show-toplevel)/x\" \"$@\"", "git \0/x"),
            ("${HOME}/bin/x", "~/bin/x"),
        ] {
            let words = classify_words(command.as_bytes()).into_iter().filter(|it| it.0 != WordKind::Argument);
            assert_eq!(words.map(|it| it.1).collect::<Vec<_>>().join(&b' ').as_bstr(), expected, "{command}");
        }
    }

    #[test]
    fn deep_nesting_terminates() {
        assert!(!classify_words(format!("{}./x", "$(".repeat(100_000)).as_bytes()).is_empty());
    }
}
