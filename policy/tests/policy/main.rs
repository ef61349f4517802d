//! The crate through its public interface.
#![cfg(test)]

mod bash;
mod checking;
mod default_preset;
mod diagnostics;
mod extensions;
mod layers;
mod lines;
mod paths;
mod placeholders;
mod rule_binding;
mod scripts;
mod secrets;
mod settings;
mod support;
mod workspace_preset;
