//! A pseudo-terminal with a VT100 screen emulator.

use std::{
    io::{Read, Write},
    process::Command,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use pty_process::{Size, blocking};

use super::{ChildProcess, TEST_TIMEOUT};

/// Large enough that no output scrolls off the screen.
const ROWS: u16 = 400;
const COLUMNS: u16 = 120;

pub struct Terminal {
    pty: Arc<blocking::Pty>,
    output: Arc<Mutex<Vec<u8>>>,
    reader: thread::JoinHandle<()>,
    running: ChildProcess,
    /// The texts that have been matched so far.
    matched: Vec<String>,
}

impl Terminal {
    /// Runs `command` with the pty as its controlling terminal, stdin, stdout and stderr.
    pub fn start(command: &Command) -> Self {
        let (pty, pts) = blocking::open().unwrap();
        pty.resize(Size::new(ROWS, COLUMNS)).unwrap();
        let child = blocking::Command::new(command.get_program())
            .args(command.get_args())
            .current_dir(command.get_current_dir().unwrap())
            .env_clear()
            .env("TERM", "xterm-256color")
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .spawn(pts);
        let (pty, output) = (Arc::new(pty), Arc::new(Mutex::new(Vec::new())));
        let (source, sink) = (pty.clone(), output.clone());
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = (&*source).read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { pty, output, reader, running: ChildProcess { child: child.unwrap() }, matched: Vec::new() }
    }

    /// Returns all output so far, including escape sequences.
    pub fn get_raw_output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap()).into()
    }

    pub fn get_screen(&self) -> String {
        let mut parser = vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0);
        parser.process(&self.output.lock().unwrap());
        parser.screen().contents()
    }

    /// Waits until `text` appears after the previously matched texts.
    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) -> &mut Self {
        let start = Instant::now();
        loop {
            let (ended, screen) = (self.reader.is_finished(), self.get_screen());
            // A menu erases its lines, so an earlier match may no longer be on the screen.
            let rest = self
                .matched
                .iter()
                .fold(&*screen, |rest, matched| rest.split_once(matched).map_or(rest, |split| split.1));
            if rest.contains(text) {
                self.matched.push(text.into());
                return self;
            }
            assert!(!ended && start.elapsed() < TEST_TIMEOUT, "no {text:?} on the screen:\n{screen}");
            thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        self.pty.resize(Size::new(rows, columns)).unwrap();
        self
    }

    pub fn send_keys(&mut self, keys: &str) -> &mut Self {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn send_signal(&self, signal: Signal) {
        self.running.send_signal(signal);
    }

    /// Waits for the exit, asserts `code`, and returns the final screen.
    #[track_caller]
    pub fn assert_exit(mut self, code: i32) -> String {
        super::wait_until("the terminal closes", || self.reader.is_finished());
        let screen = self.get_screen();
        assert_eq!(self.running.child.wait().unwrap().code(), Some(code), "{screen}");
        screen
    }
}
