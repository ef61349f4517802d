//! Shows a session's notices, progress and approval prompts on the terminal.

use futures_util::future::BoxFuture;
use paddock_client::{ApprovalReply, Frontend, escape};
use paddock_proto::v1::{ApprovalRequest, CheckpointEvent};

use super::{print_notice, prompt, spinner};

pub struct Terminal {
    can_prompt: bool,
}

impl Terminal {
    pub const INTERACTIVE: Self = Self { can_prompt: true };
    pub const NON_INTERACTIVE: Self = Self { can_prompt: false };
}

impl Frontend for Terminal {
    fn show_notice(&self, text: &str) {
        print_notice(text);
    }

    fn show_checkpoint_progress(&self, progress: Option<&CheckpointEvent>, is_blocking: bool) {
        let text = progress.map_or_default(|CheckpointEvent { done, total, .. }| match total {
            0 => format!("Checkpoint for undo: {done} files found"),
            _ => format!("Checkpoint for undo: {done} of {total} files saved"),
        });
        spinner::set_progress(&text, is_blocking);
    }

    fn show_pending_approval(&self, ApprovalRequest { approver, approval_id, reason, rule, .. }: &ApprovalRequest) {
        print_notice(format_args!("{} ({})", escape::line(reason), escape::line(rule)));
        print_notice(format_args!(
            "waiting for {approver}, who answers with `paddock approvals approve {approval_id}`"
        ));
    }

    fn prompt_approval<'a>(&'a self, request: &'a ApprovalRequest) -> BoxFuture<'a, Option<ApprovalReply>> {
        Box::pin(async { if self.can_prompt { prompt::prompt_approval(request).await } else { None } })
    }
}
