//! Cancellation by a signal or a deadline.

use std::{fs, future, time::Duration};

use nix::sys::signal::Signal;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::sleep,
};

use crate::error::{CancelReason, Error, IoContext, Result};

/// Reads /proc, because querying `sigaction` requires unsafe code.
fn is_ignored(signal: Signal) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as u32 - 1) & 1 == 1)
}

/// A cancellation token. The first reason is final.
#[derive(Clone)]
pub struct Cancellation(watch::Receiver<Option<CancelReason>>);

impl Cancellation {
    /// Handles SIGINT and SIGTERM, and starts the `timeout`.
    pub fn listen(timeout: Option<Duration>) -> Result<Self> {
        Self::spawn_listener(timeout, false)
    }

    /// Also handles SIGHUP, unless it is ignored, as under `nohup`.
    pub fn listen_with_hangup(timeout: Option<Duration>) -> Result<Self> {
        Self::spawn_listener(timeout, !is_ignored(Signal::SIGHUP))
    }

    fn spawn_listener(timeout: Option<Duration>, handles_hangup: bool) -> Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let mut hangup = handles_hangup.then(|| listen(SignalKind::hangup())).transpose()?;
        let deadline = sleep(timeout.unwrap_or(Duration::MAX));
        let (sender, receiver) = watch::channel(None);
        tokio::spawn(async move {
            sender.send_replace(Some(tokio::select! {
                () = sender.closed() => return,
                _ = interrupt.recv() => CancelReason::Signal(Signal::SIGINT),
                _ = terminate.recv() => CancelReason::Signal(Signal::SIGTERM),
                Some(()) = async { hangup.as_mut()?.recv().await } => CancelReason::Signal(Signal::SIGHUP),
                () = deadline => CancelReason::Deadline,
            }));
        });
        Ok(Self(receiver))
    }

    pub fn get_reason(&self) -> Option<CancelReason> {
        *self.0.borrow()
    }

    pub fn check(&self) -> Result<()> {
        self.get_reason().map_or(Ok(()), |reason| Err(Error::Cancelled(reason)))
    }

    /// Runs `future`, and drops it on cancellation.
    pub async fn run_until_cancelled<T, E: From<Error>>(
        &self,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        tokio::select! {
            biased;
            reason = self.wait_until_cancelled() => Err(Error::Cancelled(reason).into()),
            result = future => result,
        }
    }

    async fn wait_until_cancelled(&self) -> CancelReason {
        let reason = self.0.clone().wait_for(Option::is_some).await.ok().and_then(|reason| *reason);
        match reason {
            Some(reason) => reason,
            None => future::pending().await,
        }
    }
}
