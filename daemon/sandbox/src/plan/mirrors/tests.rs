use paddock_proto::mirrors::ValueKind::{GoProxyList, Plain, Url, UrlList};

use super::filter::sanitize_text;
use super::*;

/// Returns the file that is generated at `path` from `source`, which must not depend on a BOM or on line endings.
fn generate_file(path: &str, source: &str) -> String {
    let settings = HOME_SETTINGS.iter().chain([&CARGO]).find(|settings| settings.path == path).unwrap();
    let mirrors = read_mirrors(settings, source.as_bytes()).unwrap_or_default();
    assert_eq!(
        read_mirrors(settings, format!("\u{feff}{}", source.replace('\n', "\r\n")).as_bytes()).unwrap_or_default(),
        mirrors
    );
    assert_eq!(read_mirrors(settings, source.replace('\n', "\r").as_bytes()).unwrap_or_default(), mirrors);
    let generated = settings.format.write_document(&mirrors);
    assert_eq!(read_mirrors(settings, generated.as_bytes()).unwrap_or_default(), mirrors);
    generated
}

#[test]
fn credentials_are_removed_or_the_value_is_discarded() {
    for (kind, text, expected) in [
        (Url, "https://u:canary@example.org/a?token=canary#canary", Some("https://example.org/a")),
        (Url, "'https://${USER}:${TOKEN}@example.org/@scope/' ; comment", Some("https://example.org/@scope/")),
        (Url, "sparse+https://u:can@ary@example.org/index/", Some("sparse+https://example.org/index/")),
        (Url, "https://can/ary@example.org/", None),
        (Url, "https://u:123#canary@example.org/", None),
        (Url, "https://example.org/${TOKEN}/", None),
        (Url, "https://example.org/ghp_0123456789abcdefghijABCDEFGHIJ012345/", None),
        (Url, "file:///srv/packages", None),
        (
            UrlList,
            "a=https://canary@example.org/a\n/srv http://example.org/?a=b",
            Some("a=https://example.org/a http://example.org/"),
        ),
        (
            GoProxyList,
            "https://u:canary@example.org|example.org/go,direct",
            Some("https://example.org/|example.org/go,direct"),
        ),
        (GoProxyList, "https://can,ary@example.org", None),
        (GoProxyList, "u:canary@example.org", None),
        (Plain, "u:canary@example.org", None),
    ] {
        assert_eq!(sanitize_text(text, kind).as_deref(), expected, "{text}");
    }
}

#[test]
fn line_formats_keep_only_mirror_keys() {
    let npmrc =
        "; comment\n  @a:registry = \"https://example.org/a/\"\n//example.org/:_authToken=canary\n_auth=canary\n";
    assert_eq!(generate_file(".npmrc", npmrc), "@a:registry=https://example.org/a/\n");
    let yarnrc = "# comment\n\"@a:registry\" \"https://u:canary@example.org/\"\nlastUpdateCheck 1\n";
    assert_eq!(generate_file(".yarnrc", yarnrc), "\"@a:registry\" \"https://example.org/\"\n");
    let pip =
        "[install]\nEXTRA_index_url:\n  https://u:canary@example.org/a\n  https://example.org/b\nproxy = canary\n";
    assert_eq!(
        generate_file(".pip/pip.conf", pip),
        "[install]\nextra-index-url=https://example.org/a https://example.org/b\n"
    );
}

#[test]
fn entries_that_lose_their_url_are_removed() {
    let cargo = "[source.crates-io]\nreplace-with = 'a'\n[source.a]\nreplace-with = 'b'\n[source.b]\ndirectory = '/b'\n\
                 [registries.c]\nindex = 'sparse+https://example.org/'\ntoken = 'canary'\n";
    assert_eq!(generate_file(".cargo/config.toml", cargo), "[registries.c]\nindex = \"sparse+https://example.org/\"\n");
    let uv = "[[index]]\nname = 'a'\nurl = '/srv'\n[[index]]\nurl = 'https://example.org/'\nauthenticate = 'always'\n";
    assert_eq!(generate_file(".config/uv/uv.toml", uv), "[[index]]\nurl = \"https://example.org/\"\n");
}

#[test]
fn nested_formats_keep_only_mirror_keys() {
    let yarn = "npmScopes:\n  a:\n    npmAuthToken: canary\n    npmRegistryServer: https://example.org/a\nyarnPath:\n";
    let maven = "<?xml version='1.0'?>\n<settings xmlns='http://maven.apache.org/SETTINGS/1.0.0'>\n\
                 <servers><server><password>canary</password></server></servers>\n\
                 <mirrors><mirror><url><!-- comment -->\n https://u:canary@example.org/a&amp;b\n</url></mirror></mirrors></settings>";
    for generated in [generate_file(".yarnrc.yml", yarn), generate_file(".m2/settings.xml", maven)] {
        assert!(generated.contains("https://example.org/a") && !generated.contains("canary"), "{generated}");
    }
}
