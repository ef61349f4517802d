"""Reads {"path": ...} on standard input and prints that Python file's outline."""

import ast
import json
import sys
from pathlib import Path


def print_outline(node: ast.AST, depth: int) -> None:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)):
            kind = "class" if isinstance(child, ast.ClassDef) else "def"
            print(f"{child.lineno}: {'  ' * depth}{kind} {child.name}")
            print_outline(child, depth + 1)
        else:
            print_outline(child, depth)


def main() -> None:
    path = json.load(sys.stdin)["path"]
    try:
        print_outline(ast.parse(Path(path).read_bytes(), path), 0)
    except (OSError, SyntaxError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
