//! The stdio transport, for a server that runs in the sandbox.

use std::sync::Arc;

use paddock_messages::layout::{HOME, SERVER_TEMPORARY};
use paddock_messages::{Command, DiagnoseOutput, Variables};
use rmcp::RoleClient;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::approvals::requester::ApprovalRequester;
use crate::error::Result;
use crate::extensions::source::quote_words;
use crate::mcp::health::{MAX_MESSAGE_BYTES, ServerHealth};
use crate::mcp::server::Server;
use crate::network::egress::Egress;
use crate::pipeline::permit::Permit;
use crate::process::diagnostics::{describe_exceeded_limit, diagnose_output};
use crate::process::streams::Streams;
use crate::process::{Process, ProcessExit};
use crate::session_context::SessionContext;

const BUFFER_BYTES: usize = 64 << 10;

/// The minimum charge for a message.
const LINE_COST: usize = 256;

pub async fn start_server(
    server: &Server,
    permit: &Permit,
    words: &[String],
    directory: Option<&str>,
    requester: &ApprovalRequester,
    health: Arc<ServerHealth>,
) -> Result<(impl Transport<RoleClient> + use<>, Option<Arc<Egress>>)> {
    let is_user_defined = server.approved.is_none();
    // npx, python -m and uv would load code from the workspace if they started there.
    let directory = directory.unwrap_or(if is_user_defined { HOME } else { "." });
    let line = format!("cd -- {} && exec -- {}", quote_words(&[directory.into()]), quote_words(words));
    let mut variables = Variables::from([("TMPDIR".into(), format!("{HOME}/{SERVER_TEMPORARY}"))]);
    variables.extend(server.expanded.values.clone());
    variables.extend(requester.session.get_policy().environment().set.clone());
    let mut home = [0; size_of::<u128>()];
    blake3::Hasher::new()
        .update(&[is_user_defined.into()])
        .update(server.name.as_bytes())
        .finalize_xof()
        .fill(&mut home);
    let scripts = server.approved.as_ref().map_or_default(|content| content.scripts.clone());
    let command = Command {
        line,
        direct_arguments: None,
        path_extension: Default::default(),
        scripts,
        variables,
        server_home_id: Some(u128::from_le_bytes(home)),
        is_background: true,
    };

    let (streams, remote_end) = Streams::open_pipes(true, true)?;
    let process = Process::launch(permit, command, &server.network, requester.clone(), remote_end).await?;
    let egress = process.proxy_token.as_ref().map(|proxy_token| Arc::clone(&proxy_token.egress));
    let (near, far) = tokio::io::duplex(BUFFER_BYTES);
    tokio::spawn(relay_streams(Arc::clone(&requester.session), process, streams, far, health));
    let (reader, writer) = tokio::io::split(near);
    Ok((AsyncRwTransport::new(reader, writer).with_max_line_length(MAX_MESSAGE_BYTES), egress))
}

/// Relays bytes in both directions. `client` stays open until the cause of the server's exit is known.
async fn relay_streams(
    session: Arc<SessionContext>,
    process: Process,
    streams: Streams,
    client: DuplexStream,
    health: Arc<ServerHealth>,
) {
    let Streams { mut stdin, mut stdout, mut stderr, has_ended } = streams;
    let access = process.access;
    let (mut requests, mut replies) = tokio::io::split(client);
    let input = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        // Write errors are ignored: a server that has stopped reading will time out or exit.
        while let Ok(count @ 1..) = requests.read(&mut buffer).await {
            let _ = stdin.write(&mut &buffer[..count]).await;
        }
    };
    let output = async {
        while let Some(chunk) = stdout.next().await
            && health.charge_output(chunk.len() + LINE_COST * memchr::memchr_iter(b'\n', &chunk).count())
            && replies.write_all(&chunk).await.is_ok()
        {}
    };
    let log = async {
        while let Some(stderr) = &mut stderr
            && let Some(chunk) = stderr.next().await.filter(|chunk| health.charge_output(chunk.len()))
        {
            health.append_stderr(&chunk);
        }
    };
    let end = async {
        let stopped = async {
            tokio::select! { () = health.wait_until_stopped() => {}, () = input => {} }
        };
        let _count_guard = health.processes.token();
        let end = process.wait_for_exit(&session, std::future::pending(), stopped).await;
        has_ended.send_replace(true);
        end
    };
    let ((), (), end) = tokio::join!(output, log, end);
    health.stop_server(match end {
        Ok(ProcessExit { exit, notes, .. }) => {
            let diagnostic_input = DiagnoseOutput { output: health.format_stderr_tail(), access, failed: true };
            let (_, hints) = diagnose_output(&session, diagnostic_input).await;
            let mut lines = vec![format!("it exited with code {}.", exit.code)];
            lines.extend(exit.limit.map(|limit| describe_exceeded_limit(limit, false, &session.get_policy())));
            lines.extend(notes.into_iter().chain(hints).take(10));
            lines.join(" ") + &health.format_stderr_tail()
        }
        Err(error) => error.to_string(),
    });
}
