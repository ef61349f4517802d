//! The roles of the command line's policy and the user's policy file under a private daemon.

use crate::format::Document;

/// Returns the base layer, and the documents of the user's layer, which narrows it.
pub fn arrange_private_layers(flags: Vec<Document>, user: Vec<Document>) -> (Vec<Document>, Vec<Document>) {
    let user_preset = user.iter().rev().find_map(|document| document.0.top_level.extends);
    // These presets relax the command rules, so the user's grants and hosts still apply. A policy file is complete.
    let keeps_grants = flags.iter().all(|document| matches!(document.as_preset(), Some("workspace" | "autonomous")));
    if flags.is_empty() || keeps_grants && !matches!(user_preset, Some("read-only" | "strict")) {
        return ([user, flags].concat(), Vec::new());
    }
    // The first chat stores this preset as the user's default. It is not a restriction of another base.
    match user_preset {
        Some("workspace") => (flags, user.iter().map(Document::remove_extends).collect()),
        _ => (flags, user),
    }
}
