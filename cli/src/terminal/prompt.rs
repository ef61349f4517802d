//! Prompts on the terminal for the approval of a command, host, tool, server or file change.

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    sync::atomic::{AtomicBool, Ordering},
};

use nix::{
    fcntl::OFlag,
    sys::termios::{FlushArg, tcflush},
};
use paddock_client::{ApprovalReply, escape};
use paddock_proto::v1::{ApprovalRequest, Scope, Subject};
use tokio::{io::AsyncReadExt, net::unix::pipe::Receiver, sync::Mutex};

use super::{approval_text::describe_request, spinner, write_all};

/// Set while a sandboxed program draws on the terminal. It could overwrite a prompt, so none is shown.
pub static IS_SANDBOX_ATTACHED: AtomicBool = AtomicBool::new(false);

/// Returns `None` if there is no terminal. Reads from /dev/tty, because stdin belongs to the command.
pub async fn prompt_approval(request: &ApprovalRequest) -> Option<ApprovalReply> {
    if !io::stderr().is_terminal() || IS_SANDBOX_ATTACHED.load(Ordering::Relaxed) {
        return None;
    }
    // Concurrent sub-agents must not prompt at the same time.
    static PROMPT_LOCK: Mutex<()> = Mutex::const_new(());
    let (_lock, _pause) = (PROMPT_LOCK.lock().await, spinner::pause());
    prompt_on_tty(request).await.ok()
}

async fn prompt_on_tty(request: &ApprovalRequest) -> io::Result<ApprovalReply> {
    let tty = File::options().read(true).write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open("/dev/tty")?;
    // Read asynchronously, so that a signal or the daemon can cancel the prompt.
    let mut tty = Receiver::from_file_unchecked(tty)?;
    write_all(tty.as_fd(), (describe_request(request) + &describe_scopes(request)).as_bytes())?;
    let question = match request.subject() {
        Subject::Host => "Allow it?",
        Subject::Content => "Start it?",
        Subject::FileChange => "Apply it?",
        _ => "Run it?",
    };
    let (allows_session, allows_workspace) = (!request.session_coverage.is_empty(), !request.standing.is_empty());
    let scopes = [if allows_session { "s/" } else { "" }, if allows_workspace { "a/" } else { "" }].concat();
    let question = format!("{question} [y/{scopes}N, or n and a reason] ");
    loop {
        // Discard input that was typed before the prompt appeared.
        tcflush(&tty, FlushArg::TCIFLUSH)?;
        write_all(tty.as_fd(), question.as_bytes())?;
        match parse_reply(&read_line(&mut tty).await?) {
            Some(ApprovalReply::ApproveFor(_)) if !allows_session => {
                write_all(tty.as_fd(), b"This can be approved only once.\n")?
            }
            Some(ApprovalReply::ApproveFor(Scope::Workspace)) if !allows_workspace => {
                write_all(tty.as_fd(), b"This can be approved only once or for this session.\n")?
            }
            Some(reply) => return Ok(reply),
            None => {}
        }
    }
}

/// Describes what a session or workspace approval would cover.
fn describe_scopes(request: &ApprovalRequest) -> String {
    if request.session_coverage.is_empty() {
        return String::new();
    }
    let format_items = |items: &[String]| {
        items.iter().map(|item| format!("           │ {}\n", escape::line(item))).collect::<String>()
    };
    let covered = format_items(&request.standing);
    if request.session_coverage != request.standing {
        let always = if covered.is_empty() { "" } else { "           a = always in this workspace, approve:\n" };
        let session = format_items(&request.session_coverage);
        return format!("  Answers: y = once; s = for this session, approve:\n{session}{always}{covered}");
    }
    let once = if matches!(request.subject(), Subject::Host | Subject::Content) { "y or s" } else { "y = once; s" };
    format!("  Answers: {once} = for this session, and a = always in this workspace, approve:\n{covered}")
}

async fn read_line(tty: &mut Receiver) -> io::Result<String> {
    let mut line = Vec::new();
    loop {
        let mut byte = [0];
        if tty.read(&mut byte).await? == 0 {
            write_all(tty.as_fd(), b"\n")?;
            return Ok(String::new());
        }
        match byte {
            [b'\n' | b'\r'] => return Ok(String::from_utf8_lossy_owned(line)),
            [byte] => line.push(byte),
        }
    }
}

fn parse_reply(line: &str) -> Option<ApprovalReply> {
    let line = line.trim();
    let (word, rest) = line.split_once([' ', ',', ':']).unwrap_or((line, ""));
    match (word.to_lowercase().as_str(), rest.trim()) {
        ("y" | "yes", "") => Some(ApprovalReply::Approve),
        ("s" | "session", "") => Some(ApprovalReply::ApproveFor(Scope::Session)),
        ("a" | "always", "") => Some(ApprovalReply::ApproveFor(Scope::Workspace)),
        ("" | "n" | "no", reason) => Some(ApprovalReply::Deny(reason.into())),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_approves() {
        assert_eq!(parse_reply(" Yes "), Some(ApprovalReply::Approve));
        assert_eq!(parse_reply(""), Some(ApprovalReply::Deny(String::new())));
        assert_eq!(parse_reply("no, use make"), Some(ApprovalReply::Deny("use make".into())));
        assert_eq!(parse_reply("yes but not the tests"), None);
        assert_eq!(parse_reply("yy"), None);
        assert_eq!(parse_reply("A"), Some(ApprovalReply::ApproveFor(Scope::Workspace)));
        assert_eq!(parse_reply("a different name, please"), None);
    }
}
