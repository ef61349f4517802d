//! Copies the generated mirror settings into the sandbox's home, for package managers that read no other location.
//!
//! A copy starts with a comment that has the hash of the remaining text. Any other file is left unchanged.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::plan::mirrors::{MIRRORS, list_home_files};
use crate::plan::{HOME, Plan};
use paddock_sys::paths;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn update_home_mirrors(plan: &Plan) {
    for name in list_home_files() {
        // A full disk or a symlink in the home must not prevent the session.
        let _ = update_file(&Path::new(HOME).join(name), plan.files.get(&Path::new(MIRRORS).join(name)));
    }
}

/// Follows no symlink, because commands control the home and the supervisor can access hidden paths.
fn update_file(path: &Path, body: Option<&Vec<u8>>) -> io::Result<()> {
    let expected = body.map(|body| add_header(path, body));
    match paths::open_without_symlinks(path, OFlags::RDONLY | OFlags::NONBLOCK) {
        Err(error) if paths::is_not_found(&error) => {}
        file => {
            let mut actual = Vec::new();
            File::from(file?).take(MAX_FILE_BYTES).read_to_end(&mut actual)?;
            let actual_body = actual.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default();
            if expected.as_ref() == Some(&actual) || add_header(path, actual_body) != actual {
                return Ok(());
            }
            let (parent, name) = paths::open_parent(path)?;
            rustix::fs::unlinkat(parent, name, AtFlags::empty())?;
        }
    }
    expected.map_or(Ok(()), |content| create_file(path, &content))
}

fn add_header(path: &Path, body: &[u8]) -> Vec<u8> {
    let (open, close) = if path.extension().is_some_and(|it| it == "xml") { ("<!--", " -->") } else { ("#", "") };
    let hash = blake3::hash(body).to_hex();
    let header = format!(
        "{open} The host's package mirrors. Paddock updates this file unless it is edited ({hash:.16}).{close}\n"
    );
    [header.as_bytes(), body].concat()
}

fn create_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let directory = create_directories(directory)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = rustix::fs::openat(&directory, name, flags, Mode::RUSR | Mode::WUSR)?;
    // A truncated copy would count as edited.
    File::from(file).write_all(content).inspect_err(|_| _ = rustix::fs::unlinkat(&directory, name, AtFlags::empty()))
}

fn create_directories(path: &Path) -> io::Result<OwnedFd> {
    let open = || paths::open_without_symlinks(path, OFlags::PATH | OFlags::DIRECTORY);
    open().or_else(|error| {
        let (parent, name) =
            path.parent().zip(path.file_name()).filter(|_| paths::is_not_found(&error)).ok_or(error)?;
        // Another sandbox may create it first. Any other failure makes `open` fail.
        let _ = rustix::fs::mkdirat(create_directories(parent)?, name, Mode::RWXU);
        open()
    })
}
