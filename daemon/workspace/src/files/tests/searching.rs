use super::*;

#[test]
fn pattern_is_literal_unless_regex_is_set() {
    let fixture = Fixture::with_files(&[("f", "a.c\nabc\nABC\n")]);
    assert_eq!(fixture.run_successfully("grep", json!({"pattern": "a.c"})), "f:1:a.c");
    assert_eq!(fixture.run_successfully("grep", json!({"pattern": "a.c", "regex": true})), "f:1:a.c\nf:2:abc");
    assert_eq!(fixture.run_successfully("grep", json!({"pattern": "abc", "ignore_case": true})), "f:2:abc\nf:3:ABC");
    assert!(fixture.run_successfully("grep", json!({"pattern": "a|b"})).contains("regex is false"));
    let error = fixture.run_expecting(ErrorCode::InvalidArguments, "grep", json!({"pattern": "(", "regex": true}));
    assert!(error.contains("unclosed group"), "{error}");
}

#[test]
fn match_count_is_the_number_of_listed_lines() {
    let fixture =
        Fixture { output_limit: 200, ..Fixture::with_files(&[("f", &format!("one\n{}", "many\n".repeat(100)))]) };
    let count_matches = |arguments| fixture.run("grep", arguments).match_count;
    assert_eq!(count_matches(json!({"pattern": "absent"})), Some(0));
    assert_eq!(count_matches(json!({"pattern": "one"})), Some(1));
    assert_eq!(count_matches(json!({"pattern": "many", "max_results": 3})), Some(3));
    assert_eq!(count_matches(json!({"pattern": "one", "path": "missing"})), None);
    assert_eq!(fixture.run("find_files", json!({"pattern": "f"})).match_count, None);

    let truncated = fixture.run("grep", json!({"pattern": "many"}));
    let listed_count = truncated.text.matches(":many").count() as u64;
    assert!((1..50).contains(&listed_count), "{}", truncated.text);
    assert_eq!(truncated.match_count, Some(listed_count));
}

#[test]
fn skipped_paths_are_searched_only_when_named() {
    let skipped_paths =
        [".cache/f", "node_modules/m/f", "src/__pycache__/f", "run.log", "build/f", "src/f.gen", "blob"];
    let fixture =
        Fixture::with_files(&[(".gitignore", "\u{feff}build/\r\n*.gen\r\n"), ("src/f", "x1"), (".dotfile", "x1")]);
    skipped_paths.iter().for_each(|path| fixture.write(path, if *path == "blob" { "x1\n\0" } else { "x1" }));
    assert_eq!(fixture.run_successfully("grep", json!({"pattern": "x1"})), ".dotfile:1:x1\nsrc/f:1:x1");
    for path in skipped_paths {
        let top = path.rsplit_once("/f").filter(|(_, rest)| rest.is_empty()).map_or(path, |(directory, _)| directory);
        assert_eq!(fixture.run_successfully("grep", json!({"pattern": "x1", "path": top})), format!("{path}:1:x1"));
        assert_eq!(fixture.run_successfully("find_files", json!({"pattern": path})), path);
    }
    assert_eq!(fixture.run_successfully("find_files", json!({"pattern": "*.log"})), "run.log");
    assert!(fixture.run_successfully("grep", json!({"pattern": "absent"})).contains("not searched unless named"));
}

#[test]
fn innermost_ignore_file_takes_precedence() {
    let fixture =
        Fixture::with_files(&[(".gitignore", "*.o"), ("a/.gitignore", "!keep.o"), (".git/info/exclude", "mine.*")]);
    ["a/keep.o", "a/drop.o", "keep.o", "a/mine.o2"].iter().for_each(|path| fixture.write(path, ""));
    assert_eq!(fixture.run_successfully("find_files", json!({"pattern": "*.o*"})), "a/keep.o");
    assert_eq!(fixture.run_successfully("find_files", json!({"pattern": "*.o*", "path": "a"})), "a/keep.o");
}

#[test]
fn glob_with_a_slash_matches_the_path() {
    let fixture = Fixture::with_files(&[("a.c", ""), ("src/b.c", ""), ("src/deep/c.h", "")]);
    for (pattern, path, actual) in [
        ("*.c", "", "a.c\nsrc/b.c"),
        ("src/*", "", "src/b.c"),
        ("src/**/*.{c,h}", "", "src/b.c\nsrc/deep/c.h"),
        ("deep/*", "src", "src/deep/c.h"),
        ("./src/deep/", "", "src/deep/c.h"),
        ("!*.c", "", "src/deep/c.h"),
    ] {
        assert_eq!(
            fixture.run_successfully("find_files", json!({"pattern": pattern, "path": path})),
            actual,
            "{pattern}"
        );
    }
    fixture.run_expecting(ErrorCode::InvalidArguments, "find_files", json!({"pattern": "[a"}));
}

#[test]
fn long_line_is_truncated_around_the_match() {
    let fixture = Fixture::with_files(&[("f", &format!("{}needle\x1b{}", "語".repeat(100_000), "b".repeat(100_000)))]);
    let actual = fixture.run_successfully("grep", json!({"pattern": "needle"}));
    assert!(actual.starts_with("f:1:…語") && actual.contains("語needle\\u{1b}b") && actual.ends_with("b…"), "{actual}");
}

#[test]
fn parallel_search_returns_the_first_results_in_path_order() {
    let mut random = fastrand::Rng::with_seed(4);
    let fixture = Fixture::with_files(&[]);
    let mut matching = Vec::new();
    for index in 0..900 {
        let directories: String =
            (0..random.usize(..4)).map(|_| ["a/", "a-b/", "m/", "z/"][random.usize(..4)]).collect();
        let path = format!("{directories}{}{index}", random.lowercase());
        let matches = random.bool();
        fixture.write(&path, if matches { "no\nyes\n" } else { "no\n" });
        matching.extend(matches.then(|| PathBuf::from(path)));
    }
    matching.sort();
    for count in [1, 50, 300, matching.len()] {
        let actual = fixture.run_successfully("grep", json!({"pattern": "yes", "max_results": count}));
        let expected: Vec<_> = matching[..count].iter().map(|path| format!("{}:2:yes", path.display())).collect();
        assert_eq!(actual.lines().take(count).collect::<Vec<_>>(), expected);
        assert_eq!(actual.contains("[stopped early after"), count < matching.len());
    }
}
