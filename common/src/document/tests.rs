use std::collections::BTreeMap;

use proptest::prelude::*;
use serde::Deserialize;

use super::*;
use crate::testing::seeded;

#[derive(Debug, Deserialize, PartialEq)]
struct Spec {
    names: Vec<String>,
    #[serde(default)]
    limits: BTreeMap<String, u32>,
}

fn spec(text: impl AsRef<[u8]>, strictness: Strictness) -> Result<Spec, String> {
    let documents = Document::parse_all("f.yaml", text.as_ref()).map_err(|e| e.to_string())?;
    documents[0].decode("spec", strictness).map_err(|e| e.to_string())
}

#[test]
fn scalars_keep_their_source_text() {
    let read = spec("spec: {names: [24.10, true, 007], other: 1}", Strictness::Tolerant);
    assert_eq!(read.unwrap().names, ["24.10", "true", "007"]);
}

#[test]
fn errors_name_file_line_and_field() {
    for (text, expected) in [
        (
            "spec:\n  names: []\n  limit: {}",
            "f.yaml:3: spec.limit: unknown field; did you mean `limits`?",
        ),
        ("spec:\n  names:\n  - a\n  - 4", "f.yaml:4: spec.names[1]: expected text; write \"4\""),
        (
            "spec:\n  names: []\n  limits:\n    a.b/c: x",
            "f.yaml:4: spec.limits.a.b/c: invalid type",
        ),
        ("kind: x\nspec:\n  limits: {}", "f.yaml:3: spec: missing field `names`"),
        ("spec: 1\n\nspec: 2", "f.yaml:3: the key `spec` appears twice"),
        ("spec:\n  names: [a\n", "f.yaml:2: not valid YAML"),
        ("# only a comment\n", "f.yaml:1: the file holds no document"),
        ("\n<html>", "f.yaml:2: expected a YAML or JSON object, found plain text"),
        ("a: 1\n\0spec: {}", "f.yaml:2: the text holds a NUL byte"),
    ] {
        let error = spec(text, Strictness::Exact).unwrap_err();
        assert!(error.starts_with(expected), "{text:?} gave {error}");
    }
}

#[test]
fn reads_what_editors_and_kubectl_write() {
    let plain = "spec:\r\n  names: [é]\r\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{plain}").encode_utf16().flat_map(unit).collect()
    };
    for bytes in [
        format!("\u{feff}{plain}").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("---\n---\n{plain}").into_bytes(),
        br#"{"kind": "List", "items": [{"spec": {"names": ["\u00e9"]}}]}"#.to_vec(),
        "base: &b {names: [é], limits: {a: 1}}\nspec: {<<: *b, limits: null}".into(),
    ] {
        let read = spec(&bytes, Strictness::Exact).unwrap();
        assert_eq!(read, Spec { names: vec!["é".into()], limits: BTreeMap::new() });
    }
}

#[test]
fn refuses_alias_bombs_and_deep_nesting() {
    let levels = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]", n - 1));
    let bomb = format!("a0: &a0 x\n{}", levels.collect::<Vec<_>>().join("\n"));
    assert!(spec(bomb, Strictness::Tolerant).unwrap_err().contains("too much data"));
    let deep = format!("a: {}{}", "[".repeat(100), "]".repeat(100));
    assert!(spec(deep, Strictness::Tolerant).unwrap_err().contains("levels deep"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_gives_a_value_or_an_error_within_the_file(text in "[-a-c:,&*<\\[\\]{}\"'# \n0-2]{0,60}") {
        if let Err(error) = Document::parse_all("f", text.as_bytes()) {
            prop_assert!((1..=text.lines().count() + 2).contains(&error.line));
        }
    }

    #[test]
    fn json_strings_come_back_unchanged(names in prop::collection::vec("\\PC{0,12}", 0..4)) {
        let json = serde_json::json!({"spec": {"names": names}}).to_string();
        prop_assert_eq!(spec(json, Strictness::Exact).unwrap().names, names);
    }
}
