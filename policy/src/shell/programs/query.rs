//! Recognition of calls that only report something, from `policy/data/queries.toml`.

use serde::Deserialize;

use super::{Options, Program, get_catalog};
use crate::paths::program::strip_minor_version;
use crate::shell::expand::is_non_file_output;
use crate::shell::value::{Arg, UNKNOWN_PART};

const LOOPBACK_HOSTS: [&str; 4] = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Query {
    /// Every permitted option. One of `lists` is required, if there are any. The values of `writes` are output files.
    options: Program,
    operands: OperandKind,
    /// The first argument is a cluster of options even without a dash.
    has_optional_dash: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum OperandKind {
    #[default]
    Inputs,
    Outputs,
    /// URLs on the session's own loopback interface.
    Loopback,
}

/// Whether the call only prints the version or the usage of `program`.
pub(crate) fn is_version_query(program: &str, args: &[Arg]) -> bool {
    let [arg] = args else { return false };
    let program = strip_minor_version(program).unwrap_or(program);
    arg.as_literal().filter(|_| !get_catalog().home_writers.contains(program)).is_some_and(|arg| {
        matches!(arg, "--version" | "--help")
            || get_catalog().version_arguments.get(arg).is_some_and(|programs| programs.contains(program))
    })
}

/// Returns the files that the call writes, or `None` if the call is not a query.
pub(crate) fn list_query_outputs(program: &str, args: &[Arg]) -> Option<Vec<Arg>> {
    let query = get_catalog().queries.get(program)?;
    let mut args = args.to_vec();
    if let Some(first) = args.first_mut().filter(|first| query.has_optional_dash && !first.text.starts_with('-')) {
        first.text.insert(0, '-');
    }
    let (specification, options) = (&query.options, Options::parse(&query.options, &args));
    if options.has_unlisted()
        || options.has_unknown_option
        || !specification.lists.is_empty() && options.find_any(&specification.lists).is_none()
        || query.operands == OperandKind::Loopback && !options.operands.iter().all(|url| is_loopback_url(url))
    {
        return None;
    }
    let values = options.parsed.iter().filter(|(name, _)| specification.writes.contains(name));
    let values = values.filter_map(|(_, value)| value.as_ref()).filter(|value| value.as_literal() != Some("-"));
    let operands = options.operands.iter().copied().filter(|_| query.operands == OperandKind::Outputs);
    Some(values.chain(operands).filter(|file| !is_non_file_output(file)).cloned().collect())
}

/// An unknown port is accepted: the proxy still decides about any other host that it could select.
fn is_loopback_url(url: &Arg) -> bool {
    // Brackets make the word a glob, which is marked as an unknown part.
    let text = url.text.trim_prefix("http://").trim_prefix("https://").replacen("\0[::1]", "[::1]", 1);
    let authority = text.split(['/', '?', '#']).next().unwrap_or_default();
    let is_port = |port: &str| port.chars().all(|it| it.is_ascii_digit() || it == UNKNOWN_PART);
    let mut ports = LOOPBACK_HOSTS.iter().filter_map(|host| authority.strip_prefix(host));
    ports.any(|port| port.is_empty() || port.strip_prefix(':').is_some_and(is_port))
}
