//! Measures decisions, script audits and policy loading: `cargo bench -p paddock-policy`.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use paddock_policy::{Account, Document, EmptyWorkspace, Policy, PolicyError};

const LINES: [&str; 6] = [
    "ls -la",
    "git -C sub status --short",
    "tool7 verb507 --flag file",
    "git \"$x\" origin",
    "cd src && grep -rn 'fn main' . | sort | head -20",
    "for f in $(git ls-files '*.py'); do echo \"$f: $(wc -l < \"$f\")\"; sed -n 1p \"$f\"; done",
];

/// Puts a quarter of `rule_count` rules in each list, spread over `git` and twenty other programs.
fn build_policy_text(rule_count: usize) -> String {
    let format_list = |(index, name): (usize, &str)| {
        let format_rule = |n: usize| {
            if n.is_multiple_of(5) { format!("  'git verb{n}',\n") } else { format!("  'tool{} verb{n}',\n", n % 20) }
        };
        format!("{name} = [\n{}]\n", (index..rule_count).step_by(4).map(format_rule).collect::<String>())
    };
    format!(
        "[commands]\n{}",
        ["read_only", "ask", "deny", "allow"].into_iter().enumerate().map(format_list).collect::<String>()
    )
}

fn load_policy(text: &str) -> Result<Policy, PolicyError> {
    Policy::resolve(&[Document::parse("policy.toml", text.as_bytes())?], &[], &Account::anonymous())
}

fn measure_median<T>(run_count: usize, mut operation: impl FnMut() -> T) -> Duration {
    let measure = |_| {
        let start = Instant::now();
        black_box(operation());
        start.elapsed()
    };
    let mut times: Vec<_> = (0..run_count).map(measure).collect();
    times.sort();
    times[run_count / 2]
}

fn main() -> Result<(), PolicyError> {
    let context = &mut EmptyWorkspace(Path::new("/workspace"));
    let first = measure_median(1, || load_policy("").map(|policy| policy.evaluate_command("ls", context)));
    println!("{first:>10.1?}  the first decision of a process, with the presets and the catalogue to read\n");

    let texts = [0, 1000, 10_000].map(build_policy_text);
    let policies = [load_policy(&texts[0])?, load_policy(&texts[1])?, load_policy(&texts[2])?];
    let print_row =
        |[none, some, many]: [Duration; 3], label: &str| println!("{none:>10.1?}{some:>10.1?}{many:>10.1?}  {label}");
    println!("{:>10}{:>10}{:>10}  rules beyond the preset; medians", 0, 1000, 10_000);
    print_row(texts.each_ref().map(|text| measure_median(21, || load_policy(text))), "loading");
    for line in LINES {
        print_row(
            policies
                .each_ref()
                .map(|policy| measure_median(2001, || policy.evaluate_command(black_box(line), context))),
            line,
        );
    }

    println!();
    let function = "def f(path):\n    with open(path) as file:\n        return [os.path.join(path, x) for x in file]\n";
    for (label, line) in [
        ("10,000 commands in one line", "ls -l src; ".repeat(10_000)),
        ("one line of Python", "python3 -c 'import json, sys; print(json.load(sys.stdin)[0])'".into()),
        ("1,000 lines of Python", format!("python3 <<'E'\nimport os\n{}E", function.repeat(333))),
    ] {
        // A policy caches script audits, so each run uses a new policy.
        let fresh_policies = (0..11).map(|_| load_policy(&texts[1])).collect::<Result<Vec<_>, _>>()?;
        let mut fresh_policies = fresh_policies.iter();
        println!(
            "{:>10.1?}  {label}",
            measure_median(11, || fresh_policies.next().map(|policy| policy.evaluate_command(&line, context)))
        );
    }
    Ok(())
}
