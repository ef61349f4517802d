//! Writes the man pages and the shell completions below the directory in the first argument, such as `/usr/share`.

use std::{env, fs, io, path::PathBuf};

use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/paddock"),
    (Shell::Fish, "fish/vendor_completions.d/paddock.fish"),
    (Shell::Zsh, "zsh/vendor-completions/_paddock"),
];

fn main() -> io::Result<()> {
    let share = env::args_os().nth(1).map(PathBuf::from).ok_or_else(|| io::Error::other("usage: manual DIRECTORY"))?;
    let create = |path: &str| {
        let path = share.join(path);
        path.parent().map(fs::create_dir_all).transpose().and_then(|_| fs::File::create(path))
    };
    fs::create_dir_all(share.join("man/man1"))?;
    clap_mangen::generate_to(paddock_cli::command(), share.join("man/man1"))?;
    clap_mangen::Man::new(paddock_daemon::command()).section("8").render(&mut create("man/man8/paddockd.8")?)?;
    for (shell, path) in COMPLETIONS {
        clap_complete::generate(shell, &mut paddock_cli::command(), "paddock", &mut create(path)?);
    }
    Ok(())
}
