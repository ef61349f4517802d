use super::*;

#[test]
fn list_dir_describes_each_entry() {
    let fixture = Fixture::with_files(&[("b.txt", "x"), ("a/f", ""), ("new\nline", "")]);
    fixture.create_symlink("c", "b.txt");
    assert_eq!(
        fixture.run_successfully("list_dir", json!({})),
        "a/\nb.txt (1 byte)\nc -> b.txt\n\"new\\nline\" (0 bytes)"
    );
    assert_eq!(
        fixture.run_expecting(ErrorCode::FileError, "list_dir", json!({"path": "c"})),
        "b.txt is a file, not a directory."
    );
    assert_eq!(fixture.run_expecting(ErrorCode::NotFound, "list_dir", json!({"path": "z"})), "z does not exist.");
}

#[test]
fn truncated_listing_reports_the_entry_count() {
    let fixture = Fixture { output_limit: 200, ..Fixture::with_files(&[]) };
    (0..100).for_each(|index| fixture.write(&format!("{index:03}"), ""));
    assert!(
        fixture
            .run_successfully("list_dir", json!({}))
            .ends_with("[cut: 10 of 100 entries; find_files can pick from the rest]")
    );
}

#[test]
fn offset_and_limit_count_lines() {
    let fixture = Fixture::with_files(&[("f", "1\n2\n3\n4"), ("empty", "")]);
    let part = fixture.run_successfully("read_file", json!({"path": "f", "offset": 2, "limit": 2}));
    assert_eq!(part, "2\n3\n[cut after line 3; offset=4 continues]");
    assert_eq!(fixture.run_successfully("read_file", json!({"path": "f", "offset": 4, "limit": 9})), "4");
    let past = fixture.run_expecting(ErrorCode::FileError, "read_file", json!({"path": "f", "offset": 5}));
    assert_eq!(past, "f has 4 lines, so offset 5 is past its end.");
    assert_eq!(fixture.run_successfully("read_file", json!({"path": "empty"})), "[empty file]");
}

#[test]
fn encoding_and_line_endings_do_not_affect_reads() {
    let utf16 = |pair: fn(u16) -> [u8; 2]| "\u{feff}é\r\nb\r\n".encode_utf16().flat_map(pair).collect::<Vec<_>>();
    let fixture = Fixture::with_files(&[]);
    for content in ["é\nb\n".into(), "\u{feff}é\r\nb\r\n".into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        fixture.write("f", content);
        assert_eq!(fixture.run_successfully("read_file", json!({"path": "f"})), "é\nb\n");
        assert_eq!(fixture.run_successfully("grep", json!({"pattern": "^é$", "regex": true})), "f:1:é");
    }
}

#[test]
fn pagination_returns_the_whole_file() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..40 {
        let fixture = Fixture { output_limit: random.usize(100..400), ..Fixture::with_files(&[]) };
        let lines = (0..random.usize(1..200)).map(|_| ["a", "語", "é "][random.usize(..3)].repeat(random.usize(..20)));
        let content: String = lines.map(|line| line + "\n").collect();
        fixture.write("f", &content);
        let (mut collected, mut offset) = (String::new(), 1);
        loop {
            let page = fixture.run_successfully("read_file", json!({"path": "f", "offset": offset}));
            let Some((body, note)) = page.split_once("[cut after") else { break collected += &page };
            collected += body;
            offset = note.split(['=', ' ']).nth(4).unwrap().parse().unwrap();
        }
        assert_eq!(collected, content);
    }
}

#[test]
fn read_script_never_returns_partial_content() {
    use paddock_policy::ScriptText::*;
    let fixture = Fixture::with_files(&[("s.py", "12345"), ("secret", "")]);
    let workspace = Workspace::open(&fixture.root, &TestGuard, 1).unwrap();
    assert_eq!(workspace.read_script(&fixture.get_path("s.py"), 5), Found(b"12345".to_vec()));
    assert_eq!(workspace.read_script(Path::new("s.py"), 4), Unavailable("s.py is larger than 4 bytes.".into()));
    assert_eq!(workspace.read_script(Path::new("other.py"), 5), Missing);
    assert_eq!(workspace.read_script(Path::new(""), 5), Directory);
    assert_eq!(workspace.read_script(Path::new("secret"), 5), Hidden("It is hidden.".into()));
}
