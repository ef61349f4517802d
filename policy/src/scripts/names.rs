//! Resolution of a script's identifiers to dotted names, and the check against the policy's watchlist.

use std::collections::{BTreeSet, HashMap, HashSet};

use tree_sitter::Node;

/// The maximum depth to which an expression is resolved.
pub(super) const MAX_DEPTH: usize = 12;
const MAX_MEANINGS: usize = 8;
const MAX_NAME_BYTES: usize = 200;

/// The name of a member that is computed at run time, as in `getattr(os, name)`.
pub(super) const ANY_MEMBER: &str = "*";

#[derive(Debug, Default)]
pub(crate) struct Report {
    /// Each finding with its 1-based line number. 0 means the whole script.
    pub findings: Vec<(usize, String)>,
    /// The modules that may be files of the workspace. A relative one starts with a dot.
    pub imports: BTreeSet<String>,
}

/// The language-specific part of name resolution.
pub(super) trait Dialect {
    /// Records the names that `node` binds and the modules that it imports.
    fn bind(names: &mut NameResolver, node: Node);

    /// Returns the dotted names that the expression `node` may refer to.
    fn resolve(names: &NameResolver, node: Node, depth: usize) -> Vec<String>;

    fn resolve_child(names: &NameResolver, child: Option<Node>, depth: usize) -> Vec<String> {
        child.filter(|_| depth < MAX_DEPTH).map_or_default(|child| Self::resolve(names, child, depth + 1))
    }

    /// Whether `node`, in `field` of `parent`, is a use that must be resolved and checked.
    fn is_use(names: &NameResolver, node: Node, parent: Node, field: Option<&str>) -> bool;
}

/// Each layer's list, in ascending precedence. The last match decides, so a `!` affects no other layer.
pub(crate) struct Watchlist(pub Vec<Vec<String>>);

impl Watchlist {
    fn contains(&self, name: &str) -> bool {
        let matches = |entry: &&String| {
            let entry = entry.trim_start_matches('!');
            let is_member = name.strip_prefix(entry).is_some_and(|rest| rest.starts_with('.'));
            let may_be =
                name.strip_suffix(ANY_MEMBER).is_some_and(|module| !module.is_empty() && entry.starts_with(module));
            is_member || may_be || crate::wildcard::matches_wildcard(entry, name)
        };
        self.0.iter().any(|list| list.iter().rfind(matches).is_some_and(|entry| !entry.starts_with('!')))
    }
}

/// Ignores scopes: an identifier has every binding that it gets anywhere in the file.
pub(super) struct NameResolver<'a> {
    source: &'a str,
    watchlist: &'a Watchlist,
    bindings: HashMap<String, Vec<String>>,
    /// Identifiers that the file assigns or declares.
    pub declared: HashSet<String>,
    /// Modules imported with `from MODULE import *`.
    pub wildcard_imports: Vec<String>,
    pub imports: BTreeSet<String>,
    findings: BTreeSet<(usize, String)>,
    /// Prevents `subprocess.run` from being reported a second time as `subprocess`.
    last_finding_offset: Option<usize>,
}

impl<'a> NameResolver<'a> {
    pub fn new(source: &'a str, watchlist: &'a Watchlist) -> Self {
        let (targets, declared, opened, imports, found) = Default::default();
        Self {
            source,
            watchlist,
            bindings: targets,
            declared,
            wildcard_imports: opened,
            imports,
            findings: found,
            last_finding_offset: None,
        }
    }

    pub fn get_text(&self, node: Node) -> &'a str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }

    /// Adds `targets` to the bindings of `name`. With no targets, `name` only shadows the builtin.
    pub fn bind(&mut self, name: String, targets: impl IntoIterator<Item = String>) {
        let known = self.bindings.entry(name).or_default();
        for target_name in targets.into_iter().filter(|target_name| target_name.len() < MAX_NAME_BYTES) {
            if !known.contains(&target_name) {
                // Keep the most recent bindings, because code mostly uses a name soon after binding it.
                known.insert(0, target_name);
                known.truncate(MAX_MEANINGS);
            }
        }
    }

    pub fn get_bindings(&self, name: &str) -> Option<&[String]> {
        self.bindings.get(name).map(Vec::as_slice)
    }

    pub fn is_reported(&self, node: Node) -> bool {
        self.last_finding_offset == Some(node.start_byte())
    }

    pub fn report_if_watched(&mut self, node: Node, name: &str) {
        if self.watchlist.contains(name) {
            self.findings.insert((node.start_position().row + 1, crate::error::truncate_escaped(name, MAX_NAME_BYTES)));
            self.last_finding_offset = Some(node.start_byte());
        }
    }

    pub fn into_report(self) -> Report {
        Report { findings: self.findings.into_iter().collect(), imports: self.imports }
    }
}
