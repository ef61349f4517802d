//! Copies a command's output to the capture for its result, and to a client that streams it.

use std::sync::{Arc, Mutex};

use nix::unistd::Uid;
use paddock_proto::v1::call_event::Event;
use paddock_proto::v1::output::Bypass;
use paddock_proto::v1::{Output, Stream};
use tokio::task::spawn_blocking;

use crate::process::bulk_connections::{BulkConnection, BulkConnections, Direction, Offer};
use crate::process::bulk_output::BulkOutput;
use crate::process::capture::Capture;
use crate::process::client::Events;
use crate::process::streams::Reader;
use crate::runtime::lock;

pub struct OutputPump<'a> {
    pub capture: Arc<Mutex<Capture>>,
    pub events: Option<Events>,
    /// With the account that may accept an offer.
    pub bulk_connections: Option<(&'a BulkConnections, Uid)>,
}

impl OutputPump<'_> {
    pub async fn run(&self, reader: Option<Reader>, stream: Stream) {
        let Some(mut reader) = reader else { return };
        let (mut bulk_connections, mut offer) =
            (self.bulk_connections.filter(|_| stream == Stream::Stdout), None::<Offer<'_>>);
        while let Some(chunk) = reader.next().await {
            lock(&self.capture).push(&chunk);
            let Some(events) = &self.events else { continue };
            let mut output = Output { stream: stream.into(), data: chunk.into(), bypass: None };
            if let Some((bulk_connections, account)) =
                bulk_connections.take_if(|_| lock(&self.capture).needs_only_tail())
            {
                offer = bulk_connections.create_offer(account, Direction::Output);
                output.bypass = offer.as_ref().map(|offer| Bypass::Offer(offer.get_line().into()));
            }
            events.send(Event::Output(output)).await;

            if let Some(connection) = offer.as_mut().and_then(Offer::take_connection) {
                return self.send_bulk_output(reader, connection, events).await;
            }
        }
    }

    /// Dropping the future closes the connection, which ends the thread.
    async fn send_bulk_output(&self, reader: Reader, connection: BulkConnection, events: &Events) {
        let Ok((pipe, has_ended)) = reader.into_parts() else { return };
        let output = |step| Output { stream: Stream::Stdout.into(), bypass: Some(step), ..Output::default() };
        events.send(Event::Output(output(Bypass::Begun(true)))).await;
        let bulk_output =
            BulkOutput { pipe, has_ended, peer: Arc::clone(&connection.peer), capture: Arc::clone(&self.capture) };
        tokio::select! {
            Ok(sent) = spawn_blocking(|| bulk_output.run()) => {
                events.send(Event::Output(output(Bypass::SentBytes(sent)))).await;
            }
            () = events.wait_until_closed() => {}
        }
    }
}
