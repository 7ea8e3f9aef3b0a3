//! A drift report, for people.

use lattice_common::{
    api::{DriftReport, DriftSummary, OddOneOut},
    judgement::{checks_table, components_table},
    output::Table,
    text::{counted, listed, shortened},
};

pub fn report_table(report: &DriftReport) -> String {
    let mut parts = Vec::new();
    if !report.findings.is_empty() {
        let mut table = Table::new(["CHECK", "EXPECTED", "ACTUAL", "STATUS", "SEVERITY", "NODES"]);
        let mut remedies = Vec::new();
        for finding in &report.findings {
            let check = &finding.check;
            let (status, severity) = (check.status.to_string(), check.severity.to_string());
            table.row([
                check.name.clone(),
                shortened(&check.expected, 40),
                shortened(&check.actual, 50),
                status,
                severity,
                listed(&finding.nodes, 8),
            ]);
            remedies.push(format!("- {}", check.explanation()));
        }
        parts.extend([table.to_string(), remedies.join("\n")]);
    }
    parts.extend((!report.cluster_checks.is_empty()).then(|| checks_table(&report.cluster_checks)));
    parts.extend(components_table(&report.components));
    parts.extend(odd_ones_table(&report.odd_ones_out));
    parts.extend(report.notes.iter().map(|note| format!("Note: {note}")));
    let DriftSummary { nodes, compliant, non_compliant, unknown } = report.summary;
    let nodes = counted(nodes, "node");
    parts.push(format!(
        "Verdict: {} ({nodes}: {compliant} pass, {non_compliant} fail, {unknown} not known)",
        report.verdict
    ));
    parts.join("\n\n")
}

pub fn odd_ones_table(odd_ones: &[OddOneOut]) -> Option<String> {
    let mut table = Table::new(["ODD ONE OUT", "READING", "HAS", "MOST HAVE", "POOL"]);
    for odd in odd_ones {
        table.row([&listed(&odd.nodes, 8), &odd.reading, &odd.actual, &odd.usual, &odd.pool]);
    }
    (!odd_ones.is_empty()).then(|| table.to_string())
}
