//! The catalog of known programs and shell variables, loaded from `policy/data/`.

mod arguments;
pub(super) mod awk;
mod containment;
mod options;
mod query;
pub(super) mod sed;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

pub(crate) use arguments::Arguments;
pub(crate) use containment::Certainty;
pub(super) use options::Options;
pub(crate) use query::{is_version_query, list_query_outputs};
use serde::{Deserialize, Deserializer};

use super::value::ValueClass;

/// The strongest side effect of a sed or awk script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    None,
    Writes,
    Runs,
}

/// Programs whose arguments need dedicated analysis code.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    /// Runs its operands as a command.
    Wrapper,
    /// A wrapper that takes `NAME=VALUE` before the command.
    Env,
    /// A wrapper that adds its input to the command.
    Xargs,
    /// A wrapper whose command names a package.
    Package,
    /// A wrapper that joins its operands and passes them to a shell.
    Joiner,
    Shell,
    Source,
    Python,
    Node,
    Find,
    Sed,
    Awk,
    Git,
    Echo,
    Cat,
    Cd,
    Eval,
    Trap,
    Declare,
    Export,
    /// Sets the variables that its arguments name.
    Assigns,
    Unset,
    Let,
    Test,
    Set,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Program {
    pub kind: Option<Kind>,
    /// Options that take a value.
    pub values: WordList,
    /// Options whose value, if any, is part of the same word.
    pub attached: WordList,
    /// Options without a value. Needed only where an unlisted option matters.
    pub flags: WordList,
    /// Options that end the program's option parsing, such as `python3 -m`.
    pub last: WordList,
    pub writes: WordList,
    /// The program writes if it has more operands than this, unless it has an option or action from `lists`.
    pub max_read_only_operands: Option<usize>,
    pub lists: WordList,
    /// The program may overwrite its operands, so a script among them can change.
    pub copies: bool,
    /// Options that run code which is not visible in the line.
    pub runs: WordList,
    pub always_runs: bool,
    /// Options with which the program runs no command, such as `--version`.
    pub inert: WordList,
    /// This and the next three: options whose value is code, a module, a working directory, or a variable to assign.
    pub code: WordList,
    pub module: WordList,
    pub chdir: WordList,
    pub names: WordList,
    /// find's actions that run a command.
    pub actions: WordList,
    /// find's actions that write. For other programs, first operands that cause a write.
    pub changes: WordList,
    /// How many operands precede the wrapped command or the variable names.
    pub skipped_operands: usize,
    /// The command that it wraps may be a builtin of the same shell.
    pub in_shell: bool,
    /// Without a command it starts a shell.
    pub opens_shell: bool,
    pub is_bash: bool,
    pub operands_are_names: bool,
    pub reads_input: bool,
    pub prints: Vec<OutputRule>,
    /// When set, the options before the first operand are global ones.
    pub subcommands: Option<ProgramTable>,

    // The remaining fields only affect how `ask` and `deny` rules match.
    /// How many leading operands select the action by position. The others match in any order, as make's targets
    /// do. The default is 1 for a program with subcommands or a script, and otherwise 0.
    pub positionals: Option<usize>,
    /// Groups of options, or of subcommands, that mean the same.
    pub synonyms: Vec<WordList>,
    /// Options that stand for several others.
    pub shorthands: HashMap<String, WordList>,
    /// Other arguments that imply an option: an option, an operand `PREFIX*` or a value `OPTION=PREFIX*`.
    pub implied_by: HashMap<String, WordList>,
    /// Its operands are git refspecs, which also match by their destination.
    pub refspecs: bool,
    /// `-name` is one long option, never a cluster.
    pub single_dash: bool,
    /// It accepts no abbreviation of a long option.
    pub exact_names: bool,
}

/// Describes a program's output when it has one of the options in `with` and otherwise only those in `options`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OutputRule {
    /// `None` if it prints lines of its input.
    pub class: Option<ValueClass>,
    pub with: WordList,
    pub options: WordList,
    /// Replaces `with` and `options`: the arguments start with exactly these, and no option follows.
    pub args: Vec<String>,
    /// The maximum number of operands.
    pub operands: Option<usize>,
    /// It prints its operands, so none of them may be `ValueClass::Arbitrary`.
    pub echoes: bool,
    /// Each output line (for `after_number`, each input line) starts with a number and this character.
    pub numbered: Option<char>,
    pub after_number: Option<char>,
}

/// Deserialized from one space-separated string.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "String")]
pub(super) struct WordList(Vec<String>);

impl From<String> for WordList {
    fn from(text: String) -> Self {
        Self(text.split_whitespace().map(str::to_owned).collect())
    }
}

impl WordList {
    pub fn contains(&self, word: &str) -> bool {
        self.0.iter().any(|entry| entry == word)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Like `contains`, but an entry may start or end with `*`.
    pub fn matches(&self, word: &str) -> bool {
        self.0.iter().any(|entry| match entry.strip_prefix('*') {
            Some(end) => word.ends_with(end),
            None => crate::wildcard::matches_wildcard(entry, word),
        })
    }
}

/// Programs by name. A TOML key may list several space-separated names.
#[derive(Debug, Default)]
pub(super) struct ProgramTable(HashMap<String, Arc<Program>>);

impl<'de> Deserialize<'de> for ProgramTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut table = HashMap::new();
        for (names, program) in HashMap::<String, Program>::deserialize(deserializer)? {
            let program = Arc::new(program);
            table.extend(names.split(' ').map(|name| (name.to_owned(), program.clone())));
        }
        Ok(Self(table))
    }
}

impl ProgramTable {
    pub fn get(&self, name: &str) -> Option<&Program> {
        self.0.get(name).map(Arc::as_ref)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct VariableLists {
    pub inert: WordList,
    pub affect_execution: WordList,
    pub affect_execution_if_exported: WordList,
    pub arbitrary_valued: WordList,
    pub path_valued: WordList,
    pub number_valued: WordList,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Catalog {
    builtins: WordList,
    pub inert_git_settings: WordList,
    pub variables: VariableLists,
    programs: ProgramTable,
    home_writers: WordList,
    version_arguments: HashMap<String, WordList>,
    queries: HashMap<String, query::Query>,
}

pub(super) fn get_catalog() -> &'static Catalog {
    const TEXT: &str = concat!(
        include_str!("../../../data/shell.toml"),
        include_str!("../../../data/programs.toml"),
        include_str!("../../../data/wrappers.toml"),
        include_str!("../../../data/queries.toml"),
    );
    #[expect(clippy::expect_used, reason = "the text is compiled in, and every test of a line reads it")]
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| toml::from_str(TEXT).expect("policy/data is valid"));
    &CATALOG
}

/// Falls back from `python3.12` to `python3`.
pub(super) fn find_program(name: &str) -> Option<&'static Program> {
    let programs = &get_catalog().programs;
    programs.get(name).or_else(|| programs.get(crate::paths::program::strip_minor_version(name)?))
}

pub(crate) fn is_builtin(name: &str) -> bool {
    get_catalog().builtins.contains(name)
}

/// Whether `name` is a shell or a language interpreter.
pub(crate) fn is_interpreter(name: &str) -> bool {
    let interprets = |program: &Program| matches!(program.kind, Some(Kind::Shell | Kind::Python | Kind::Node));
    find_program(name).is_some_and(interprets) || matches!(name, "perl" | "ruby" | "php" | "lua" | "bun" | "deno")
}
