//! `paddock exec --tty`: relays between the user's terminal and a pseudoterminal in the sandbox. The command never gets
//! a descriptor for the user's terminal.

mod sequence_filter;

use std::{
    io::{self, IsTerminal},
    os::fd::AsFd,
    sync::atomic::Ordering,
};

use paddock_client::{CallObserver, Cancellation, CommandInput, IoContext, Result, Session};
use paddock_proto::v1::{ErrorCode, Output, Start, TerminalSize};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};

use self::sequence_filter::SequenceFilter;
use super::{input, passthrough::Passthrough, result::report_result, sink::Sink};
use crate::terminal::{prompt::IS_SANDBOX_ATTACHED, write_all};

const INTERACTIVE_SHELL_HINT: &str = "nothing that is typed into a shell or an interpreter can be judged, so one \
    needs a policy that leaves that to the sandbox, such as --preset autonomous";

pub async fn run_with_tty(session: &Session, start: Start, cancellation: &Cancellation) -> Result<u8> {
    let start = Start { terminal: Some(get_terminal_size()), stream_input: true, ..start };
    let filter = io::stdout().is_terminal().then(SequenceFilter::default);
    let mut relay =
        TerminalRelay { started: false, saved_attributes: None, filter, stdout: Passthrough::stdout().unfiltered() };
    let result = session.call_tool(start, &mut relay, cancellation).await;
    let started = relay.started;
    drop(relay);
    let mut result = result?;
    if result.error == ErrorCode::Denied {
        result.hint = Some(INTERACTIVE_SHELL_HINT.into());
    }
    Ok(report_result(&result, started, cancellation))
}

/// Defaults to 80x24 if there is no terminal.
fn get_terminal_size() -> TerminalSize {
    let actual_size =
        tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin())).ok().filter(|size| size.ws_col > 0);
    let (rows, columns) = actual_size.map_or((24, 80), |size| (size.ws_row, size.ws_col));
    TerminalSize { rows: rows.into(), columns: columns.into() }
}

/// Restores the terminal's attributes and modes when dropped.
struct TerminalRelay {
    started: bool,
    /// The attributes of stdin before raw mode.
    saved_attributes: Option<Termios>,
    filter: Option<SequenceFilter>,
    stdout: Passthrough,
}

impl CallObserver for TerminalRelay {
    fn on_started(&mut self, input: CommandInput) -> Result<()> {
        self.started = true;
        IS_SANDBOX_ATTACHED.store(true, Ordering::Relaxed);
        // In raw mode, Ctrl-C and Ctrl-Z are forwarded as bytes and become signals in the sandbox.
        self.saved_attributes = tcgetattr(io::stdin()).ok();
        if let Some(mut raw) = self.saved_attributes.clone() {
            raw.make_raw();
            tcsetattr(io::stdin(), OptionalActions::Drain, &raw)
                .map_err(io::Error::from)
                .context("cannot take over the terminal")?;
        }
        let (mut changes, resized) =
            (signal(SignalKind::window_change()).context("cannot follow the window")?, input.clone());
        // Send the size at once: it may have changed during an approval prompt.
        tokio::spawn(async move {
            while resized.resize_terminal(get_terminal_size()).await && changes.recv().await.is_some() {}
        });
        input::forward_stdin(input, input::Destination::Terminal)
    }

    async fn on_output(&mut self, mut output: Output) -> Result<()> {
        if let Some(filter) = &mut self.filter {
            output.data = filter.push(&output.data).into();
        }
        self.stdout.write(output).await
    }
}

impl Drop for TerminalRelay {
    fn drop(&mut self) {
        // Errors are ignored: a closed terminal needs no restoring.
        if let Some(filter) = self.filter.take() {
            let _ = write_all(io::stdout().as_fd(), filter.finish().as_bytes());
        }
        if let Some(saved_attributes) = &self.saved_attributes {
            // Flush, so that the terminal's responses to the command's queries do not reach the parent shell.
            let _ = tcsetattr(io::stdin(), OptionalActions::Flush, saved_attributes);
        }
    }
}
