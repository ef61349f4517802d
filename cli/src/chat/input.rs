//! Reads the chat's input: with a line editor on a terminal, and as plain lines otherwise.

use std::{
    io::{self, BufRead, IsTerminal, Read},
    path::PathBuf,
};

use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use paddock_client::{Cancellation, dirs};
use rustyline::{
    Cmd, CompletionType, Config, Context as Position, Editor, Helper, KeyCode, KeyEvent, Modifiers,
    completion::Completer,
    error::ReadlineError,
    highlight::Highlighter,
    hint::Hinter,
    history::FileHistory,
    validate::{ValidationContext, ValidationResult, Validator},
};
use tokio::task::spawn_blocking;

use crate::{
    error::{Context, Error, Result},
    terminal::{self, view::View},
};

const MAX_HISTORY_LINES: usize = 1000;
const MAX_LINE_BYTES: u64 = 16 << 20;
const READ_ERROR: &str = "cannot read the input";

type LineEditor = Editor<CommandCompleter, FileHistory>;

pub struct Input {
    /// `None` during a read, and if there is no terminal.
    editor: Option<LineEditor>,
    history_path: PathBuf,
    /// The terminal attributes at start-up.
    attributes: Option<Termios>,
}

impl Input {
    pub fn open(commands: Vec<String>) -> Result<Self> {
        let history = dirs::get_state_directory()?.join("chat-history");
        let modes = tcgetattr(io::stdin()).ok();
        let editor = (modes.is_some() && io::stdout().is_terminal()).then(|| build_editor(commands));
        let mut editor = editor.transpose().context(READ_ERROR)?;
        if let Some(editor) = &mut editor {
            // The history is optional, and does not exist on first use.
            let _ = dirs::create_private_directory(&dirs::get_state_directory()?);
            let _ = editor.load_history(&history);
        }
        Ok(Self { editor, history_path: history, attributes: modes })
    }

    pub fn is_terminal(&self) -> bool {
        self.attributes.is_some()
    }

    /// Returns a printer that writes above the prompt, if there is a line editor.
    pub fn create_printer(&mut self) -> Option<impl rustyline::ExternalPrinter + use<>> {
        self.editor.as_mut()?.create_external_printer().ok()
    }

    /// Returns `None` at the end of input. Reads on another thread, so that the connection and signals are still
    /// served.
    pub async fn read_line(&mut self, view: &View) -> Result<Option<String>> {
        let cancellation = Cancellation::listen(None)?;
        let Some(mut editor) = self.editor.take() else {
            return cancellation
                .run_until_cancelled(async { spawn_blocking(read_plain_line).await.context(READ_ERROR)? })
                .await;
        };
        terminal::print("\n")?;
        let prompt = ("> ", if view.is_styled { "\x1b[1;36m> \x1b[0m" } else { "> " });
        let reading = spawn_blocking(move || (read_edited_line(&mut editor, prompt), editor));
        let (line, editor) = cancellation.run_until_cancelled(async { reading.await.context(READ_ERROR) }).await?;
        let editor = self.editor.insert(editor);
        if let Ok(Some(line)) = &line {
            let _ = editor.add_history_entry(line).and_then(|_| editor.append_history(&self.history_path));
        }
        line
    }
}

impl Drop for Input {
    /// A signal can end the chat while the editor or a menu has the terminal in raw mode.
    fn drop(&mut self) {
        if let Some(modes) = self.attributes.as_ref().filter(|modes| tcgetattr(io::stdin()).as_ref() != Ok(modes)) {
            let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, modes);
            let _ = terminal::print("\x1b[?2004l\x1b[?25h\n");
        }
    }
}

fn build_editor(commands: Vec<String>) -> rustyline::Result<LineEditor> {
    let config = Config::builder().max_history_size(MAX_HISTORY_LINES)?.history_ignore_space(true);
    let mut editor = Editor::with_config(config.completion_type(CompletionType::List).build())?;
    editor.set_helper(Some(CommandCompleter(commands)));
    editor.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
    Ok(editor)
}

fn read_edited_line(editor: &mut LineEditor, prompt: (&str, &str)) -> Result<Option<String>> {
    loop {
        match editor.readline(&prompt) {
            Ok(line) => return Ok(Some(line.replace("\\\n", "\n"))),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(ReadlineError::Interrupted) => terminal::print("Ctrl-D or /exit leaves.\n")?,
            Err(error) => return Err(error).context(READ_ERROR),
        }
    }
}

fn read_plain_line() -> Result<Option<String>> {
    let mut line = Vec::new();
    match io::stdin().lock().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).context(READ_ERROR)? as u64 {
        0 => Ok(None),
        MAX_LINE_BYTES => Err(Error::Usage(format!("a line must be shorter than {} MiB", MAX_LINE_BYTES >> 20))),
        _ => Ok(Some(String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').into())),
    }
}

/// The names of the commands, with their slashes.
struct CommandCompleter(Vec<String>);

impl Completer for CommandCompleter {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Position) -> rustyline::Result<(usize, Vec<String>)> {
        let typed = line.get(..cursor).filter(|typed| typed.starts_with('/'));
        Ok((0, self.0.iter().filter(|name| typed.is_some_and(|typed| name.starts_with(typed))).cloned().collect()))
    }
}

impl Validator for CommandCompleter {
    /// A backslash at the end continues the line.
    fn validate(&self, line: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(if line.input().ends_with('\\') { ValidationResult::Incomplete } else { ValidationResult::Valid(None) })
    }
}

impl Hinter for CommandCompleter {
    type Hint = String;
}

impl Highlighter for CommandCompleter {}

impl Helper for CommandCompleter {}
