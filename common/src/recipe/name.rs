//! The name of a reading: `Type.subtype.key` or `Type.subtype[selector].key`.

use std::str::FromStr;

use crate::{snapshot::section, text::closest};

const TYPES: [&str; 6] = ["GPU", "K8s", "NetworkTopology", "NodeTopology", "OS", "SystemD"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadingName {
    /// `Type.subtype`.
    pub section: String,
    pub(super) selector: Option<Selector>,
    pub key: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Selector {
    Index(usize),
    Field { field: String, text: String },
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("`{0}` is not of the form Type.subtype.key, such as GPU.smi.driver")]
    Shape(String),
    #[error("`{found}` is not a type of reading; {hint}")]
    UnknownType { found: String, hint: String },
    #[error("`[{0}]` is neither an index nor field=text")]
    Selector(String),
}

impl FromStr for ReadingName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        let shape = || NameError::Shape(name.to_owned());
        let (kind, rest) = name.split_once('.').ok_or_else(shape)?;
        if !TYPES.contains(&kind) {
            let hint = match closest(kind, TYPES) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("the types are {}", TYPES.join(", ")),
            };
            return Err(NameError::UnknownType { found: kind.to_owned(), hint });
        }
        let (subtype, selector, key) = match rest.split_once('[') {
            Some((subtype, rest)) if !subtype.contains('.') => {
                let (selector, key) = rest.split_once("].").ok_or_else(shape)?;
                (subtype, Some(selector.parse()?), key)
            }
            _ => {
                // Unit names hold dots, and property names do not.
                let halves =
                    if kind == "SystemD" { rest.rsplit_once('.') } else { rest.split_once('.') };
                let (subtype, key) = halves.ok_or_else(shape)?;
                (subtype, None, key)
            }
        };
        if subtype.is_empty() || key.is_empty() {
            return Err(shape());
        }
        Ok(Self { section: format!("{kind}.{subtype}"), selector, key: key.to_owned() })
    }
}

impl FromStr for Selector {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        match (text.parse(), text.split_once('=')) {
            (Ok(index), _) => Ok(Self::Index(index)),
            (_, Some((field, wanted))) if !field.is_empty() => {
                Ok(Self::Field { field: field.to_owned(), text: wanted.to_owned() })
            }
            _ => Err(NameError::Selector(text.to_owned())),
        }
    }
}

impl ReadingName {
    /// Facts that are gathered once for the cluster, and that no node reads.
    pub(crate) fn is_cluster_wide(&self) -> bool {
        let of_cluster =
            self.section.starts_with("K8s.") || self.section.starts_with("NodeTopology.");
        of_cluster && self.section != section::K8S_SERVER && self.section != section::K8S_NODE
    }

    /// Whether the reading can differ between two nodes of one cluster.
    pub(crate) fn describes_the_node(&self) -> bool {
        !self.is_cluster_wide() && self.section != section::K8S_SERVER
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn splits() {
        for (name, section, key) in [
            ("GPU.smi.gpu.model", "GPU.smi", "gpu.model"),
            ("OS.sysctl./proc/sys/kernel/osrelease", "OS.sysctl", "/proc/sys/kernel/osrelease"),
            ("SystemD.containerd.service.ActiveState", "SystemD.containerd.service", "ActiveState"),
            ("NetworkTopology.pfs[pci=0000:1a:00.0].rail", "NetworkTopology.pfs", "rail"),
            ("K8s.policy.args[0].x", "K8s.policy", "args[0].x"),
        ] {
            let parsed: ReadingName = name.parse().unwrap();
            assert_eq!((parsed.section.as_str(), parsed.key.as_str()), (section, key));
        }
    }

    #[test]
    fn refusals_suggest_the_fix() {
        let error = |name: &str| name.parse::<ReadingName>().unwrap_err().to_string();
        assert!(error("gpu.smi.driver").contains("did you mean `GPU`"));
        assert!(error("GPU.driver").contains("Type.subtype.key"));
        assert!(error("GPU.smi[first].driver").contains("neither an index"));
    }

    proptest! {
            #![proptest_config(seeded())]

            #[test]
            fn an_accepted_name_loses_nothing(name in "(OS|SystemD|Os)\\.[a.\\[\\]=0é]{0,10}") {
                if let Ok(parsed) = name.parse::<ReadingName>() {
                    prop_assert!(name.starts_with(&parsed.section) && name.ends_with(&parsed.key));
                    let joined = [parsed.section, parsed.key].join(".");
    prop_assert!(parsed.selector.is_some() || name == joined);
                }
            }
        }
}
