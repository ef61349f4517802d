//! Parsing of list items, command rules, tests and profiles.

use std::collections::btree_map::Entry;

use super::keys::{Item, RuleList, Scalar};
use super::read::{Name, Reader, Result, VARIABLE_HINT, Value};
use super::rules::{self, Rule};
use super::{NO_APPROVER, ProfileTable, SUB_AGENT_TOOL, Section, Sourced, Subject, Test};
use crate::account::USER_PLACEHOLDER;
use crate::decision::{Access, Decision};
use crate::error::{escape_text, suggest_name};
use crate::network::{HostPattern, HttpRequest, Proxy};
use crate::paths::Glob;
use crate::shell::is_name;

/// Used to detect typos in a profile. Other names are valid, because plugins and MCP servers add tools.
const BUILT_IN_TOOLS: &str = "list_dir read_file write_file edit_file move_file delete_file grep find_files run_shell \
                         job_output job_input job_stop load_skill remember";

impl Reader<'_> {
    pub(super) fn read_item(&self, item: Item, value: &Value) -> Result<Sourced<String>> {
        let text = self.read_string(value)?;
        let expanded = text.replace(USER_PLACEHOLDER, "user");
        let require = |condition: bool, hint| if condition { Ok(()) } else { Err(hint) };
        let (kind, checked) = match item {
            Item::Path => {
                let is_rooted = text == "~" || text.starts_with("~/") || text.starts_with('/');
                let is_plain_text = !expanded.contains(['*', '$']) && !text.split('/').any(|part| part == "..");
                let hint = "start with / or ~/, and use no wildcard, no `..` and no variable but ${USER}";
                ("path", require(is_rooted && is_plain_text, hint))
            }
            Item::Pattern => {
                let is_relative = !text.trim_prefix('!').starts_with("~/") && !text.contains(USER_PLACEHOLDER);
                let hint = "this pattern is relative to the workspace; ~ and ${USER} belong in filesystem.hidden";
                ("pattern", require(is_relative, hint).and(Glob::new(text.trim_prefix('!')).map(drop)))
            }
            Item::AbsolutePattern => {
                let is_absolute = text.starts_with("~/") || text.starts_with('/');
                let names_entry = expanded.trim_prefix('~').split('/').any(|part| !matches!(part, "" | "."));
                let is_plain_text = names_entry && !expanded.contains('$') && !text.split('/').any(|part| part == "..");
                let hint = "name a path below / or ~/, with no `..` and no variable but ${USER}";
                (
                    "pattern",
                    require(is_absolute && is_plain_text, hint).and(Glob::new(expanded.trim_prefix('~')).map(drop)),
                )
            }
            Item::Variable => ("variable", require(text == "*" || is_name(text.trim_suffix('*')), VARIABLE_HINT)),
            Item::Host => ("host", HostPattern::new(text).map(drop)),
            Item::Tool => {
                let is_plain_text =
                    !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || "*/:".contains(c));
                ("tool", require(is_plain_text, "write SERVER for all its tools, or SERVER.TOOL for one"))
            }
            Item::Proxy => ("proxy", Proxy::parse(text).map(drop)),
            Item::Name => {
                let name = text.trim_prefix('!');
                let name = name.trim_suffix('*');
                let is_dotted_name = name.chars().all(|c| c.is_alphanumeric() || "._-/@$".contains(c));
                (
                    "name",
                    require(
                        is_dotted_name && !name.is_empty(),
                        "write a module or a dotted name, such as \"os.remove\"",
                    ),
                )
            }
        };
        checked.map_err(|hint| self.reject_value(kind, value, hint))?;
        Ok(self.with_origin(text.to_owned(), value))
    }

    pub(super) fn read_rule(&mut self, section: &mut Section, list: RuleList, value: &Value) -> Result<()> {
        let mut rule = Rule { list, reason: None, approver: None, origin: self.get_origin(value) };
        let mut pattern = value;
        if value.get_ref().is_table() {
            let [matches, reason, approver] = self.read_fields(value, ["match", "reason", "approver"])?;
            pattern = matches.ok_or_else(|| self.reject_value("rule", value, "add match = \"COMMAND\""))?;
            rule.reason = reason.and_then(|reason| self.read_as_text(reason)).map(|reason| escape_text(reason.trim()));
            if let Some(approver) = approver {
                let text = self.read_string(approver)?;
                if list != RuleList::Ask || !rules::is_approver(text) {
                    let hint = "write \"group:NAME\" or \"user:NAME\", on a rule in `ask`";
                    self.record_error::<()>(Err(self.reject_value("approver", approver, hint)));
                }
                rule.approver = Some(text.to_owned());
            }
        }
        let words =
            rules::parse_words(self.read_string(pattern)?).map_err(|hint| self.reject_value("rule", pattern, hint))?;
        match section.rules.entry(words) {
            Entry::Vacant(entry) => drop(entry.insert(rule)),
            Entry::Occupied(mut entry) => {
                let overridden =
                    if rule.get_strictness() > entry.get().get_strictness() { entry.insert(rule) } else { rule };
                self.duplicate_rules.push(Sourced { value: entry.key().clone(), origin: overridden.origin });
            }
        }
        Ok(())
    }

    pub(super) fn read_test(&self, value: &Value) -> Result<Test> {
        let [command, path, host, request, expect, access, approver, user, groups] = self.read_fields(
            value,
            ["command", "path", "host", "request", "expect", "access", "approver", "user", "groups"],
        )?;
        let read_owned = |value| self.read_string(value).map(str::to_owned);
        let subject = match (command, path, host, request) {
            (Some(line), None, None, None) => {
                Subject::Command(self.read_as_text(line).ok_or_else(|| self.reject_type("text in quotes", line))?)
            }
            (None, Some(path), None, None) => Subject::Path(read_owned(path)?),
            (None, None, Some(host), None) => Subject::Host(read_owned(host)?),
            (None, None, None, Some(request)) => {
                HttpRequest::parse(self.read_string(request)?)
                    .map_err(|hint| self.reject_value("request", request, hint))?;
                Subject::Request(read_owned(request)?)
            }
            _ => return Err(self.reject_value("test", value, "give exactly one of command, path, host and request")),
        };
        let expect =
            expect.ok_or_else(|| self.reject_value("test", value, "add expect = \"allow\", \"ask\" or \"deny\""));
        let expect =
            expect.and_then(|expect| self.read_scalar("expect", Scalar::Choice(["allow", "ask", "deny"]), expect));
        let access = access.map(|access| self.read_scalar("access", Scalar::Choice(["read", "write", ""]), access));
        let approver = approver.map(|approver| {
            let text = read_owned(approver)?;
            let is_valid = command.is_some() && (text == NO_APPROVER || rules::is_approver(&text));
            let hint = "write \"group:NAME\", \"user:NAME\" or \"none\", in a test of a command";
            if is_valid { Ok(text) } else { Err(self.reject_value("approver", approver, hint)) }
        });
        let groups = groups.iter().flat_map(|groups| self.read_list(groups)).map(read_owned).collect::<Result<_>>();
        let access = access.and_then(|access| self.record_error(access));
        Ok(Test {
            subject,
            access: access.map(|rank| if rank == 0 { Access::Read } else { Access::Write }),
            approver: approver.and_then(|approver| self.record_error(approver)),
            user: user.and_then(|user| self.record_error(read_owned(user))),
            groups: self.record_error(groups).unwrap_or_default(),
            expect: Decision::from_rank(expect?),
            origin: self.get_origin(value),
        })
    }

    pub(super) fn read_profile(&self, section: &mut Section, name: &Name, value: &Value) -> Result<()> {
        let is_plain = |name: &str| (1..=64).contains(&name.len()) && is_name(&name.replace(['-', '.'], "_"));
        if !is_plain(name.get_ref()) {
            return Err(self
                .create_error(name.span(), "invalid profile name")
                .with_hint("use letters, digits, - and _"));
        }
        let [description, instructions, tools, read_only] =
            self.read_fields(value, ["description", "instructions", "tools", "read_only"])?;
        let read_text = |value| self.read_as_text(value).ok_or_else(|| self.reject_type("text in quotes", value));
        let tool = |value| {
            let (tool, built_in) = (self.read_string(value)?, BUILT_IN_TOOLS.split(' ').collect::<Vec<_>>());
            if tool == SUB_AGENT_TOOL {
                Err(self.reject_value("tool", value, "a sub-agent cannot call another; leave this tool out"))
            } else if !built_in.contains(&tool)
                && built_in.iter().any(|built_in| strsim::damerau_levenshtein(built_in, tool) == 1)
                && !tool.ends_with('*')
            {
                Err(self.reject_value("tool", value, suggest_name(tool, &built_in)))
            } else if tool == "*" || is_plain(tool.trim_end_matches('*')) {
                Ok(tool.to_owned())
            } else {
                Err(self.reject_value("tool", value, "write a tool's name, PREFIX* or *"))
            }
        };
        let table = ProfileTable {
            description: description.map(read_text).transpose()?,
            instructions: instructions.map(read_text).transpose()?,
            tools: tools.map(|tools| {
                let entries = self.read_list(tools).iter().take_while(|_| !self.has_max_errors());
                entries.filter_map(|value| self.record_error(tool(value))).collect()
            }),
            read_only: read_only
                .map(|flag| self.read_scalar("read_only", Scalar::Requirement, flag))
                .transpose()?
                .map(|flag| flag != 0),
        };
        section.profiles.insert(name.get_ref().to_string(), self.with_origin(table, value));
        Ok(())
    }
}
