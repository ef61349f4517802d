//! Python's imports, attributes and calls.

use tree_sitter::Node;
use unicode_normalization::UnicodeNormalization;

use super::names::{ANY_MEMBER, Dialect, MAX_DEPTH, NameResolver};
use super::tree::list_children;

const PATH: &str = "pathlib.Path";

/// Modules that are reachable as attributes of other modules: `shutil.os` is `os`.
const REEXPORTED: [&str; 7] = ["os", "sys", "shutil", "subprocess", "socket", "builtins", "__builtins__"];

/// Functions that return the module named by their first argument.
const IMPORTERS: [&str; 3] = ["__import__", "importlib.import_module", "importlib.__import__"];

pub(super) struct Python;

impl Dialect for Python {
    fn bind(names: &mut NameResolver, node: Node) {
        let field = |name| node.child_by_field_name(name);
        match node.kind() {
            "import_statement" => list_children(node).into_iter().for_each(|item| bind_import(names, item, None)),
            "import_from_statement" => {
                let Some(module) = field("module_name") else { return };
                let from = normalize_identifier(names, module);
                names.imports.insert(from.clone());
                list_children(node)
                    .into_iter()
                    .filter(|item| *item != module)
                    .for_each(|item| bind_import(names, item, Some(&from)));
            }
            "assignment" | "for_statement" | "for_in_clause" => bind_assignment(names, field("left"), field("right")),
            "named_expression" | "default_parameter" => bind_assignment(names, field("name"), field("value")),
            "typed_parameter" | "typed_default_parameter" => {
                let hint = field("type").and_then(|hint| hint.named_child(0));
                bind_assignment(names, node.named_child(0), field("value").or(hint));
            }
            "parameters" | "lambda_parameters" => {
                list_children(node).into_iter().for_each(|name| bind_assignment(names, Some(name), None))
            }
            // A top-level definition shadows the builtin for the whole file. A method does not.
            "function_definition" | "class_definition" if node.start_position().column == 0 => {
                field("name").into_iter().for_each(|name| names.bind(normalize_identifier(names, name), []));
            }
            _ => {}
        }
    }

    fn resolve(names: &NameResolver, node: Node, depth: usize) -> Vec<String> {
        let inner = |child| Self::resolve_child(names, child, depth);
        let field = |name| node.child_by_field_name(name);
        let members =
            |owners: Vec<String>, name: &str| owners.iter().map(|owner| qualify_member(owner, name)).collect();
        match node.kind() {
            "identifier" => {
                let name = normalize_identifier(names, node);
                let bound = names.get_bindings(&name).map_or_else(|| vec![name.clone()], <[String]>::to_vec);
                // A module must be imported before use, so an assigned `socket` without an import is a variable.
                let is_variable = |target_name: &String| {
                    names.get_bindings(&name).is_none()
                        && !is_builtin(target_name)
                        && names.declared.contains(target_name)
                };
                bound
                    .into_iter()
                    .filter(|target_name| !is_variable(target_name))
                    .chain(names.wildcard_imports.iter().map(|module| qualify_member(module, &name)))
                    .collect()
            }
            "attribute" => field("attribute")
                .map_or_default(|name| members(inner(field("object")), &normalize_identifier(names, name))),
            "parenthesized_expression" | "await" => inner(list_children(node).first().copied()),
            "named_expression" => inner(field("value")),
            "binary_operator" => inner(field("left")).into_iter().filter(|left| left.starts_with(PATH)).collect(),
            "subscript" => {
                let key = get_string_literal(names, field("subscript"));
                let item = |table: String| match table.strip_suffix(".__dict__") {
                    Some(module) => Some(qualify_member(module, key.unwrap_or(ANY_MEMBER))),
                    None if table == "sys.modules" || table == "__builtins__" => key.map(str::to_owned),
                    None => table.starts_with(PATH).then_some(table),
                };
                inner(field("value")).into_iter().filter_map(item).collect()
            }
            "call" => {
                let args = field("arguments").map_or_default(list_children);
                let functions = inner(field("function"));
                let calls = |name: &str| functions.iter().any(|function| function == name);
                if calls("getattr") {
                    members(
                        inner(args.first().copied()),
                        get_string_literal(names, args.get(1).copied()).unwrap_or(ANY_MEMBER),
                    )
                } else if calls("vars") {
                    members(inner(args.first().copied()), "__dict__")
                } else if IMPORTERS.into_iter().any(calls) {
                    get_string_literal(names, args.first().copied())
                        .map(|module| qualify_member("", module))
                        .into_iter()
                        .collect()
                } else if calls("sorted") || calls("list") {
                    inner(args.first().copied())
                } else {
                    functions
                        .iter()
                        .any(|function| function.starts_with(PATH))
                        .then(|| PATH.to_owned())
                        .into_iter()
                        .collect()
                }
            }
            _ => Vec::new(),
        }
    }

    fn is_use(names: &NameResolver, node: Node, parent: Node, field: Option<&str>) -> bool {
        match node.kind() {
            "identifier" if field == Some("function") => true,
            "identifier"
                if matches!(field, Some("attribute" | "name" | "alias" | "left")) || parent.kind() == "dotted_name" =>
            {
                false
            }
            // A parameter may be called `eval` or `socket`.
            "identifier" => !names.declared.contains(names.get_text(node)),
            // `a.b` inside `a.b.c` is already checked, because a watched name matches its members.
            "attribute" => field != Some("object"),
            kind => matches!(kind, "call" | "subscript"),
        }
    }
}

