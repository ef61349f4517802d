//! The destination of one of a command's output streams.

use paddock_client::Result;
use paddock_proto::v1::Output;

pub trait Sink {
    async fn write(&mut self, output: Output) -> Result<()>;
}
