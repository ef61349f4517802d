//! Static analysis of Python and JavaScript: finds the uses of watched names, with imports resolved.
//!
//! It reports what ordinary code does. Obfuscated code can evade it; the security boundary is the sandbox.

mod cache;
mod javascript;
mod names;
mod python;
mod tree;

pub(crate) use cache::ReportCache;
pub(crate) use names::Watchlist;
use names::{Dialect, NameResolver, Report};
use tree::{parse_tree, visit_nodes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Language {
    Python,
    JavaScript,
    Shell,
}

impl Language {
    pub fn from_file_name(name: &str) -> Option<Self> {
        match name.rsplit_once('.')?.1 {
            "py" => Some(Self::Python),
            "js" | "mjs" | "cjs" => Some(Self::JavaScript),
            "sh" | "bash" => Some(Self::Shell),
            _ => None,
        }
    }

    /// Detects the language of an executable file from its first line.
    pub fn from_shebang(text: &[u8]) -> Option<Self> {
        let first = text.split(|byte| *byte == b'\n').next()?;
        let Some(first) = first.strip_prefix(b"#!") else {
            // Bash executes a text file without a shebang as a shell script.
            return (!first.contains(&0) && !first.starts_with(b"\x7fELF")).then_some(Self::Shell);
        };
        let first = String::from_utf8_lossy(first);
        first.split_whitespace().filter_map(|word| word.rsplit('/').next()).find_map(|name| match name {
            "sh" | "bash" | "dash" | "ash" | "ksh" | "zsh" => Some(Self::Shell),
            "node" | "nodejs" => Some(Self::JavaScript),
            _ => (name.starts_with("python") || name.starts_with("pypy") || name == "uv").then_some(Self::Python),
        })
    }
}

/// Returns the files that importing `module` may execute. `is_main` is true for `python -m`.
pub(crate) fn list_module_files(language: Option<Language>, module: &str, is_main: bool) -> Vec<String> {
    match language {
        Some(Language::Python) => python::list_module_files(module, is_main),
        Some(Language::JavaScript) => javascript::list_module_files(module),
        _ => Vec::new(),
    }
}

/// Returns the files that an interpreter tries if `path` is not a file.
pub(crate) fn list_main_files(language: Option<Language>, path: &str) -> Vec<String> {
    let path = if path.is_empty() { "." } else { path };
    match language {
        Some(Language::Python) => vec![format!("{path}/__main__.py")],
        Some(Language::JavaScript) => vec![format!("{path}.js"), format!("{path}/index.js")],
        _ => Vec::new(),
    }
}

pub(crate) fn audit_source(language: Language, name: &str, source: &str, watchlist: &Watchlist) -> Report {
    // In both languages a lone carriage return ends a line, and therefore a comment.
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    if language == Language::Python {
        let mut report =
            audit_dialect::<python::Python>(&tree_sitter_python::LANGUAGE.into(), &source, watchlist, true);
        report.findings.extend(python::find_unsupported_encoding(&source));
        return report;
    }
    // The JavaScript grammar reports TypeScript annotations as syntax errors, and recovers from them.
    let is_typed = [".ts", ".mts", ".cts", ".tsx"].iter().any(|extension| name.ends_with(extension));
    audit_dialect::<javascript::JavaScript>(&tree_sitter_javascript::LANGUAGE.into(), &source, watchlist, !is_typed)
}

fn audit_dialect<D: Dialect>(
    grammar: &tree_sitter::Language,
    source: &str,
    watchlist: &Watchlist,
    is_strict: bool,
) -> Report {
    let Some(tree) = parse_tree(grammar, source) else {
        return Report {
            findings: vec![(
                0,
                "a script that exceeds the parser's work limit or has too many syntax errors to audit".into(),
            )],
            ..Report::default()
        };
    };
    let mut names = NameResolver::new(source, watchlist);
    let mut error = None;
    visit_nodes(tree.root_node(), |node, _, _| {
        if node.is_error() || node.is_missing() {
            error.get_or_insert(node.start_position().row + 1);
        } else if node.is_named() {
            D::bind(&mut names, node);
        }
    });
    visit_nodes(tree.root_node(), |node, parent, field| {
        if node.is_named() && !names.is_reported(node) && D::is_use(&names, node, parent, field) {
            D::resolve(&names, node, 0).iter().for_each(|name| names.report_if_watched(node, name));
        }
    });
    let mut report = names.into_report();
    // The interpreter may accept code that this parser rejects, so a syntax error is a finding.
    report
        .findings
        .extend(error.filter(|_| is_strict).map(|line| (line, "a syntax error that stops the audit".into())));
    report
}