fn is_builtin(name: &str) -> bool {
    matches!(name, "eval" | "exec" | "compile" | "open" | "getattr" | "__import__")
}

/// One item of an import statement.
fn bind_import(names: &mut NameResolver, item: Node, from: Option<&str>) {
    if item.kind() == "wildcard_import" {
        let module = qualify_member("", from.unwrap_or_default());
        names.report_if_watched(item, &module);
        names.wildcard_imports.insert(0, module);
        return names.wildcard_imports.truncate(16);
    }
    let name = normalize_identifier(names, item.child_by_field_name("name").unwrap_or(item));
    let full = match from {
        Some(from) if from.ends_with('.') => format!("{from}{name}"),
        Some(from) => format!("{from}.{name}"),
        None => name.clone(),
    };
    let target_name = if full.starts_with('.') {
        full.clone()
    } else {
        full.split('.').fold(String::new(), |owner, name| qualify_member(&owner, name))
    };
    names.report_if_watched(item, &target_name);
    names.imports.insert(full);
    match (item.child_by_field_name("alias"), name.split_once('.')) {
        (Some(alias), _) => names.bind(normalize_identifier(names, alias), [target_name]),
        (None, Some((package, _))) => names.bind(package.to_owned(), [qualify_member("", package)]),
        (None, None) => names.bind(name, [target_name]),
    }
}

fn bind_assignment(names: &mut NameResolver, target: Option<Node>, value: Option<Node>) {
    let Some(name) =
        target.filter(|target| target.kind() == "identifier").map(|target| normalize_identifier(names, target))
    else {
        return;
    };
    let targets = value.map_or_default(|value| Python::resolve(names, value, 0));
    if !targets.is_empty() {
        let builtin = is_builtin(&name).then(|| name.clone());
        names.bind(name.clone(), targets.into_iter().chain(builtin));
    }
    names.declared.insert(name);
}

/// Returns the canonical dotted name of `owner.name`.
fn qualify_member(owner: &str, name: &str) -> String {
    match (owner, name) {
        ("", "posix" | "nt") => "os".into(),
        ("", "_socket") => "socket".into(),
        ("" | "builtins" | "__builtins__", _) if name != ANY_MEMBER => name.into(),
        ("pathlib", "PosixPath") => PATH.into(),
        // Any attribute of a `Path` is assumed to be a `Path`, as in `here.parent.unlink()`.
        _ if owner.starts_with(PATH) => format!("{PATH}.{name}"),
        _ if REEXPORTED.contains(&name) && is_library(owner) && owner != name => name.into(),
        _ => format!("{owner}.{name}"),
    }
}

/// Whether `owner` is a standard module that exposes `REEXPORTED` modules, unlike `self` in `self.socket`.
fn is_library(owner: &str) -> bool {
    let root = owner.split('.').next().unwrap_or(owner);
    REEXPORTED.contains(&root) || matches!(root, "pathlib" | "glob" | "tempfile" | "posixpath" | "platform" | "logging")
}

/// Python normalizes identifiers to NFKC, so `ｏｓ` is `os`.
fn normalize_identifier(names: &NameResolver, node: Node) -> String {
    let text = names.get_text(node);
    let significant = |c: &char| !c.is_whitespace() && *c != '\\';
    if text.is_ascii() { text.chars().filter(significant).collect() } else { text.nfkc().filter(significant).collect() }
}

fn get_string_literal<'a>(names: &NameResolver<'a>, node: Option<Node>) -> Option<&'a str> {
    let node = node.filter(|node| node.kind() == "string" && node.named_child_count() == 3)?;
    let content = node.named_child(1).filter(|content| content.kind() == "string_content")?;
    Some(names.get_text(content)).filter(|text| !text.contains('\\'))
}

/// With a source encoding such as UTF-7, Python executes different code than the audit sees.
pub(super) fn find_unsupported_encoding(source: &str) -> Option<(usize, String)> {
    source.lines().take(2).enumerate().filter(|(_, line)| line.trim_start().starts_with('#')).find_map(
        |(index, line)| {
            let (_, name) = line.split_once("coding:").or(line.split_once("coding="))?;
            let name = name.trim_start().to_lowercase().replace(['-', '_'], "");
            let is_plain =
                ["utf8", "ascii", "usascii", "latin", "iso8859", "cp125"].iter().any(|plain| name.starts_with(plain));
            (!is_plain).then(|| (index + 1, "an encoding that the audit does not read".into()))
        },
    )
}

pub(super) fn list_module_files(module: &str, is_main: bool) -> Vec<String> {
    let name = module.trim_start_matches('.');
    let dots = module.len() - name.len();
    let mut path = "../".repeat(dots.saturating_sub(1).min(MAX_DEPTH));
    let mut files = if dots > 0 { vec![format!("{path}__init__.py")] } else { Vec::new() };
    for part in name.split('.').filter(|part| !part.is_empty()).take(MAX_DEPTH) {
        files.extend([format!("{path}{part}.py"), format!("{path}{part}/__init__.py")]);
        path = format!("{path}{part}/");
    }
    files.extend(is_main.then(|| format!("{path}__main__.py")));
    files
}
