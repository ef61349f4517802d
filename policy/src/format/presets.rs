//! The presets, compiled in and parsed on first use.

use std::sync::{Arc, LazyLock};

use super::read::read_contents;
use super::{Contents, PRESETS, Section};
use crate::error::PolicyError;

type LazyPreset = LazyLock<Result<Contents, PolicyError>>;

macro_rules! include_preset {
    ($name:literal) => {
        LazyLock::new(|| {
            let text = include_str!(concat!("../../presets/", $name, ".toml"));
            let (contents, errors) = read_contents(concat!("preset ", $name), text, true);
            PolicyError::combine(errors).map(|()| contents)
        })
    };
}

static COMMON: LazyPreset = include_preset!("common");
static READING: LazyPreset = include_preset!("reading");
/// In the order of `PRESETS`.
static NAMED: [LazyPreset; 5] = [
    include_preset!("read-only"),
    include_preset!("strict"),
    include_preset!("default"),
    include_preset!("workspace"),
    include_preset!("autonomous"),
];

/// Returns the shared sections, then that of the preset `name`, and adds their hashes to `hasher`.
pub(crate) fn load_preset_sections(name: &str, hasher: &mut blake3::Hasher) -> Result<Vec<Arc<Section>>, PolicyError> {
    let named = PRESETS.iter().zip(&NAMED).filter(|(preset, _)| **preset == name).map(|(_, parsed)| parsed);
    let reading = matches!(name, "read-only" | "default" | "workspace").then_some(&READING);
    let mut sections = Vec::new();
    for parsed in [&COMMON].into_iter().chain(reading).chain(named) {
        let contents = parsed.as_ref().map_err(Clone::clone)?;
        hasher.update(&contents.hash);
        sections.push(contents.top_level.clone());
    }
    Ok(sections)
}
