//! `paddock exec`: runs one shell line with the streams and exit code of a local command.

mod bulk;
mod capture;
mod input;
mod passthrough;
mod result;
mod sink;
mod tty;

use std::sync::Arc;

use paddock_client::{CallObserver, Cancellation, CommandInput, Daemon, Session};
use paddock_proto::v1::{Output, Start, Stream};
use serde_json::json;

use self::{
    bulk::BulkOutputRelay,
    capture::Capture,
    passthrough::Passthrough,
    result::{get_exit_code, report_result},
    sink::Sink,
};
use super::tool;
use crate::{
    args::{Exec, Options},
    error::{Context, Error, Result},
    exit_code::EXEC_FAILED,
    session::{build_open_request, open_session},
    terminal,
};

/// Reserved words, which bash does not treat as a program name unless quoted.
const RESERVED_WORDS: &str = "case coproc do done elif else esac fi for function if in select then time until while";

pub async fn main(args: Exec, options: &Options) -> Result<u8> {
    let mut arguments = json!({"command": args.line.map_or_else(|| quote_command(&args.program), Ok)?});
    if let Some(timeout) = args.timeout {
        arguments["timeout"] = timeout.as_secs_f64().into();
    }
    let start = Start {
        tool: "run_shell".into(),
        arguments_json: arguments.to_string(),
        stream_output: true,
        stream_input: input::should_forward_stdin(),
        separate_stderr: options.json || !passthrough::is_stderr_merged(),
        ..Start::default()
    };
    if args.tty && options.json {
        return Err(Error::Usage("--tty and --json exclude each other".into()));
    }
    let request = build_open_request(options)?;
    let cancellation = Cancellation::listen(None)?;
    let session = open_session(options, request, &cancellation).await?;
    let daemon = Arc::new(Daemon::locate(options.socket.as_deref())?);
    match (args.tty, options.json) {
        (true, _) => Ok(Box::pin(tty::run_with_tty(&session, start, &cancellation)).await?),
        (_, true) => Box::pin(run_capturing(&session, daemon, start, &cancellation)).await,
        _ => Box::pin(run_streaming(&session, daemon, start, &cancellation)).await,
    }
}

async fn run_streaming(
    session: &Session,
    daemon: Arc<Daemon>,
    start: Start,
    cancellation: &Cancellation,
) -> Result<u8> {
    let bulk_relay = BulkOutputRelay::new(Arc::clone(&daemon));
    let has_failed = Arc::clone(&bulk_relay.has_failed);
    let mut streams =
        Streams::new(&start, daemon, Passthrough::stdout().with_bulk_relay(bulk_relay), Passthrough::stderr());
    let result = tokio::select! {
        result = session.call_tool(start, &mut streams, cancellation) => result,
        () = has_failed.notified() => return Ok(streams.stdout.drain_bulk_relay().await.map(|()| EXEC_FAILED)?),
    };
    let drained = cancellation.run_until_cancelled(streams.stdout.drain_bulk_relay()).await;
    let flushed = streams.stdout.finish().and(streams.stderr.finish());
    let result = result?;
    // After a signal, ignore the drain error so that the result is still reported.
    cancellation.get_reason().map_or(drained, |_| Ok(())).and(flushed)?;
    Ok(report_result(&result, streams.started, cancellation))
}

async fn run_capturing(
    session: &Session,
    daemon: Arc<Daemon>,
    start: Start,
    cancellation: &Cancellation,
) -> Result<u8> {
    let mut streams = Streams::new(&start, daemon, Capture::default(), Capture::default());
    let result = session.call_tool(start, &mut streams, cancellation).await?;
    let code = get_exit_code(&result, cancellation);

    let mut report = tool::build_json_report(&result, session);
    report["exit_code"] = code.into();
    for (name, capture) in [("stdout", streams.stdout), ("stderr", streams.stderr)] {
        let (text, omitted) = capture.finish();
        report[name] = text.into();
        report[format!("{name}_omitted_bytes")] = omitted.into();
    }
    terminal::print_json(&report)?;
    result.hint.iter().for_each(terminal::print_notice);
    Ok(code)
}

/// Builds the shell line that runs exactly `words`.
fn quote_command(words: &[String]) -> Result<String> {
    let line = shlex::try_join(words.iter().map(String::as_str)).context("cannot quote the command")?;
    Ok(match words.first().filter(|program| RESERVED_WORDS.split(' ').any(|keyword| keyword == *program)) {
        Some(keyword) => line.replacen(keyword, &format!("'{keyword}'"), 1),
        None => line,
    })
}

struct Streams<S> {
    daemon: Arc<Daemon>,
    forward_stdin: bool,
    started: bool,
    stdout: S,
    stderr: S,
}

impl<S> Streams<S> {
    fn new(start: &Start, daemon: Arc<Daemon>, stdout: S, stderr: S) -> Self {
        Self { daemon, forward_stdin: start.stream_input, started: false, stdout, stderr }
    }
}

impl<S: Sink> CallObserver for Streams<S> {
    fn on_started(&mut self, input: CommandInput) -> paddock_client::Result<()> {
        self.started = true;
        if self.forward_stdin {
            input::forward_stdin(input, input::Destination::Pipe(Arc::clone(&self.daemon)))
        } else {
            Ok(())
        }
    }

    async fn on_output(&mut self, output: Output) -> paddock_client::Result<()> {
        let sink = if output.stream() == Stream::Stderr { &mut self.stderr } else { &mut self.stdout };
        sink.write(output).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_never_read_as_syntax() {
        let line =
            |words: &[&str]| quote_command(&words.iter().map(|word| word.to_string()).collect::<Vec<_>>()).unwrap();
        assert_eq!(line(&["ls", "-l", "a b", ""]), "ls -l 'a b' ''");
        assert_eq!(line(&["time", "time"]), "'time' time");
        assert_eq!(line(&["A=1", "$HOME"]), "'A=1' '$HOME'");
    }
}
