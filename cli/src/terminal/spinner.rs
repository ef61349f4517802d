//! The status line, with a spinner and the elapsed time.
//!
//! Its state is global, because every write to the terminal must clear the line first.

use std::{
    io::{self, IsTerminal},
    os::fd::AsFd,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use paddock_client::escape;
use tokio::{task::JoinHandle, time::sleep};

use super::write_all;

const FRAMES: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const FRAME_INTERVAL: Duration = Duration::from_millis(100);
const MAX_LABEL_CHARS: usize = 50;

#[derive(Default)]
struct StatusLine {
    label: String,
    /// The progress of background work.
    progress: String,
    spinner_count: u32,
    /// Without a spinner, `progress` is drawn on stderr.
    is_progress_drawn: bool,
    is_drawn: bool,
    /// The cursor is not at the start of a line.
    is_mid_line: bool,
    pause_count: u32,
}

fn lock_status_line() -> MutexGuard<'static, StatusLine> {
    static STATUS_LINE: LazyLock<Mutex<StatusLine>> = LazyLock::new(Mutex::default);
    STATUS_LINE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl StatusLine {
    fn clear(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            draw_line(io::stdout(), "");
        }
        if std::mem::take(&mut self.is_progress_drawn) {
            draw_line(io::stderr(), "");
        }
    }
}

/// Disables autowrap, so that the status occupies one line at any width.
fn draw_line(stream: impl AsFd, text: &str) {
    // The next regular write reports a terminal error.
    let _ = write_all(stream.as_fd(), format!("\r\x1b[K\x1b[?7l\x1b[2m{text}\x1b[0m\x1b[?7h").as_bytes());
}

/// Clears the status line before `text` is printed.
pub(super) fn clear_before_output(text: &str) {
    let mut status = lock_status_line();
    status.clear();
    status.is_mid_line = if text.is_empty() { status.is_mid_line } else { !text.ends_with('\n') };
}

pub(super) fn is_mid_line() -> bool {
    lock_status_line().is_mid_line
}

/// Shows `text` beside the spinner; an empty `text` clears it. If `is_blocking`, it is shown even without a spinner.
pub fn set_progress(text: &str, is_blocking: bool) {
    let mut status = lock_status_line();
    text.clone_into(&mut status.progress);
    if status.is_progress_drawn
        || (is_blocking && !text.is_empty() && status.spinner_count == 0 && io::stderr().is_terminal())
    {
        draw_line(io::stderr(), text);
        status.is_progress_drawn = !text.is_empty();
    }
}

/// Spins until it is dropped.
pub struct Spinner(JoinHandle<()>);

impl Spinner {
    pub fn start(label: &str) -> Self {
        let started = Instant::now();
        let spinner = Self(tokio::spawn(async move {
            for frame in FRAMES.iter().cycle() {
                sleep(FRAME_INTERVAL).await;
                let mut status = lock_status_line();
                if !status.is_mid_line && status.pause_count == 0 {
                    let (label, seconds, progress) = (&status.label, started.elapsed().as_secs(), &status.progress);
                    draw_line(
                        io::stdout(),
                        format!("{frame} {label} ({seconds} s, Ctrl-C stops)  {progress}").trim_end(),
                    );
                    status.is_drawn = true;
                }
            }
        }));
        lock_status_line().spinner_count += 1;
        spinner.set_label(label);
        spinner
    }

    pub fn set_label(&self, label: &str) {
        lock_status_line().label = escape::truncate(&escape::line(label), MAX_LABEL_CHARS);
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.abort();
        lock_status_line().spinner_count -= 1;
        lock_status_line().clear();
    }
}

/// Hides the spinner until it is dropped, for the duration of a prompt.
pub struct PauseGuard(());

pub fn pause() -> PauseGuard {
    let mut status = lock_status_line();
    status.clear();
    status.pause_count += 1;
    PauseGuard(())
}

impl Drop for PauseGuard {
    fn drop(&mut self) {
        lock_status_line().pause_count -= 1;
    }
}
