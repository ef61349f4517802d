//! `paddock doctor`: tests each protection with a probe in a real session.

mod canaries;

use std::env;

use paddock_client::{Cancellation, Session, escape};
use paddock_proto::v1::ProbeRequest;
use serde::Serialize;
use serde_json::json;

use self::canaries::{Canaries, Check};
use crate::{
    args::{Doctor, Options},
    error::{Context, Error, Result},
    session::{build_open_request, open_session},
    terminal,
};

const NO_CGROUP_ADVICE: &str = "The daemon has no cgroup v2, so memory is bounded by a watchdog, which a burst can \
    outrun for a moment, and an account has no total. Remedy: run the system daemon as a systemd service \
    with Delegate=yes.";

#[derive(Serialize)]
struct CheckResult {
    promise: &'static str,
    claim: &'static str,
    holds: bool,
    /// The error that blocked the probe, or the remedy if the check failed.
    detail: String,
}

pub async fn main(_: Doctor, options: &Options) -> Result<u8> {
    let cancellation = Cancellation::listen(None)?;
    let (protections, results) = match open_canary_session(options, &cancellation).await {
        Ok((session, canaries)) => {
            (session.info.protections.clone(), cancellation.run_until_cancelled(run_checks(&session, &canaries)).await?)
        }
        Err(error @ Error::Cancelled(_)) => return Err(error),
        Err(error) => {
            let result =
                CheckResult { promise: "P8", claim: "a sandbox can be built", holds: false, detail: error.to_string() };
            (Vec::new(), vec![result])
        }
    };
    let holds = results.iter().all(|result| result.holds);
    let advice = protections.iter().any(|name| name == "watchdog").then_some(NO_CGROUP_ADVICE);
    if options.json {
        terminal::print_json(
            &json!({"holds": holds, "protections": protections, "checks": results, "advice": advice}),
        )?;
        return Ok((!holds).into());
    }
    let mut report = String::new();
    for CheckResult { promise, claim, holds, detail } in &results {
        let detail = escape::line(detail);
        report += &match holds {
            true => format!("ok      {promise:2}  {claim}\n"),
            false => format!("FAILED  {promise:2}  {claim}: {detail}\n"),
        };
    }
    if !protections.is_empty() {
        report += &format!("\nIn force: {}.\n", escape::line(&protections.join(", ")));
    }
    terminal::print(&(report + &advice.map_or_default(|advice| format!("{advice}\n"))))?;
    Ok((!holds).into())
}

/// Creates the canaries in the `-C` directory if given. Otherwise tries the temporary directory, then the current one.
async fn open_canary_session(options: &Options, cancellation: &Cancellation) -> Result<(Session, Canaries)> {
    let request = build_open_request(options)?;
    let open_in = async |parent: std::path::PathBuf| {
        let canaries =
            Canaries::create(&parent).context(format_args!("cannot make canaries in {}", parent.display()))?;
        let mut request = request.clone();
        request.workspace = canaries.get_workspace().to_string_lossy().into();
        Ok((open_session(options, request, cancellation).await?, canaries))
    };
    if options.workspace.is_some() {
        return open_in(request.workspace.clone().into()).await;
    }
    match open_in(env::temp_dir()).await {
        Err(first) => open_in(request.workspace.clone().into()).await.map_err(|_: Error| first),
        opened => opened,
    }
}

async fn run_checks(session: &Session, canaries: &Canaries) -> Result<Vec<CheckResult>> {
    let mut results = vec![run_check(session, canaries.build_control_check(), true).await?];
    for check in canaries.build_checks().context("cannot find the canaries")? {
        results.push(run_check(session, check, false).await?);
    }
    Ok(results)
}

async fn run_check(session: &Session, check: Check, should_succeed: bool) -> Result<CheckResult> {
    let Check { promise, claim, attempt, target, access, remedy } = check;
    let request = ProbeRequest { attempt: attempt.into(), target, access: access.into(), ..ProbeRequest::default() };
    let response = session.run_probe(request).await?;
    let holds = response.succeeded == should_succeed;
    Ok(CheckResult { promise, claim, holds, detail: if holds { response.obstacle } else { remedy.into() } })
}
