//! The first chat's choice of a preset, which is stored as the user's policy file.

use std::{fs, io::ErrorKind, io::Write};

use paddock_client::{Daemon, dirs};

use crate::{
    args::Options,
    error::{Context, Result},
    session::read_user_policy,
    terminal::{self, menu},
};

/// The label and the file content of each choice. The second omits `extends`, so that it never narrows a flag.
const CHOICES: [(&str, &str); 2] = [
    (
        "workspace: run commands in the sandbox, with undo; ask about new hosts, pushing and publishing",
        "# See `paddock policy init` for more settings.\nversion = 1\nextends = \"workspace\"\n",
    ),
    (
        "default: ask before a command that may write; deny rm, mv and unlisted programs",
        "# See `paddock policy init` for more settings.\nversion = 1\n# extends = \"workspace\"\n",
    ),
];

/// Does nothing unless a person is present, the daemon is private, and no flag or file gives a policy.
pub async fn choose_initial_preset(options: &Options) -> Result<()> {
    if !menu::is_interactive()
        || !options.preset.is_empty()
        || !options.policy.is_empty()
        || read_user_policy()?.is_some()
        || !matches!(Daemon::locate(options.socket.as_deref())?, Daemon::Private(_))
    {
        return Ok(());
    }
    let index = menu::select_item("Which preset should Paddock use?", &CHOICES.map(|(label, _)| label), 0).await?;
    let directory = dirs::get_config_directory()?;
    let path = directory.join("policy.toml");
    let operation = format!("cannot write {}", path.display());
    dirs::create_private_directory(&directory).context(&operation)?;
    match fs::File::create_new(&path) {
        // Another chat has stored its answer meanwhile.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        created => created.and_then(|mut file| file.write_all(CHOICES[index].1.as_bytes())).context(&operation)?,
    }
    terminal::print_notice(format_args!("the preset is stored in {}; --preset selects another", path.display()));
    Ok(())
}
