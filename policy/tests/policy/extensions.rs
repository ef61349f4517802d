//! Profiles, MCP servers, plugins, the network and undo.

use paddock_policy::Decision::*;
use paddock_policy::*;

use crate::support::*;

const TOOLS: [&str; 6] = ["grep", "write_file", "delete_file", "run_shell", "mcp_x", "call_sub_agent"];

fn list_tools(policy: &Policy, profile: &str) -> String {
    let profile = policy.find_profile(profile).unwrap();
    TOOLS.into_iter().filter(|tool| profile.has_tool(tool)).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_four_profiles_are_built_in_and_none_can_nest() {
    let policy = resolve_preset("strict");
    let all = ["search", "code", "shell", "general"].map(|name| list_tools(&policy, name));
    assert_eq!(all, ["grep", "grep write_file", "run_shell", "grep write_file delete_file run_shell mcp_x"]);
    assert!(policy.find_profile("search").unwrap().read_only && !policy.find_profile("code").unwrap().read_only);
    assert!(Document::parse("p", b"profiles.code.tools = ['call_sub_agent']").is_err());
}

#[test]
fn a_later_layer_adds_profiles_and_only_narrows_existing_ones() {
    let layer = "profiles.search = { tools = ['*'], read_only = false }\nprofiles.general.tools = ['mcp_*', 'grep']\n\
                 profiles.review = { description = 'Reviews.', tools = ['run_shell'], read_only = true }";
    let policy = resolve_layers("profiles.code.tools = ['delete_file']", &[layer]);
    let all = ["search", "code", "general", "review"].map(|name| list_tools(&policy, name));
    assert_eq!(all, ["grep", "delete_file", "grep mcp_x", "run_shell"]);
    assert!(policy.find_profile("search").unwrap().read_only && policy.notices().len() == 1);
    let groups = "groups.staff.profiles.code.tools = ['grep', 'run_shell']\ngroups.students.profiles.code.tools = ['grep', 'mcp_x']";
    assert_eq!(list_tools(&resolve_layers(groups, &[]), "code"), "grep");
    let error = Policy::resolve(&[parse_document("p", "profiles.new.tools = []")], &[], &create_account()).unwrap_err();
    assert_eq!(error.message(), "the new profile `new` is incomplete");
}

#[test]
fn tools_are_evaluated_by_server_and_by_name() {
    let base = "[mcp]\nallow = ['docs', 'db.read', 'mail.list']\nask = ['docs.edit']\ndeny = ['mail', 'old']\nunlisted = 'deny'\n\
                [users.ada.mcp]\nallow = ['old']";
    let policy = resolve_layers(base, &["mcp.allow = ['db']\nmcp.deny = ['docs.drop']\nplugins.deny = ['lint']"]);
    let evaluate = |name: &str| {
        let (server, tool) = name.split_once('.').unwrap();
        evaluate_tool(&policy, ToolSource::Mcp, server, Some(tool)).decision
    };
    let names = ["docs.get", "docs.edit", "docs.drop", "docs2.get", "db.read", "db.write", "mail.list", "old.x"];
    assert_eq!(names.map(evaluate), [Allow, Ask, Deny, Deny, Allow, Deny, Deny, Allow]);
    assert_eq!(["db", "mail", "x"].map(|name| can_load_server(&policy, name)), [true, false, false]);
    assert_eq!(
        ["lint", "docs"].map(|name| evaluate_tool(&policy, ToolSource::Plugin, name, None).decision),
        [Deny, Ask]
    );
    assert_eq!(
        PRESETS.map(|name| evaluate_tool(&resolve_preset(name), ToolSource::Mcp, "a", Some("b")).decision),
        [Deny, Deny, Ask, Ask, Allow]
    );
}

#[test]
fn hosts_are_evaluated_in_canonical_form() {
    let policy = resolve_policy("network.allow = ['*.example.org', 'git.test:22']\nnetwork.deny = ['up.example.org']");
    let hosts = [
        "A.Example.org.",
        "example.org",
        "badexample.org",
        "a.example.org:80",
        "git.test:22",
        "UP.example.org:1",
        "0x7f.1",
    ];
    assert_eq!(hosts.map(|host| evaluate_endpoint(&policy, host).decision), [Allow, Ask, Ask, Ask, Allow, Deny, Deny]);
    let excepted = resolve_layers("network.deny = ['a.test']\nusers.ada.network.allow = ['a.test']", &[]);
    assert_eq!(["a.test", "a.test:22"].map(|host| evaluate_endpoint(&excepted, host).decision), [Allow, Ask]);
}

#[test]
fn only_the_base_lists_an_address_or_names_a_proxy() {
    let base = "network.allow = ['10.0.0.1', '10.0.0.2', '[::1]:80']\nnetwork.upstream_proxy = 'http://me:pw@proxy.test:3128/'";
    let policy = resolve_layers(
        base,
        &["network = { allow = ['10.0.0.3'], deny = ['10.0.0.2'], upstream_proxy = 'other.test:1' }"],
    );
    let addresses = [
        ("10.0.0.1", 443),
        ("::ffff:10.0.0.1", 443),
        ("::1", 80),
        ("10.0.0.1", 80),
        ("10.0.0.2", 443),
        ("10.0.0.3", 443),
    ];
    let listed = addresses.map(|(address, port)| is_address_listed(&policy, address.parse().unwrap(), port));
    assert_eq!(listed, [true, true, true, false, false, false]);
    assert_eq!(
        policy.upstream_proxy(),
        Some(Proxy { host: "proxy.test".into(), port: 3128, credentials: Some("me:pw".into()) })
    );
    assert!(!policy.to_toml().contains("pw@"));
}

#[test]
fn a_later_layer_cannot_weaken_undo() {
    let weak = "undo = { enabled = false, max_file_size = '1k', max_size = '1m', max_age = '1s' }";
    assert_eq!(resolve_layers("", &[weak]).undo(), resolve_preset("default").undo());
    assert_eq!((resolve_policy(weak).undo().enabled, resolve_policy(weak).undo().max_size), (false, 1 << 20));
    assert!(resolve_layers(weak, &["undo.enabled = true"]).undo().enabled);
}

#[test]
fn large_host_and_tool_lists_are_evaluated() {
    let list = |pattern: &str| (0..15_000).map(|n| pattern.replace('#', &n.to_string())).collect::<Vec<_>>();
    let (allowed, denied, tools) = (list("a#.org"), list("*.d#.org"), list("db.t#"));
    let text = format!(
        "network = {{ allow = {allowed:?}, deny = {denied:?} }}\nmcp = {{ deny = {tools:?}, unlisted = 'deny' }}"
    );
    let policy = resolve_policy(&text);
    assert!(!can_load_server(&policy, "db"));
    let hosts = [("A7.org.", 443), ("a7.org", 80), ("x.y.d7.org", 80), ("d7.org", 443), ("xd7.org", 443)];
    assert_eq!(
        hosts.map(|(host, port)| authorize(&policy, Action::Connect { host: host.into(), port }).decision),
        [Allow, Ask, Deny, Ask, Ask]
    );
    assert!(collect_warnings(&[parse_document("p", &text)], &|_| true).unwrap().is_empty());
}

#[test]
fn a_file_name_cannot_imitate_a_preset() {
    let documents = [parse_document("preset ci.toml", "commands = { allow = ['python3'], ask = ['pytest'] }")];
    let policy = Policy::resolve(&documents, &[], &create_account()).unwrap();
    assert_eq!(evaluate_line(&policy, "python3 -m pytest").decision, Ask);
}
