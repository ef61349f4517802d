//! Makes a session's sandbox attempt an action that it should block.

use std::time::Duration;

use async_trait::async_trait;
use paddock_audit::event::{Event, Probe};
use paddock_messages::{RunProbe, SandboxError};
use paddock_policy::Access;
use paddock_proto::v1;
use paddock_proto::v1::{ProbeRequest, ProbeResponse};
use tokio::time::sleep;

use crate::error::{BrokerError, Result};
use crate::pipeline::permit::Permit;
use crate::tools::context::CallContext;
use crate::tools::tool::{CallPlan, Operation};

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

const MAX_TARGET_BYTES: usize = 4096;

#[async_trait]
impl Operation for ProbeRequest {
    type Output = ProbeResponse;

    fn describe_action(&self, _: &mut CallContext) -> Result<CallPlan> {
        if self.target.len() > MAX_TARGET_BYTES {
            return Err(BrokerError::InvalidArgument("a probe's target is over 4 KiB".into()));
        }
        let access = if self.access() == v1::Access::Write { Access::Write } else { Access::Read };
        let probe = Probe { attempt: self.attempt().as_str_name().into(), target: self.target.clone(), access };
        Ok(CallPlan { audit_event: Some(Event::Probe(probe)), ..CallPlan::for_access(access) })
    }

    async fn execute(self: Box<Self>, permit: Permit, call: &mut CallContext) -> Result<ProbeResponse> {
        let request = RunProbe { access: permit.get_access(), attempt: self.attempt, target: self.target };
        let mut pending = call.session.execute_request(&permit, request, Vec::new())?;
        let obstacle =
            match call.session.receive_or_stop(&mut pending, sleep(PROBE_TIMEOUT), std::future::pending()).await? {
                (_, Some(_)) => return Err(BrokerError::DeadlineExceeded("the probe did not end".into())),
                (reply, None) => match reply.result {
                    Ok(obstacle) => obstacle,
                    Err(SandboxError::WorkerExited(exit)) => Some(format!("stopped with code {}", exit.code)),
                    Err(other) => return Err(other.into()),
                },
            };
        Ok(ProbeResponse { succeeded: obstacle.is_none(), obstacle: obstacle.unwrap_or_default() })
    }
}
