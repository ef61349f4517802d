//! Credential recognition.

use paddock_policy::secrets::{Redactor, TextKind, find_secrets, hash_for_publication};

/// In each case, the expected ranges are enclosed in `«` and `»`.
fn assert_marked_ranges(cases: &[&str]) {
    let mark_secrets = |case: &str| {
        let mut text = case.replace(['«', '»'], "");
        for range in find_secrets(text.as_bytes()).into_iter().rev() {
            text.insert(range.end, '»');
            text.insert(range.start, '«');
        }
        text
    };
    let mismatches: Vec<_> =
        cases.iter().map(|case| (case, mark_secrets(case))).filter(|(expected, actual)| *expected != actual).collect();
    assert!(mismatches.is_empty(), "(expected, actual): {mismatches:#?}");
}

#[test]
fn finds_private_keys() {
    assert_marked_ranges(&[
        "-----BEGIN OPENSSH PRIVATE KEY-----\n«b3BlbnNzaC1r\nAAAA==»\n-----END OPENSSH PRIVATE KEY-----\n",
        "-----BEGIN RSA PRIVATE KEY-----\r\n«Proc-Type: 4,ENCRYPTED\r\n\r\nMIIE»\r\n-----END RSA PRIVATE KEY-----",
        r#"{"k": "-----BEGIN PRIVATE KEY-----\n«MIIE\nvQ==»\n-----END PRIVATE KEY-----\n"}"#,
        "-----BEGIN PGP PRIVATE KEY BLOCK-----\n\n«lQdGBFakeFakeFakeFakeFakeFakeFakeFake»\nthe rest was cut",
        "Public-Lines: 1\nAAAA\nPrivate-Lines: 2\r\n«AAAAIF\r\nake=»\r\nPrivate-MAC: 00",
        "-----BEGIN CERTIFICATE-----\nMIIE\n-----END CERTIFICATE-----",
        r#"pem = "-----BEGIN PRIVATE KEY-----\n" + body + "\n-----END PRIVATE KEY-----""#,
        r#"if line.startswith("-----BEGIN RSA PRIVATE KEY-----"):"#,
    ]);
}

#[test]
fn finds_url_credentials() {
    assert_marked_ranges(&[
        "git clone https://bob:«hunter2»@example.org/r.git",
        "postgres://app:«p@ss#1»@db.example.org:5432/app redis://:«pw»@example.org",
        "https://«0123456789abcdef0123»@example.org https://«abc»:x-oauth-basic@example.org",
        "https://example.org/?a=1&access_token=«abc123»&b=2",
        "upstream_proxy = 'bob:«pw»@example.org:80' HTTPS_PROXY=http://bob:«pw»@example.org NO_PROXY=a:80",
        "ssh://git@example.org:22/r https://bob@example.org https://example.org:8080/a@b",
        "https://bob:${TOKEN}@example.org https://bob:$TOKEN@example.org https://example.org?to=a:b@example.org",
    ]);
}

#[test]
fn finds_headers_and_options() {
    assert_marked_ranges(&[
        "curl -H 'Authorization: Bearer «abc»' -H \"X-Api-Key: «abcdef»\" example.org",
        r#"{"Authorization": "Basic «Ym9iOng=»"}"#,
        "Cookie: session=«abc123»; theme=«dark»\nSet-Cookie: id=«abc»; Path=/app",
        "tool --password=«x» --token «abcdef» --api-key '«abc»' --password-file f",
        "curl -u bob:«hunter2» example.org; mysql -u root -p«hunter2» db",
        "sshpass -p «hunter2» ssh -p 2222 example.org",
        "aws configure set aws_secret_access_key «abc/def»",
        "machine example.org login bob password «hunter2»",
        "docker run -u 1000:1000 -p 80:80 image; mkdir -p a; mysql -p db; psql --no-password db",
        "curl -H \"Authorization: Bearer $TOKEN\" -u \"bob:$(pass x)\" --token --verbose",
    ]);
}

#[test]
fn finds_well_known_tokens() {
    assert_marked_ranges(&[
        "echo «ghp_FakeFakeFakeFakeFakeFakeFakeFake0000» «AKIAFAKEFAKEFAKE0000» «sk-ant-api03-fake-fake».",
        r"a\n«eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.ZmFrZQ»",
        "npm_config_strict_peer_dependencies_enabled sk-learn-compatible-estimators task-0123456789abcdef01234",
    ]);
}

#[test]
fn finds_assigned_literals() {
    assert_marked_ranges(&[
        "export DB_PASSWORD=«hunter2»\nAPI_TOKEN='«abc»' STRIPE_KEY=«0123456789abcdef» make",
        "//registry.example.org/:_authToken=«abcdef»\r\n_auth = «Ym9iOng=»\r\n",
        "\u{feff}password = «changeme»\naws_secret_access_key = «wJalr/K7MDENG»",
        "users:\n- user:\n    token: «abcdef» # comment\n    client-key-data: «LS0tLS1C»",
        "- name: DB_PASSWORD\n  value: «hunter2»\n- name: PORT\n  value: 8080",
        r#"{"clientSecret":"«a \" é»", "auth": "«Ym9iOmh1bnRlcjI5OQ==»"} "{\"password\":\"«x»\"}""#,
        r#"<password>«a b»</password><add key="ClearTextPassword" value="«x»"/>"#,
        "DB_PASSWORD=«a(b&c;d»\r\n# token: «abcdef»\nAPI_KEY: str = \"«abc»\"\nTOKEN=get_token()",
        "os.environ['API_KEY'] = '«abc»'",
        "TOKEN=«abc»; rm -r x; PASSWORD=\"«abc»$(id)\"",
    ]);
}

