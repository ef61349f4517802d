//! `policy init` and `policy schema`.

use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::PathBuf,
};

use clap::Args;
use paddock_policy::STARTER;
use serde_json::json;

use crate::{
    args::Options,
    error::{Context, Error, Result},
    terminal,
};

#[derive(Args)]
pub struct InitArgs {
    /// A file that does not exist yet [default: standard output]
    file: Option<PathBuf>,
}

#[derive(Args)]
pub struct SchemaArgs {}

pub async fn init_policy(args: InitArgs, options: &Options) -> Result<u8> {
    if let Some(path) = &args.file {
        let operation = format!("cannot write {}", path.display());
        path.parent().map_or(Ok(()), std::fs::create_dir_all).context(&operation)?;
        match File::create_new(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(Error::Failed(format!(
                    "{} exists already; name a new file, or none to print",
                    path.display()
                )));
            }
            created => created.and_then(|mut file| file.write_all(STARTER.as_bytes())).context(&operation)?,
        }
    }
    match &args.file {
        file if options.json => {
            terminal::print_json(&json!({"file": file.as_ref().map(|path| path.to_string_lossy()), "text": STARTER}))?;
        }
        Some(path) => terminal::print_notice(format_args!("wrote {}", path.display())),
        None => terminal::print(STARTER)?,
    }
    Ok(0)
}

pub async fn print_schema(_: SchemaArgs, options: &Options) -> Result<u8> {
    let schema = paddock_policy::build_schema();
    terminal::print(&if options.json { format!("{schema}\n") } else { format!("{schema:#}\n") })?;
    Ok(0)
}
