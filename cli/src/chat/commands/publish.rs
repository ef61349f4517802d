//! `/publish`: the session's ports on the host's loopback.

use paddock_client::{
    Cancellation,
    publish::{describe_port_mapping, parse_port_mapping},
};

use crate::{
    chat::{port_offers::describe_offer, state::Chat},
    error::{Error, Result},
};

pub async fn publish_port(chat: &mut Chat<'_>, argument: &str, cancellation: &Cancellation) -> Result<()> {
    let session = &chat.conversation.session;
    if !argument.is_empty() {
        let mapping = parse_port_mapping(argument).map_err(|hint| Error::Usage(hint.into()))?;
        let published = cancellation.run_until_cancelled(session.publish_port(mapping)).await?;
        return chat.print_line(describe_port_mapping(&published));
    }
    let ports = cancellation.run_until_cancelled(session.list_ports()).await?;
    if ports.published.is_empty() {
        chat.print_line("No port is published.")?;
    }
    let offers = ports.publishable.into_iter().map(describe_offer);
    ports.published.iter().map(describe_port_mapping).chain(offers).try_for_each(|line| chat.print_line(line))
}
