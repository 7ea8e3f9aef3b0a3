//! With no constraint written: the nodes that differ from most of their pool.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use lattice_common::{
    api::OddOneOut,
    snapshot::{Readings, differs_between_nodes, section},
    text::shortened,
};

use crate::fleet::{EffectiveVerdict, NodeRef};

/// The first of these that a node has names its pool. With none, its GPU model does.
const POOL_LABELS: [&str; 7] = [
    "lattice.dev/pool",
    "pool",
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
    "node.kubernetes.io/instance-type",
];
const ABSENT: &str = "(absent)";

pub fn odd_ones_out(nodes: &[(NodeRef<'_>, &EffectiveVerdict)]) -> Vec<OddOneOut> {
    let mut pools: BTreeMap<&str, Vec<(&str, &Readings)>> = BTreeMap::new();
    for (member, standing) in nodes {
        let Some(report) = member.current_report(standing) else { continue };
        let labelled = POOL_LABELS
            .iter()
            .find_map(|label| member.node.labels().get(*label))
            .map(String::as_str);
        let pool = labelled
            .or_else(|| report.readings.get(section::GPU_SMI, "gpu.model"))
            .unwrap_or_default();
        pools.entry(pool).or_default().push((member.name(), &report.readings));
    }
    pools.iter().flat_map(|(pool, members)| within(pool, members)).collect()
}

fn within(pool: &str, members: &[(&str, &Readings)]) -> Vec<OddOneOut> {
    let mut found = Vec::new();
    let mut look = |name: &str, key: &str, read: &dyn Fn(&Readings) -> Option<String>| {
        let mut by_value: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (node, value) in
            members.iter().filter_map(|(node, readings)| Some((node, read(readings)?)))
        {
            by_value.entry(value).or_default().push(node);
        }
        let total: usize = by_value.values().map(Vec::len).sum();
        let Some((usual, _)) = by_value.iter().find(|(_, nodes)| nodes.len() * 2 > total) else {
            return;
        };
        found.extend(by_value.iter().filter(|(value, _)| *value != usual).map(|(value, nodes)| {
            OddOneOut {
                pool: pool.to_owned(),
                reading: format!("{name}.{key}"),
                usual: shortened(usual, 120),
                actual: shortened(value, 120),
                node_count: nodes.len(),
                nodes: nodes.iter().map(ToString::to_string).collect(),
            }
        }));
    };
    for (name, key) in
        [(section::GPU_SMI, "driver"), (section::OS_SYSCTL, "/proc/sys/kernel/osrelease")]
    {
        look(name, key, &|readings| readings.get(name, key).map(str::to_owned));
    }
    look(section::GPU_SMI, "gpu.vbios-version", &|readings| {
        let gpus = readings.section(section::GPU_SMI)?.items.iter();
        let versions: BTreeSet<_> = gpus.filter_map(|gpu| gpu.field("gpu.vbios-version")).collect();
        (!versions.is_empty()).then(|| Vec::from_iter(versions).join(", "))
    });
    for (name, absent) in [(section::OS_GRUB, ABSENT), (section::OS_KMOD, "false")] {
        let mut sections = members.iter().filter_map(|(_, readings)| readings.section(name));
        let Some(first) = sections.next() else { continue };
        // Most nodes match the first in every key, which is cheap to see.
        let unlike = sections.filter(|other| other.data != first.data);
        let differing = unlike.flat_map(|other| {
            other
                .data
                .keys()
                .chain(first.data.keys())
                .filter(|key| other.get(key) != first.get(key))
        });
        for key in
            differing.filter(|key| !differs_between_nodes(name, key)).collect::<BTreeSet<_>>()
        {
            look(name, key, &|readings| {
                Some(
                    readings
                        .section(name)?
                        .get(key)
                        .map_or(absent, |v| if v.is_empty() { "(set)" } else { v })
                        .to_owned(),
                )
            });
        }
    }
    found
}
