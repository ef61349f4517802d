//! Checkpoints, diff and undo.

use std::{future, time::Duration};

use paddock_proto::v1::{
    CancelUndoRequest, ChangeReport, CheckpointRequest, DiffRequest, Selection, UndoRequest, diff_event::Event,
};
use tokio::{task::JoinSet, time::sleep};

use crate::{
    Cancellation,
    error::{Error, Result},
    session::Session,
};

const CANCEL_RETRY_INTERVAL: Duration = Duration::from_millis(200);

impl Session {
    /// Starts a checkpoint in the background. Progress is reported until the returned task is dropped.
    pub fn start_checkpoint(&self) -> JoinSet<()> {
        let (mut client, session_id) = (self.client.clone(), self.info.session_id.clone());
        let (frontend, mut task) = (self.frontend, JoinSet::new());
        task.spawn(async move {
            // Errors are ignored here: the first call that writes reports them.
            let Ok(mut events) = client.checkpoint(CheckpointRequest { session_id }).await else { return };
            while let Ok(Some(event)) = events.get_mut().message().await {
                frontend.show_checkpoint_progress(Some(&event), false);
            }
            frontend.show_checkpoint_progress(None, false);
        });
        task
    }

    /// Passes the patch to `patch` in chunks, with `path_prefix` before its paths. If `patch` is `None`, requests only the report.
    pub async fn fetch_diff<E: From<Error>>(
        &self,
        selection: Selection,
        path_prefix: String,
        mut patch: Option<impl FnMut(&[u8]) -> Result<(), E>>,
    ) -> Result<ChangeReport, E> {
        let session_id = self.info.session_id.clone();
        let request =
            DiffRequest { session_id, selection: Some(selection), without_patch: patch.is_none(), path_prefix };
        let mut events = self.client.clone().diff(request).await.map_err(Error::from)?.into_inner();
        while let Some(message) = events.message().await.map_err(Error::from)? {
            match (message.event, &mut patch) {
                (Some(Event::Patch(chunk)), Some(patch)) => patch(&chunk)?,
                (Some(Event::Report(report)), _) => return Ok(report),
                _ => {}
            }
        }
        Err(Error::Disconnected("the daemon ended the diff without a report".into()).into())
    }

    /// On cancellation, asks the daemon to stop and still waits for the report, which says whether the undo finished.
    pub async fn undo_changes(&self, request: UndoRequest, cancellation: &Cancellation) -> Result<ChangeReport> {
        if cancellation.get_reason().is_some() {
            return Ok(ChangeReport { interrupted: true, ..ChangeReport::default() });
        }
        let (session_id, mut client) = (&self.info.session_id, self.client.clone());
        let cancel = async {
            let _: Result<()> = cancellation.run_until_cancelled(future::pending()).await;
            // Repeated, because it may overtake the undo request.
            loop {
                let _ = self.client.clone().cancel_undo(CancelUndoRequest { session_id: session_id.clone() }).await;
                sleep(CANCEL_RETRY_INTERVAL).await;
            }
        };
        tokio::select! {
            report = client.undo(UndoRequest { session_id: session_id.clone(), ..request }) => Ok(report?.into_inner()),
            never = cancel => never,
        }
    }
}
