//! JavaScript's `require`, `import` and member expressions.

use tree_sitter::Node;

use super::names::{ANY_MEMBER, Dialect, MAX_DEPTH, NameResolver};
use super::tree::list_children;

/// Functions that return the module named by their first argument.
const IMPORTERS: [&str; 5] =
    ["require", "import", "module.require", "process.mainModule.require", "process.getBuiltinModule"];

pub(super) struct JavaScript;

impl Dialect for JavaScript {
    fn bind(names: &mut NameResolver, node: Node) {
        let field = |name| node.child_by_field_name(name);
        let value = |names: &NameResolver, name| field(name).map_or_default(|value| Self::resolve(names, value, 0));
        match node.kind() {
            "import_statement" | "export_statement" => {
                let Some(source) = get_string_literal(names, field("source")) else { return };
                let module = normalize_module(source);
                names.imports.insert(source.to_owned());
                names.report_if_watched(node, &module);
                let clauses = list_children(node).into_iter().filter(|child| child.kind() == "import_clause");
                clauses.flat_map(list_children).for_each(|target| bind_pattern(names, target, vec![module.clone()], 0));
            }
            "variable_declarator" => {
                field("name").into_iter().for_each(|to| bind_pattern(names, to, value(names, "value"), 0))
            }
            "assignment_expression" => {
                field("left").into_iter().for_each(|to| bind_pattern(names, to, value(names, "right"), 0))
            }
            "formal_parameters" => {
                list_children(node).into_iter().for_each(|to| bind_pattern(names, to, Vec::new(), 0))
            }
            "function_declaration" | "class_declaration" | "arrow_function" | "for_in_statement" => {
                field("name")
                    .or(field("parameter"))
                    .or(field("left"))
                    .into_iter()
                    .for_each(|to| bind_pattern(names, to, Vec::new(), 0));
            }
            "call_expression" => names.imports.extend(get_imported_module(names, node, 0).map(str::to_owned)),
            _ => {}
        }
    }

    fn resolve(names: &NameResolver, node: Node, depth: usize) -> Vec<String> {
        let inner = |child| Self::resolve_child(names, child, depth);
        let field = |name| node.child_by_field_name(name);
        let members = |name: &str| inner(field("object")).iter().map(|owner| qualify_member(owner, name)).collect();
        match node.kind() {
            // `node -e` has every builtin module as a global, and `require` may come from `createRequire`.
            "identifier" | "import" => match names.get_text(node) {
                name @ ("require" | "eval") => vec![name.to_owned()],
                name => names.get_bindings(name).map_or_else(|| vec![name.to_owned()], <[String]>::to_vec),
            },
            "member_expression" => field("property").map_or_default(|name| members(names.get_text(name))),
            "subscript_expression" => members(get_string_literal(names, field("index")).unwrap_or(ANY_MEMBER)),
            "parenthesized_expression" | "await_expression" | "sequence_expression" => inner(list_children(node).pop()),
            "call_expression" if depth < MAX_DEPTH => {
                get_imported_module(names, node, depth + 1).map(normalize_module).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    fn is_use(names: &NameResolver, node: Node, parent: Node, field: Option<&str>) -> bool {
        match node.kind() {
            // `x instanceof Function` and `Function.prototype` do not create a function.
            "identifier" if names.get_text(node) == "Function" => matches!(field, Some("function" | "constructor")),
            "member_expression" if names.get_text(node).starts_with("Function.prototype") => false,
            "identifier" => !matches!(field, Some("name" | "alias" | "left")) && parent.kind() != "formal_parameters",
            // `a.b` inside `a.b.c` is already checked, because a watched name matches its members.
            "member_expression" => field != Some("object"),
            kind => matches!(kind, "subscript_expression" | "call_expression"),
        }
    }
}

/// The module that a call such as `require("fs")` names.
fn get_imported_module<'a>(names: &NameResolver<'a>, call: Node, depth: usize) -> Option<&'a str> {
    let source = get_string_literal(names, call.child_by_field_name("arguments")?.named_child(0))?;
    let functions = JavaScript::resolve(names, call.child_by_field_name("function")?, depth);
    functions.iter().any(|function| IMPORTERS.contains(&function.as_str())).then_some(source)
}

/// Binds a name, or the names in `{ a, b: c }` and `{ a as b }`.
fn bind_pattern(names: &mut NameResolver, target: Node, targets: Vec<String>, depth: usize) {
    match target.kind() {
        "identifier" | "shorthand_property_identifier_pattern" => {
            names.bind(names.get_text(target).to_owned(), targets)
        }
        "namespace_import" => {
            list_children(target).into_iter().for_each(|name| bind_pattern(names, name, targets.clone(), depth))
        }
        "object_pattern" | "named_imports" if depth < MAX_DEPTH => {
            for item in list_children(target) {
                let field = |names: [&str; 3]| names.into_iter().find_map(|name| item.child_by_field_name(name));
                let key = field(["key", "name", "left"]).unwrap_or(item);
                let bound: Vec<_> = targets.iter().map(|owner| qualify_member(owner, names.get_text(key))).collect();
                bound.iter().for_each(|target_name| names.report_if_watched(item, target_name));
                bind_pattern(names, field(["value", "alias", "left"]).unwrap_or(key), bound, depth + 1);
            }
        }
        _ => {}
    }
}

fn normalize_module(source: &str) -> String {
    source.trim_start_matches("node:").trim_end_matches("/promises").to_owned()
}

/// Returns the canonical dotted name of `owner.name`.
fn qualify_member(owner: &str, name: &str) -> String {
    match (owner, name) {
        (_, "default") | ("fs", "promises") => owner.into(),
        ("globalThis" | "global", _) if name != ANY_MEMBER => name.into(),
        _ => format!("{owner}.{name}"),
    }
}

fn get_string_literal<'a>(names: &NameResolver<'a>, node: Option<Node>) -> Option<&'a str> {
    let node =
        node.filter(|node| matches!(node.kind(), "string" | "template_string") && node.named_child_count() == 1)?;
    node.named_child(0).filter(|content| content.kind() == "string_fragment").map(|content| names.get_text(content))
}

/// Returns nothing for a package name: installed libraries are not audited.
pub(super) fn list_module_files(module: &str) -> Vec<String> {
    if !module.starts_with(['.', '/']) || module.ends_with(".json") {
        Vec::new()
    } else if [".js", ".mjs", ".cjs", ".ts"].iter().any(|extension| module.ends_with(extension)) {
        vec![module.to_owned()]
    } else {
        vec![format!("{module}.js"), format!("{module}/index.js")]
    }
}
