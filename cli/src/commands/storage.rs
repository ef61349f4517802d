//! `paddock storage`.

use clap::{Args, Subcommand};
use paddock_client::{Client, Daemon, escape};
use paddock_proto::v1::{ListStorageRequest, WorkspaceStorage};
use serde_json::{Value, json};

use super::sessions::{format_size, format_table};
use crate::{
    args::{Options, WithOptions},
    error::Result,
    launch::{CommandKind, run_command},
    terminal,
};

#[derive(Args)]
pub struct Storage {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the disk space that each workspace's sandbox home and undo store take
    List(WithOptions<List>),
    /// Delete the homes and undo stores of workspaces that no longer exist
    Prune(WithOptions<Prune>),
}

#[derive(Args)]
struct List {}

#[derive(Args)]
struct Prune {
    /// Also empty the sandbox homes of existing workspaces; their undo stores stay
    #[arg(long)]
    all: bool,
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn main(mut options: Options, args: WithOptions<Storage>) -> u8 {
    options.merge(args.options);
    match args.command_args.command {
        Command::List(args) => run_command(CommandKind::Other, options, args, async |List {}, options| {
            list_storage(ListStorageRequest::default(), options).await
        }),
        Command::Prune(args) => {
            run_command(CommandKind::Other, options, args, async |Prune { all, dry_run }, options| {
                list_storage(ListStorageRequest { prune: true, all_homes: all, dry_run }, options).await
            })
        }
    }
}

async fn list_storage(request: ListStorageRequest, options: &Options) -> Result<u8> {
    let list = async |mut client: Client| Ok(client.list_storage(request).await?);
    let mut workspaces = Daemon::locate(options.socket.as_deref())?.send_request(list).await?.into_inner().workspaces;
    workspaces.sort_by_key(|storage| std::cmp::Reverse(storage.home_bytes.saturating_add(storage.undo_bytes)));
    if options.json {
        terminal::print_json(&json!({"workspaces": workspaces.iter().map(to_json).collect::<Vec<_>>()}))?;
    } else {
        let rows = workspaces.iter().map(|storage| format_row(storage, request.dry_run));
        terminal::print(&format_table(["HOME", "UNDO", "STATE", "WORKSPACE"], rows))?;
    }
    Ok(workspaces.iter().any(|storage| storage.in_use).into())
}

fn to_json(WorkspaceStorage { workspace, stale, home_bytes, undo_bytes, pruned, in_use }: &WorkspaceStorage) -> Value {
    json!({
        "workspace": workspace,
        "stale": stale,
        "home_bytes": home_bytes,
        "undo_bytes": undo_bytes,
        "pruned": pruned,
        "in_use": in_use,
    })
}

fn format_row(storage: &WorkspaceStorage, is_dry_run: bool) -> [String; 4] {
    let state = match storage {
        WorkspaceStorage { in_use: true, .. } => "in use, kept",
        WorkspaceStorage { pruned: true, .. } if is_dry_run => "would be pruned",
        WorkspaceStorage { pruned: true, .. } => "pruned",
        WorkspaceStorage { stale: true, .. } => "stale",
        _ => "current",
    };
    let workspace = if storage.workspace.is_empty() { "(unknown)".into() } else { escape::line(&storage.workspace) };
    [format_size(storage.home_bytes), format_size(storage.undo_bytes), state.into(), workspace.to_string()]
}
