//! The fleet against a recipe: which nodes fail it, grouped by cause, and which are unlike their pool.

mod odd_ones;
mod table;

use std::collections::BTreeMap;

use lattice_common::{
    api::{DriftFinding, DriftReport, DriftSummary},
    recipe::{Evidence, Recipe},
    snapshot::Readings,
    text::{counted, listed, shortened},
    verdict::{Check, Status, Verdict},
};
pub use odd_ones::odd_ones_out;
pub use table::{odd_ones_table, report_table};

use crate::fleet::{EffectiveVerdict, NodeRef};

const MOST_ENTRIES: usize = 100;
/// Of node names. With the entries, a report stays under a quarter of what etcd takes.
const MOST_NAME_BYTES: usize = 96 << 10;

pub struct Comparison {
    pub report: DriftReport,
    /// Each constraint once, with its worst result anywhere.
    pub worst: Vec<Check>,
}

/// With no recipe, the nodes' own checks are gathered.
pub fn compare(
    nodes: &[(NodeRef<'_>, &EffectiveVerdict)],
    recipe: Option<&Recipe>,
    cluster: &Readings,
) -> Comparison {
    let mut report = DriftReport::default();
    let mut groups: BTreeMap<_, DriftFinding> = BTreeMap::new();
    let mut worst: BTreeMap<_, Check> = BTreeMap::new();
    for (member, standing) in nodes {
        let checks = node_checks(member, standing, recipe);
        count(&mut report.summary, Verdict::of(&checks));
        for check in checks.into_iter().filter(|check| check.status != Status::Skipped) {
            let known = worst
                .entry((check.name.clone(), check.expected.clone()))
                .or_insert_with(|| check.clone());
            known.status = known.status.max(check.status);
            if check.is_problem() {
                let cause = (
                    check.name.clone(),
                    check.expected.clone(),
                    check.actual.clone(),
                    check.severity,
                );
                let group = groups.entry(cause).or_insert_with(|| DriftFinding {
                    check: general(check),
                    node_count: 0,
                    nodes: Vec::new(),
                });
                if group.nodes.last().is_none_or(|last| last != member.name()) {
                    group.nodes.push(member.name().to_owned());
                    group.node_count += 1;
                }
            }
        }
    }
    report.findings = groups.into_values().collect();
    report
        .findings
        .sort_by_key(|finding| (finding.check.severity, std::cmp::Reverse(finding.node_count)));
    if let Some(recipe) = recipe {
        report.cluster_checks = recipe.judge(Evidence::of_cluster(cluster));
        report.cluster_checks.retain(|check| check.status != Status::Skipped);
        report.components = recipe.judge_components(cluster);
        report.notes.extend(recipe.weakness().map(str::to_owned));
    }
    if nodes.is_empty() {
        report.notes.push("no GPU node is selected, so nothing is proven".to_owned());
    }
    let of_nodes = match report.summary {
        DriftSummary { non_compliant: 1.., .. } => Verdict::NonCompliant,
        DriftSummary { unknown: 1.., .. } | DriftSummary { nodes: 0, .. } => Verdict::Unknown,
        _ => Verdict::Compliant,
    };
    report.verdict = of_nodes.max(Verdict::of(&report.cluster_checks));
    report.odd_ones_out = odd_ones_out(nodes);
    Comparison {
        worst: worst.into_values().chain(report.cluster_checks.iter().cloned()).collect(),
        report,
    }
}

fn node_checks(
    member: &NodeRef<'_>,
    standing: &EffectiveVerdict,
    recipe: Option<&Recipe>,
) -> Vec<Check> {
    let Some(report) = member.current_report(standing) else {
        let (actual, remediation) =
            standing.reason.split_once(". ").unwrap_or((&standing.reason, ""));
        let (name, expected) = ("health.agent".to_owned(), "a current report".to_owned());
        return vec![Check {
            name,
            expected,
            actual: actual.to_owned(),
            remediation: remediation.to_owned(),
            ..Check::default()
        }];
    };
    let Some(recipe) = recipe else { return report.checks.clone() };
    // A node with a dead GPU matches no recipe.
    let faults = report.checks.iter().filter(|check| check.is_fault());
    recipe.judge(Evidence::of_node(&report.readings)).into_iter().chain(faults.cloned()).collect()
}

/// Without what is true of only the first node that has it.
fn general(check: Check) -> Check {
    let message = if check.status == Status::Unknown && !check.is_health() {
        check.message
    } else {
        String::new()
    };
    Check { gpu: None, device: None, count: None, message, ..check }
}

fn count(summary: &mut DriftSummary, verdict: Verdict) {
    summary.nodes += 1;
    *match verdict {
        Verdict::Compliant => &mut summary.compliant,
        Verdict::NonCompliant => &mut summary.non_compliant,
        Verdict::Unknown => &mut summary.unknown,
    } += 1;
}

/// Cuts a report to a size that an object's status can hold, whatever the fleet's.
pub fn bounded(mut report: DriftReport) -> DriftReport {
    let whole = report.clone();
    report.findings.truncate(MOST_ENTRIES);
    report.odd_ones_out.truncate(MOST_ENTRIES);
    report.cluster_checks.truncate(MOST_ENTRIES);
    report.components.truncate(MOST_ENTRIES);
    for check in report
        .findings
        .iter_mut()
        .map(|finding| &mut finding.check)
        .chain(&mut report.cluster_checks)
    {
        for text in
            [&mut check.expected, &mut check.actual, &mut check.remediation, &mut check.message]
        {
            *text = shortened(text, 240);
        }
    }
    let lists = report.findings.iter_mut().map(|finding| &mut finding.nodes);
    let mut lists: Vec<_> =
        lists.chain(report.odd_ones_out.iter_mut().map(|odd| &mut odd.nodes)).collect();
    let share = MOST_NAME_BYTES / lists.len().max(1);
    for names in &mut lists {
        let mut bytes = 0;
        names.retain(|name| {
            bytes += name.len() + 3;
            bytes <= share
        });
    }
    report.truncated = report != whole;
    report
}

/// The report in a sentence.
pub fn headline(report: &DriftReport) -> String {
    let DriftSummary { nodes, compliant, non_compliant, unknown } = report.summary;
    let mut parts = vec![format!(
        "{compliant} of {} compliant, {non_compliant} non-compliant, {unknown} unknown",
        counted(nodes, "node")
    )];
    if let Some(finding) = report.findings.first().filter(|finding| finding.check.blocks()) {
        parts.push(format!("{} on {}", finding.check.problem(), listed(&finding.nodes, 3)));
    }
    parts.extend(report.cluster_checks.iter().find(|check| check.blocks()).map(Check::problem));
    let drifted = report.components.iter().find(|component| component.status == Status::Fail);
    parts.extend(
        drifted.map(|found| format!("{} is {}, not {}", found.name, found.actual, found.expected)),
    );
    shortened(&parts.join("; "), 900)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use lattice_common::{api::NodeReportStatus, recipe::RecipeFile};
    use serde_json::json;

    use super::*;
    use crate::{fleet::Freshness, testing::from_json};

    /// Node N has the Nth driver; `-` is a silent node.
    fn compared(drivers: &[String], constraint: &str) -> DriftReport {
        let node = |(index, driver): (usize, &String)| {
            let node: Node = from_json(
                json!({"metadata": {"name": format!("gpu-node-{index:04}.cluster.example.com")}}),
            );
            let report: NodeReportStatus = from_json(
                json!({"readings": {"sections": {"GPU.smi": {"data": {"driver": driver}}}}}),
            );
            let trust = if driver == "-" { Freshness::Silent } else { Freshness::Current };
            (
                node,
                report,
                EffectiveVerdict {
                    verdict: Verdict::Compliant,
                    trust,
                    reason: "its agent is silent. Look.".into(),
                },
            )
        };
        let stored: Vec<_> = drivers.iter().enumerate().map(node).collect();
        let nodes: Vec<_> = stored
            .iter()
            .map(|(node, report, standing)| {
                (NodeRef { node, report: Some(report), heartbeat: None }, standing)
            })
            .collect();
        let text = format!("constraints: [{{name: GPU.smi.driver, value: '{constraint}'}}]");
        compare(
            &nodes,
            Some(&RecipeFile::parse("r", text.as_bytes()).unwrap().recipe),
            &Readings::default(),
        )
        .report
    }

    #[test]
    fn nodes_are_grouped_by_cause_and_the_minority_is_named() {
        let report = compared(
            &["580.1", "570.1", "580.1", "-", "570.1", "580.1"].map(String::from),
            ">= 580",
        );
        assert_eq!(
            report.summary,
            DriftSummary { nodes: 6, compliant: 3, non_compliant: 2, unknown: 1 }
        );
        let causes: Vec<_> = report
            .findings
            .iter()
            .map(|finding| (finding.check.actual.as_str(), finding.node_count))
            .collect();
        assert_eq!(causes, [("570.1", 2), ("its agent is silent", 1)]);
        let odd = &report.odd_ones_out[0];
        assert_eq!(
            (odd.usual.as_str(), odd.actual.as_str(), odd.nodes.len()),
            ("580.1", "570.1", 2)
        );
    }

    #[test]
    fn an_even_split_has_no_odd_one_and_an_empty_fleet_proves_nothing() {
        assert_eq!(
            compared(&["1.0", "1.0", "2.0", "2.0"].map(String::from), ">= 1").odd_ones_out,
            []
        );
        assert_eq!(compared(&[], ">= 1").verdict, Verdict::Unknown);
    }

    #[test]
    fn five_thousand_failing_nodes_fit_in_a_status() {
        for distinct in [1, 5_000] {
            let drivers: Vec<_> =
                (0..5_000).map(|index| format!("500.{}", index % distinct)).collect();
            let report = bounded(compared(&drivers, ">= 580"));
            assert!(report.truncated && report.summary.non_compliant == 5_000);
            assert!(json!(report).to_string().len() < 200_000);
        }
    }
}
