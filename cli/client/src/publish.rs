//! Publishes a session's ports on the host's loopback.

use paddock_proto::v1::{ListPortsRequest, ListPortsResponse, PortMapping, PublishPortRequest};

use crate::{error::Result, session::Session};

/// Parses `[HOST_PORT:]PORT`.
pub fn parse_port_mapping(text: &str) -> Result<PortMapping, &'static str> {
    let (host_port, port) = text.split_once(':').unwrap_or((text, text));
    match (host_port.trim().parse::<u16>(), port.trim().parse::<u16>()) {
        (Ok(host_port), Ok(port @ 1..)) => Ok(PortMapping { host_port: host_port.into(), port: port.into() }),
        _ => Err("expected [HOST_PORT:]PORT with ports from 1 to 65535, such as 5173 or 8080:80; HOST_PORT may be 0"),
    }
}

pub fn describe_port_mapping(PortMapping { host_port, port }: &PortMapping) -> String {
    format!("port {port} is published at http://localhost:{host_port}/ for your account")
}

impl Session {
    /// Returns the mapping with the actual host port.
    pub async fn publish_port(&self, mapping: PortMapping) -> Result<PortMapping> {
        let request = PublishPortRequest { session_id: self.info.session_id.clone(), mapping: Some(mapping) };
        Ok(self.client.clone().publish_port(request).await?.into_inner())
    }

    /// Publishes each of `mappings`, and shows its address as a notice.
    pub async fn publish_ports(&self, mappings: &[PortMapping]) -> Result<()> {
        for mapping in mappings {
            self.frontend.show_notice(&describe_port_mapping(&self.publish_port(*mapping).await?));
        }
        Ok(())
    }

    pub async fn list_ports(&self) -> Result<ListPortsResponse> {
        let request = ListPortsRequest { session_id: self.info.session_id.clone() };
        Ok(self.client.clone().list_ports(request).await?.into_inner())
    }
}
