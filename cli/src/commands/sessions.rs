//! `paddock ps` and `paddock kill`.

use paddock_client::{Client, Daemon, escape};
use paddock_proto::v1::{KillSessionRequest, ListSessionsRequest, SessionInfo, Usage, kill_session_request::Target};
use serde_json::{Value, json};

use crate::{
    args::{Kill, Options, Ps},
    error::{Error, Result},
    terminal,
};

const HEADINGS: [&str; 10] =
    ["SESSION", "USER", "AGE", "CALLS", "PROCS", "MEMORY", "CPU", "SCRATCH", "WORKSPACE", "RUNNING"];

pub async fn list_sessions(args: Ps, options: &Options) -> Result<u8> {
    let request = ListSessionsRequest { user: args.user.unwrap_or_default() };
    let list = async |mut client: Client| Ok(client.list_sessions(request.clone()).await?);
    let sessions = Daemon::locate(options.socket.as_deref())?.send_request(list).await?.into_inner().sessions;
    if options.json {
        terminal::print_json(&json!({"sessions": sessions.iter().map(to_json).collect::<Vec<_>>()}))?;
    } else {
        terminal::print(&format_table(HEADINGS, sessions.iter().map(format_row)))?;
    }
    Ok(0)
}

/// Attempts every target, even after one has failed.
pub async fn kill_sessions(args: Kill, options: &Options) -> Result<u8> {
    let targets: Vec<_> = args.sessions.into_iter().map(Target::SessionId).chain(args.user.map(Target::User)).collect();
    let kill_all = async |mut client: Client| {
        let (mut killed, mut errors) = (Vec::new(), Vec::new());
        for target in &targets {
            let (Target::SessionId(name) | Target::User(name)) = target;
            match client.kill_session(KillSessionRequest { target: Some(target.clone()) }).await {
                Ok(response) => killed.extend(response.into_inner().session_ids),
                Err(status) => errors.push(format!("cannot kill {name}: {}", Error::from(status))),
            }
        }
        Ok((killed, errors))
    };
    let (killed, errors) = Daemon::locate(options.socket.as_deref())?.send_request(kill_all).await?;
    if options.json {
        terminal::print_json(&json!({"killed": killed, "is_error": !errors.is_empty(), "text": errors.join("\n")}))?;
    } else {
        terminal::print(&killed.iter().map(|id| format!("killed {}\n", escape::line(id))).collect::<String>())?;
    }
    errors.iter().for_each(terminal::print_notice);
    Ok((!errors.is_empty()).into())
}

fn to_json(session: &SessionInfo) -> Value {
    json!({
        "session": session.session_id,
        "user": session.user,
        "uid": session.uid,
        "workspace": session.workspace,
        "age_seconds": session.age_seconds,
        "calls": session.calls,
        "running": session.running,
        "usage": session.usage.map(|usage| json!({
            "processes": usage.processes,
            "memory_bytes": usage.memory_bytes,
            "cpu_millis": usage.cpu_millis,
            "scratch_bytes": usage.scratch_bytes,
        })),
    })
}

pub fn format_table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..N).map(width).collect();
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn format_row(session: &SessionInfo) -> [String; 10] {
    let format_usage = |format: fn(Usage) -> String| session.usage.map_or("?".into(), format);
    [
        session.session_id.clone(),
        session.user.clone(),
        format_age(session.age_seconds),
        session.calls.to_string(),
        format_usage(|usage| usage.processes.to_string()),
        format_usage(|usage| format_size(usage.memory_bytes)),
        format_usage(|usage| format!("{:.1}s", usage.cpu_millis as f64 / 1000.0)),
        format_usage(|usage| format_size(usage.scratch_bytes)),
        session.workspace.clone(),
        escape::truncate(&session.running.join(" ; "), 60),
    ]
    .map(|cell| escape::truncate(&escape::line(&cell), 200))
}

fn format_age(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn format_size(bytes: u64) -> String {
    match bytes.checked_ilog2() {
        Some(30..) => format!("{:.1}G", bytes as f64 / f64::from(1 << 30)),
        Some(20..) => format!("{}M", bytes >> 20),
        _ => format!("{}K", bytes >> 10),
    }
}
