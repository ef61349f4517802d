//! Offers `/publish` once for each port on which a job starts to listen.

use std::{collections::HashSet, future, time::Duration};

use paddock_client::Session;
use rustyline::ExternalPrinter;
use tokio::time::{sleep, timeout};

use super::input::Input;
use crate::{error::Result, terminal::view::View};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A busy supervisor must not delay the prompt.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// Where the host's unprivileged ports start, by default.
const FIRST_UNPRIVILEGED_PORT: u32 = 1024;

#[derive(Default)]
pub struct PortOffers {
    offered_ports: HashSet<u32>,
}

impl PortOffers {
    /// Reads the next line of `input`. Prints offers before the prompt, and above it while a job runs.
    pub async fn read_line(&mut self, input: &mut Input, session: &Session, view: &View) -> Result<Option<String>> {
        let (offers, mut has_running_jobs) = self.take_offers(session).await;
        offers.iter().try_for_each(|offer| view.print_line(None, offer))?;
        let mut printer = has_running_jobs.then(|| input.create_printer()).flatten();
        let poll = async {
            while has_running_jobs && let Some(printer) = &mut printer {
                sleep(POLL_INTERVAL).await;
                let offers;
                (offers, has_running_jobs) = self.take_offers(session).await;
                if !offers.is_empty() {
                    // The editor reports a broken terminal.
                    let _ = printer.print(offers.join("\n") + "\n");
                }
            }
            future::pending().await
        };
        tokio::select! { line = input.read_line(view) => line, line = poll => line }
    }

    /// Returns the new offers, and whether a job is running. Ignores an error, which the next call reports.
    async fn take_offers(&mut self, session: &Session) -> (Vec<String>, bool) {
        let Ok(Ok(ports)) = timeout(REQUEST_TIMEOUT, session.list_ports()).await else { return Default::default() };
        let new_ports = ports.publishable.into_iter().filter(|port| self.offered_ports.insert(*port));
        (new_ports.map(describe_offer).collect(), ports.has_running_jobs)
    }
}

pub fn describe_offer(port: u32) -> String {
    let host_port = if port < FIRST_UNPRIVILEGED_PORT { "0:" } else { "" };
    format!("A job listens on port {port}. Type /publish {host_port}{port} to open it in your browser.")
}
