//! `NodeTopology.gpu-nodes.label`: a label that every GPU node has, or that none has.

use std::{collections::BTreeSet, str::FromStr};

use crate::{
    snapshot::{Readings, section},
    text::listed,
};

pub(super) const NAME: &str = "NodeTopology.gpu-nodes.label";

/// GKE's label, which AICR goes by, and those of the GPU Operator.
const GPU_NODE_LABELS: [&str; 3] =
    ["cloud.google.com/gke-accelerator", "nvidia.com/gpu.present", "nvidia.com/gpu.product"];

#[derive(Debug, Clone, PartialEq)]
pub(super) enum LabelRule {
    Everywhere { key: String, value: String },
    Nowhere { key: String },
}

impl FromStr for LabelRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.trim().strip_prefix('!'), text.trim().split_once('=')) {
            (Some(key), None) if !key.is_empty() => Ok(Self::Nowhere { key: key.to_owned() }),
            (None, Some((key, value))) if !key.is_empty() && !key.ends_with(['!', '<', '>']) => {
                Ok(Self::Everywhere { key: key.to_owned(), value: value.to_owned() })
            }
            _ => Err("expected key=value (every GPU node has the label) or !key (none has it)"),
        }
    }
}

impl LabelRule {
    /// Whether the rule holds, and what was found; or why that cannot be told.
    pub(super) fn judge(&self, cluster: &Readings) -> Result<(bool, String), String> {
        let mut gpu_nodes = BTreeSet::new();
        for key in GPU_NODE_LABELS {
            gpu_nodes.append(&mut nodes_labelled(cluster, key, |value| value != "false")?);
        }
        if gpu_nodes.is_empty() {
            return Err("no node is labelled as a GPU node".to_owned());
        }
        let (offenders, problem) = match self {
            Self::Everywhere { key, value } => {
                (&gpu_nodes - &nodes_labelled(cluster, key, |found| found == value)?, "missing")
            }
            Self::Nowhere { key } => {
                (&gpu_nodes & &nodes_labelled(cluster, key, |_| true)?, "present")
            }
        };
        Ok(if offenders.is_empty() {
            (true, format!("holds on all {} GPU nodes", gpu_nodes.len()))
        } else {
            (false, format!("{problem} on {}", listed(&offenders, 5)))
        })
    }
}

/// Entries read `KEY: VALUE|a,b`, or `KEY.VALUE: VALUE|a,b` when the key has several values.
fn nodes_labelled<'a>(
    cluster: &'a Readings,
    key: &str,
    wanted: impl Fn(&str) -> bool,
) -> Result<BTreeSet<&'a str>, String> {
    let labels = cluster.section(section::NODE_LABELS).ok_or("node labels were not read")?;
    let mut found = BTreeSet::new();
    for (entry, text) in &labels.data {
        let Some((value, nodes)) = text.split_once('|') else { continue };
        if (entry == key || *entry == format!("{key}.{value}")) && wanted(value) {
            if nodes.ends_with(" more)") {
                return Err(format!("the list of nodes labelled {key} was cut short"));
            }
            found.extend(nodes.split(','));
        }
    }
    Ok(found)
}
