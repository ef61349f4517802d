//! Validates the environment variables that a client sends.

use std::collections::HashMap;

use paddock_messages::Variables;

use crate::error::{BrokerError, Result};

/// Within `execve`'s limits for one variable and for the whole environment.
const MAX_VARIABLE_BYTES: usize = 127 << 10;

const MAX_ENVIRONMENT_BYTES: usize = 512 << 10;

/// Returns the variables in `sent` whose names pass `is_selected`.
pub fn select_variables(sent: &HashMap<String, String>, is_selected: impl Fn(&str) -> bool) -> Result<Variables> {
    let (mut variables, mut total) = (Variables::new(), 0);
    for (name, value) in sent.iter().filter(|(name, _)| is_selected(name)) {
        let size = name.len() + value.len() + 2;
        total += size;
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            return Err(BrokerError::InvalidArgument(format!("{name:.100} cannot be an environment variable")));
        }
        if size > MAX_VARIABLE_BYTES || total > MAX_ENVIRONMENT_BYTES {
            return Err(BrokerError::InvalidArgument(format!("with {name:.100} the environment is too large")));
        }
        variables.insert(name.clone(), value.clone());
    }
    Ok(variables)
}
