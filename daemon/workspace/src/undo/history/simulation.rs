//! What the earlier phases of a dry run would have done to the workspace.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::undo::state::State;

#[derive(Default)]
pub struct Simulation(Vec<Operation>);

enum Operation {
    Rename { from: PathBuf, to: PathBuf },
    SetStates(HashMap<PathBuf, State>),
}

pub enum Location {
    /// Where the entry is in the real workspace.
    Real(PathBuf),
    Simulated(State),
}

impl Simulation {
    pub fn rename_directory(&mut self, from: &Path, to: &Path) {
        self.0.push(Operation::Rename { from: from.to_owned(), to: to.to_owned() });
    }

    pub fn set_states(&mut self, states: HashMap<PathBuf, State>) {
        self.0.push(Operation::SetStates(states));
    }

    pub fn locate_entry(&self, path: &Path) -> Location {
        self.locate(path, true)
    }

    /// The real directory whose entries are at `path`, apart from those that the simulation has changed.
    pub fn locate_directory(&self, path: &Path) -> Option<PathBuf> {
        if let Location::Real(path) = self.locate(path, false) { Some(path) } else { None }
    }

    fn locate(&self, path: &Path, applies_states: bool) -> Location {
        let mut path = path.to_owned();
        for operation in self.0.iter().rev() {
            match operation {
                Operation::SetStates(states) if applies_states && let Some(state) = states.get(&path) => {
                    return Location::Simulated(state.clone());
                }
                Operation::Rename { from, to } if let Ok(rest) = path.strip_prefix(to) => {
                    path = from.components().chain(rest.components()).collect();
                }
                Operation::Rename { from, .. } if path.starts_with(from) => return Location::Simulated(State::Absent),
                _ => {}
            }
        }
        Location::Real(path)
    }
}
