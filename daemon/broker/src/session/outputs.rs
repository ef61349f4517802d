//! Output that was too long for its result, retained for `read_output`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::process::capture::Capture;
use crate::runtime::lock;

/// The limit for one session. The oldest output is evicted first.
const MAX_RETAINED_BYTES: usize = 8 << 20;

/// By the number of the call.
#[derive(Default)]
pub struct Outputs(Mutex<VecDeque<(u64, Arc<Capture>)>>);

impl Outputs {
    pub fn insert(&self, call_number: u64, output: Capture) {
        let mut outputs = lock(&self.0);
        outputs.push_back((call_number, Arc::new(output)));
        while outputs.len() > 1
            && outputs.iter().map(|(_, output)| output.get_memory_size()).sum::<usize>() > MAX_RETAINED_BYTES
        {
            outputs.pop_front();
        }
    }

    pub fn get(&self, call_number: u64) -> Option<Arc<Capture>> {
        lock(&self.0).iter().find(|(number, _)| *number == call_number).map(|(_, output)| Arc::clone(output))
    }
}
