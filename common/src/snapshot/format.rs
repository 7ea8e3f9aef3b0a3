//! AICR's `Snapshot` document, read and written.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::{Item, Readings, Section, Snapshot, Values, section};
use crate::{
    document::{Document, DocumentError, Strictness},
    output::{Table, Tabular},
    source::{LoadError, SNAPSHOT_KEYS, Source, Sources, only_document},
};

/// The group that every AICR release so far has either written or never checked.
const API_VERSION: &str = "aicr.nvidia.com/v1alpha1";

#[derive(Serialize, Deserialize)]
struct Measurement<V> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default = "Vec::new")]
    subtypes: Vec<Subtype<V>>,
}

#[derive(Serialize, Deserialize)]
struct Subtype<V> {
    subtype: String,
    #[serde(default = "BTreeMap::new")]
    data: BTreeMap<String, V>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    items: Vec<Item>,
}

impl Snapshot {
    pub async fn load(source: &Source, sources: &Sources) -> Result<Self, LoadError> {
        Ok(Self::parse(&source.to_string(), &sources.read(source, SNAPSHOT_KEYS).await?)?)
    }

    pub fn parse(origin: &str, bytes: &[u8]) -> Result<Self, DocumentError> {
        let is_snapshot = |doc: &Document| {
            doc.kind().map_or_else(|| doc.has("measurements"), |k| k == "Snapshot")
        };
        let wrong_kind = |doc: &Document| match doc.kind() {
            Some(kind) => format!("expected a Snapshot, found a {kind}"),
            None => "expected a Snapshot, found neither `kind` nor `measurements`".to_owned(),
        };
        let document = only_document(origin, bytes, SNAPSHOT_KEYS, is_snapshot, wrong_kind)?;
        let measurements: Vec<Measurement<String>> =
            document.decode("measurements", Strictness::Tolerant)?;
        let mut readings = Readings::default();
        for Measurement { kind, subtypes } in measurements {
            for Subtype { subtype, data, items } in subtypes {
                // As in AICR, the first of a name is the one that counts.
                readings
                    .sections
                    .entry(format!("{kind}.{subtype}"))
                    .or_insert(Section { data, items }.into());
            }
        }
        // Metadata is never judged, so a layout that we do not know is no reason to refuse.
        let metadata = document.decode("metadata", Strictness::Tolerant).unwrap_or_default();
        Ok(Self { metadata, readings })
    }
}

impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct File<'a> {
            kind: &'a str,
            api_version: &'a str,
            metadata: &'a Values,
            measurements: Vec<Measurement<Value>>,
        }
        let mut by_type: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for (name, found) in self.readings.sections() {
            let (kind, subtype) = name.split_once('.').unwrap_or((name, ""));
            let data = found
                .data
                .iter()
                .map(|(key, text)| (key.clone(), typed(name, key, text)))
                .collect();
            by_type.entry(kind).or_default().push(Subtype {
                subtype: subtype.to_owned(),
                data,
                items: found.items.clone(),
            });
        }
        let measurements = by_type
            .into_iter()
            .map(|(kind, subtypes)| Measurement { kind: kind.to_owned(), subtypes });
        File {
            kind: "Snapshot",
            api_version: API_VERSION,
            metadata: &self.metadata,
            measurements: measurements.collect(),
        }
        .serialize(serializer)
    }
}

/// AICR writes counts and flags unquoted, and everything else as text.
fn typed(name: &str, key: &str, text: &str) -> Value {
    let unquoted = name.starts_with("SystemD.")
        || [section::OS_KMOD, section::NODE_SUMMARY].contains(&name)
        || (name.starts_with("GPU.")
            && ["gpu-count", "gpu-present", "driver-loaded"].contains(&key));
    let value = text
        .parse::<Value>()
        .ok()
        .filter(|value| value.is_boolean() || value.is_u64() || value.is_i64());
    value.filter(|_| unquoted && text.trim() == text).unwrap_or_else(|| text.into())
}

impl Tabular for Snapshot {
    fn table(&self) -> String {
        let mut table = Table::new(["READING", "VALUE"]);
        for (path, value) in super::compare::flatten(&self.readings) {
            table.row([path.as_str(), value]);
        }
        table.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{output::yaml, testing::seeded};

    #[test]
    fn counts_and_flags_are_unquoted_and_versions_are_text() {
        let mut snapshot = Snapshot::default();
        let data =
            Values::from([("gpu-count".into(), "8".into()), ("cuda-version".into(), "13".into())]);
        snapshot.readings.insert(section::GPU_SMI, data);
        let written = serde_json::to_value(&snapshot).unwrap();
        let expected = serde_json::json!({"gpu-count": 8, "cuda-version": "13"});
        assert_eq!(written["measurements"][0]["subtypes"][0]["data"], expected);
    }

    #[test]
    fn other_documents_are_not_snapshots() {
        for text in ["kind: RecipeResult", "a: 1", "measurements: 3"] {
            assert!(Snapshot::parse("s", text.as_bytes()).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_written_reads_back(
            name in "OS\\.sysctl|SystemD\\.a\\.service",
            data in prop::collection::btree_map(
                "[a-z/.<]{1,6}",
                "[-0-9a-z.:#~'\"\\[ \t\né]{0,8}|null|true|24\\.10|007|1e3|-0|18446744073709551615",
                0..5,
            ),
        ) {
            let mut snapshot = Snapshot::default();
            snapshot.readings.insert(&name, data);
            for text in [yaml(&snapshot).unwrap(), serde_json::to_string(&snapshot).unwrap()] {
                prop_assert_eq!(&Snapshot::parse("s", text.as_bytes()).unwrap(), &snapshot, "{}", text);
            }
        }
    }
}