#[test]
fn ignores_references_and_code() {
    assert_marked_ranges(&[
        "TOKEN=$TOKEN A_TOKEN=${NPM_TOKEN} B_TOKEN=$(pass x) C_TOKEN=`pass x` D_TOKEN=\"\" E_TOKEN= make",
        "token = next_token()\nmax_tokens: 100\ntoken = self.token\ntoken = None\ntoken = current\n",
        "connect(password=password, token=args.token, api_key=os.environ[\"KEY\"])",
        "struct A { token: String, password: Option<String> }\n    secret: bool\nif token == other1234 {}",
        "token: ${{ secrets.TOKEN }}\npassword: '{{ vault }}'\nid-token: write\npassword: <your password>",
        "PWD=/work SORT_KEY=name PASSWORD_FILE=/run/x PRIVATE_KEY=~/.ssh/id always-auth=true",
        "print(\"password:\", value, \"x\"); echo \"token: \" && echo \"done\"",
        "error: unexpected token: expected an identifier",
    ]);
}

#[test]
fn returns_sorted_ranges_on_character_boundaries() {
    let fragments = [
        "token",
        "password",
        "Cookie",
        "Authorization",
        "Bearer ",
        "=",
        ":",
        " ",
        "\n",
        "\"",
        "'",
        "\\",
        "é",
        "<",
        ">",
        "</",
        "https://",
        "@",
        "$",
        "(",
        "{",
        "--",
        "curl ",
        "-u",
        "-----BEGIN PRIVATE KEY-----",
        "-----END ",
        "Private-Lines: ",
        "abc123",
        "eyJ",
        ".",
        ";",
        "name",
        "value",
    ];
    let mut random = fastrand::Rng::with_seed(13);
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..12)).map(|_| fragments[random.usize(..fragments.len())]).collect();
        let ranges = find_secrets(text.as_bytes());
        assert!(ranges.iter().all(|range| text.get(range.clone()).is_some_and(|value| !value.is_empty())), "{text:?}");
        let (mut redactor, mut words) = (Redactor::default(), text.split(' ').map(String::from).collect::<Vec<_>>());
        redactor.redact_words(&mut words.iter_mut().collect::<Vec<_>>());
        let redacted = redactor.redact_bytes(text.as_bytes(), TextKind::Code);
        assert!(str::from_utf8(&redacted).is_ok(), "{text:?}");
        assert!(ranges.is_sorted_by(|previous, next| previous.end < next.start), "{text:?}");
    }
}

/// A scanner that takes quadratic time on these inputs does not finish.
#[test]
fn scans_long_repetitive_input() {
    let units = [
        "token=",
        "token=\"",
        "token=\\\"'",
        "token: ",
        "name=",
        "a",
        " ",
        "://",
        "<token>",
        "Cookie:a=",
        "--token ",
        "curl -u",
        "-----BEGIN PRIVATE KEY-----",
        "Private-Lines: ",
        "Authorization:",
        "proxy=",
        "Authorization:Basic:",
        "\\",
    ];
    for unit in units {
        let text = unit.repeat(300_000 / unit.len());
        let ranges = find_secrets(text.as_bytes());
        assert!(ranges.iter().all(|range| !range.is_empty() && range.end <= text.len()), "{unit:?}");
        assert!(ranges.is_sorted_by(|previous, next| previous.end < next.start), "{unit:?}");
    }
}

#[test]
fn redaction_keeps_code() {
    for (text, expected) in [
        ("PASSWORD='a b' make", "PASSWORD='REDACTED' make"),
        ("PASSWORD='a; rm b' make", "PASSWORD='REDACTED; rm b' make"),
        ("curl https://a:b$(id)c@example.org", "curl https://a:REDACTED$(id)c@example.org"),
        ("TOKEN=abc;reboot", "TOKEN=REDACTED;reboot"),
        ("TOKEN=abc;PASSWORD=def", "TOKEN=REDACTED;PASSWORD=REDACTED"),
        ("git push --password=--force", "git push --password=--force"),
        ("curl -u a:b{,-o/tmp/x}", "curl -u a:REDACTED{,-o/tmp/x}"),
    ] {
        let mut text = text.to_owned();
        Redactor::default().redact(&mut text, TextKind::Code);
        assert_eq!(text, expected);
    }
}

#[test]
fn a_known_value_is_removed_where_it_is_quoted_or_truncated() {
    let mut redactor = Redactor::default();
    redactor.redact(&mut "TOKEN=hunter22".to_owned(), TextKind::Code);
    let mut text = "hunter22, `hunter...`, hunting".to_owned();
    redactor.redact_derived(&mut text);
    assert_eq!(text, "REDACTED, `REDACTED...`, hunting");
}

#[test]
fn a_published_hash_confirms_no_credential() {
    assert_eq!(hash_for_publication(b"a = 1"), blake3::hash(b"a = 1"));
    let hash = hash_for_publication(b"password = 'a'");
    assert_eq!(hash, hash_for_publication(b"password = 'a'"));
    assert!(hash != blake3::hash(b"password = 'a'") && hash != hash_for_publication(b"password = 'b'"));
}
