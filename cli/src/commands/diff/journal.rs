//! Runs a diff or an undo in the workspace, and in each added directory that the selected calls changed.
//!
//! An added directory has the journal that it would have as a workspace, so a session is opened there. The original
//! `--add-dir` is not needed.

use std::path::{Path, PathBuf};

use paddock_client::{Cancellation, Session};
use paddock_proto::v1::{ChangeReport, Conflict, OpenSessionRequest, Selection, Span, UndoRequest};

use super::report::is_complete;
use crate::{
    args::Options,
    error::{Error, Result},
    session::{build_open_request, open_session},
};

pub struct Journal<'j> {
    pub session: &'j Session,
    pub options: &'j Options,
    pub cancellation: &'j Cancellation,
}

impl Journal<'_> {
    /// In the patch, an added directory's paths are relative to the workspace. In the report they are absolute.
    pub async fn fetch_diff(
        &self,
        selection: Selection,
        mut patch: Option<impl FnMut(&[u8]) -> Result<()>>,
    ) -> Result<ChangeReport> {
        let mut report = self.session.fetch_diff(selection.clone(), String::new(), patch.as_mut()).await?;
        let selection = resolve_selection(selection, &report);
        for directory in report.added_directories.clone() {
            let prefix = build_relative_path(Path::new(&self.session.info.workspace), Path::new(&directory));
            let fetched = async {
                let session = self.open_directory(&directory).await?;
                session.fetch_diff(selection.clone(), prefix.display().to_string(), patch.as_mut()).await
            };
            match fetched.await {
                Ok(part) => merge_report(&mut report, &directory, part),
                Err(Error::Failed(reason)) => {
                    report.notes.push(format!("{directory} changed too, and is not shown: {reason}"))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(report)
    }

    /// The workspace comes last, so that its turn counts as undone only if every added directory is restored.
    pub async fn undo_changes(&self, request: UndoRequest) -> Result<ChangeReport> {
        let preview = self.session.undo_changes(request.clone(), self.cancellation).await?;
        if preview.added_directories.is_empty() || preview.interrupted {
            return Ok(preview);
        }
        let selection = Some(resolve_selection(request.selection.clone().unwrap_or_default(), &preview));
        let (request, mut parts) = (UndoRequest { selection, ..request }, Vec::new());
        for directory in &preview.added_directories {
            let undone = async {
                let session = self.open_directory(directory).await?;
                Result::<_>::Ok(session.undo_changes(request.clone(), self.cancellation).await?)
            };
            parts.push(undone.await.unwrap_or_else(|error| ChangeReport {
                conflicts: vec![Conflict { path: ".".into(), reason: error.to_string() }],
                ..ChangeReport::default()
            }));
        }
        let request = UndoRequest { added_directories_restored: Some(parts.iter().all(is_complete)), ..request };
        let mut report = self.session.undo_changes(request, self.cancellation).await?;
        for (directory, part) in preview.added_directories.iter().zip(parts) {
            merge_report(&mut report, directory, part);
        }
        Ok(report)
    }

    async fn open_directory(&self, directory: &str) -> Result<Session> {
        let request = OpenSessionRequest {
            workspace: directory.into(),
            added_directories: Vec::new(),
            ..build_open_request(self.options)?
        };
        open_session(self.options, request, self.cancellation).await
    }
}

/// Replaces the defaults in `selection` with the session and the turn that `report` covers.
fn resolve_selection(selection: Selection, report: &ChangeReport) -> Selection {
    if selection.all_sessions && selection.span() == Span::Unspecified {
        return selection;
    }
    let resolved =
        Selection { session_id: report.session_id.clone(), all_sessions: false, allows_empty: true, ..selection };
    match (resolved.span(), report.calls.first().filter(|_| resolved.turn == 0)) {
        // Without turn numbers, each step is its own turn.
        (Span::Turn, Some(call)) if call.turn == 0 => {
            Selection { span: Span::Step.into(), number: call.step, ..resolved }
        }
        (Span::Turn | Span::Step | Span::AfterStep, Some(call)) => Selection { turn: call.turn, ..resolved },
        _ => resolved,
    }
}

fn merge_report(report: &mut ChangeReport, directory: &str, part: ChangeReport) {
    let qualify = |path: &mut String| match path.as_str() {
        "" => {}
        "." => *path = directory.into(),
        _ => *path = format!("{directory}/{path}"),
    };
    // Notes about other sessions' history there would only confuse.
    if part.calls.is_empty() && part.files.is_empty() && is_complete(&part) {
        return;
    }
    let ChangeReport { mut files, mut conflicts, mut lost, calls, notes, interrupted, .. } = part;
    files.iter_mut().flat_map(|file| [&mut file.path, &mut file.old_path]).for_each(qualify);
    conflicts.iter_mut().chain(&mut lost).for_each(|item| qualify(&mut item.path));
    for mut call in calls {
        call.paths.iter_mut().for_each(qualify);
        let own = report.calls.iter_mut().find(|it| (&it.session_id, it.number) == (&call.session_id, call.number));
        if let Some(own) = own {
            own.paths.retain(|path| path != directory);
            own.paths.append(&mut call.paths);
        }
    }
    report.files.extend(files);
    report.conflicts.extend(conflicts);
    report.lost.extend(lost);
    report.notes.extend(notes.into_iter().map(|note| format!("in {directory}: {note}")));
    report.interrupted |= interrupted;
}

/// Both arguments are absolute and free of symlinks.
fn build_relative_path(base: &Path, target: &Path) -> PathBuf {
    let common_count = base.iter().zip(target).take_while(|(left, right)| left == right).count();
    base.iter().skip(common_count).map(|_| "..".as_ref()).chain(target.iter().skip(common_count)).collect()
}
