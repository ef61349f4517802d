//! Parsing with bounded work, and non-recursive tree traversal.

use std::cell::Cell;
use std::ops::ControlFlow;

use tree_sitter::{Language, Node, ParseOptions, ParseState, Parser, Tree};

/// The lexer gets its input in chunks of this size, so that its work can be counted: it rescans some inputs repeatedly.
const CHUNK_BYTES: usize = 256;
const BASE_CHUNK_BUDGET: usize = 100_000;

/// The maximum number of progress callbacks after the first syntax error, because error recovery is slow.
const MAX_REPORTS_IN_ERROR: usize = 500;

/// Returns `None` if the work limit is exceeded. The limit is a count and not a timeout, so the result is
/// deterministic.
pub(super) fn parse_tree(grammar: &Language, source: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(grammar).ok()?;
    let (chunk_budget, mut reports) = (Cell::new(BASE_CHUNK_BUDGET + source.len() / 16), 0);
    let mut read = |offset: usize, _| {
        chunk_budget.set(chunk_budget.get().saturating_sub(1));
        let rest = source.as_bytes().get(offset..).filter(|_| chunk_budget.get() > 0).unwrap_or_default();
        &rest[..source.floor_char_boundary(offset + CHUNK_BYTES).saturating_sub(offset).min(rest.len())]
    };
    let mut progress = |state: &ParseState| {
        reports += usize::from(reports > 0 || state.has_error());
        if reports > MAX_REPORTS_IN_ERROR || chunk_budget.get() == 0 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let tree = parser.parse_with_options(&mut read, None, Some(ParseOptions::new().progress_callback(&mut progress)));
    tree.filter(|_| chunk_budget.get() > 0)
}

/// Calls `visit` for each node in pre-order, with its parent and its field name.
pub(super) fn visit_nodes<'t>(root: Node<'t>, mut visit: impl FnMut(Node<'t>, Node<'t>, Option<&str>)) {
    let (mut cursor, mut parents) = (root.walk(), Vec::new());
    loop {
        let node = cursor.node();
        visit(node, parents.last().copied().unwrap_or(root), cursor.field_name());
        if cursor.goto_first_child() {
            parents.push(node);
            continue;
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return;
            }
            parents.pop();
        }
    }
}

pub(super) fn list_children<'t>(node: Node<'t>) -> Vec<Node<'t>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}
