//! Every node as a tile of its GPUs, the drift by cause, and the odd ones out.

use axum::{
    extract::{Query, State},
    response::Response,
};
use lattice_common::{api::DriftReport, quantity::decimal, snapshot::Readings, verdict::Verdict};
use lattice_controller::{
    admission::NodeInfo,
    drift,
    fleet::{EffectiveVerdict, NodeRef},
};
use maud::{Markup, html};

use super::{
    Console, Fields, Shared, Shown, Unavailable,
    parts::{badge, figures, input, node_links, table, tone},
};

const FILTERS: [(&str, &str); 6] = [
    ("", "All nodes"),
    ("compliant", "Compliant"),
    ("non-compliant", "Non-compliant"),
    ("unknown", "Unknown"),
    ("unhealthy", "With an unhealthy GPU"),
    ("free", "With free GPUs"),
];
const MOST_CAUSES: usize = 30;

/// A user who may not see the fleet starts at their own work.
pub(crate) async fn home(state: Shared, query: Query<Fields>) -> Response {
    match content(&state, &query).await {
        Err(Unavailable::Forbidden(_)) => super::work::show(state, query).await,
        shown => state.page("Fleet", "Fleet", &query, shown),
    }
}

pub(crate) async fn show(State(console): Shared, Query(fields): Query<Fields>) -> Response {
    console.page("Fleet", "Fleet", &fields, content(&console, &fields).await)
}

pub(super) struct Tile<'a> {
    pub(super) member: NodeRef<'a>,
    pub(super) standing: &'a EffectiveVerdict,
    pub(super) site: &'a NodeInfo<'a>,
}

impl Tile<'_> {
    fn unhealthy(&self) -> u32 {
        self.member
            .current_report(self.standing)
            .map_or(0, |report| report.expected_gpus.saturating_sub(report.healthy_gpus))
    }

    fn matches(&self, fields: &Fields) -> bool {
        let is_shown = match fields.get("show") {
            None => true,
            Some("unhealthy") => self.unhealthy() > 0,
            Some("free") => {
                self.site.unfit.is_none() && self.site.used_gpus() < self.site.total_gpus()
            }
            Some(verdict) => self.standing.verdict.to_string() == verdict,
        };
        let mentions = |text: &str| {
            self.site.name.contains(text)
                || self.site.labels.iter().any(|(key, value)| {
                    value.contains(text) || text.split_once('=') == Some((key, value))
                })
        };
        is_shown && fields.get("find").is_none_or(mentions)
    }

    /// Kubernetes says how many GPUs are held, not which, so those are drawn first.
    pub(super) fn gpus(&self) -> Markup {
        let listed = self
            .member
            .current_report(self.standing)
            .map(|report| (&report.gpus, report.expected_gpus));
        let count = listed
            .map_or(self.site.total_gpus() / 1000, |(_, expected)| expected.into())
            .clamp(0, 64);
        let mut held = (0..self.site.used_gpus()).step_by(1000);
        let mark = |index: usize| match listed
            .map(|(gpus, _)| gpus.get(index).is_some_and(|gpu| gpu.healthy))
        {
            None => (Some("unheard"), "?"),
            Some(false) => (Some("sick"), "✕"),
            Some(true) => (held.next().map(|_| "held"), ""),
        };
        html! { span.gpus aria-hidden="true" { @for (class, sign) in (0..usize::try_from(count).unwrap_or(0)).map(mark) { i class=[class] { (sign) } } } }
    }

    pub(super) fn usage(&self) -> String {
        let load = self.site.load.map(|percent| format!(", {percent}% busy")).unwrap_or_default();
        let sick = if self.unhealthy() > 0 {
            format!(", {} unhealthy", self.unhealthy())
        } else {
            String::new()
        };
        format!(
            "{} of {} held{load}{sick}",
            decimal(self.site.used_gpus()),
            decimal(self.site.total_gpus())
        )
    }

    fn show(&self) -> Markup {
        let (name, verdict) = (self.site.name, self.standing.verdict);
        html! {
            a.tile.(tone(&verdict.to_string())) href={ "/nodes/" (name) } title=[self.site.unfit.as_deref()] {
                strong { (name) }
                span { (badge(&verdict)) @if let (Verdict::Compliant, Some(why)) = (verdict, &self.site.unfit) { " but " (why) } }
                (self.gpus())
                small.quiet { (self.usage()) }
            }
        }
    }
}

async fn content(console: &Console, fields: &Fields) -> Shown {
    let (fleet, holdings) = console.live.fleet().await?;
    let nodes = fleet.gpu_nodes();
    let (ledger, report) =
        (holdings.ledger(&nodes), drift::compare(&nodes, None, &Readings::default()).report);
    let mut tiles: Vec<_> = nodes
        .iter()
        .zip(&ledger.sites)
        .map(|((member, standing), site)| Tile { member: *member, standing, site })
        .collect();
    let (held, total) = (
        ledger.sites.iter().map(NodeInfo::used_gpus).sum(),
        ledger.sites.iter().map(NodeInfo::total_gpus).sum(),
    );
    let totals = [
        ("Compliant nodes", format!("{} of {}", report.summary.compliant, report.summary.nodes)),
        ("Non-compliant", report.summary.non_compliant.to_string()),
        ("Unknown", report.summary.unknown.to_string()),
        ("GPUs held", format!("{} of {}", decimal(held), decimal(total))),
        ("Unhealthy GPUs", tiles.iter().map(Tile::unhealthy).sum::<u32>().to_string()),
    ];
    tiles.retain(|tile| tile.matches(fields));
    tiles.sort_by_key(|tile| tile.standing.verdict == Verdict::Compliant);
    Ok(html! {
        div #totals data-live { (figures(&totals)) (causes(&report)) }
        h2 { "Nodes" }
        form action="/fleet" {
            (input(fields, "find", "Name or label", "pool=h100"))
            label { "Show" select name="show" { @for (value, text) in FILTERS { option value=(value) selected[fields.get("show") == Some(value)] { (text) } } } }
            button { "Filter" }
        }
        p.legend { @for (class, sign, meaning) in [("", "", "free"), ("held", "", "held"), ("sick", "✕", "unhealthy"), ("unheard", "?", "not reported")] { span.gpus { i.(class) { (sign) } } (meaning) } }
        div #nodes data-live {
            @if nodes.is_empty() { p.notice { "No GPU node has reported. Check that the lattice-agent DaemonSet selects your GPU nodes." } }
            @else if tiles.is_empty() { p.notice { "No node matches. " a href="/fleet" { "Show all nodes." } } }
            div.tiles { @for tile in &tiles { (tile.show()) } }
        }
    })
}

fn causes(report: &DriftReport) -> Markup {
    let findings = report.findings.iter().take(MOST_CAUSES).map(|found| html! {
        td { (badge(&found.check.status)) } td { (found.check.problem()) } td { (found.check.remediation) } td { (node_links(&found.nodes, found.node_count)) }
    });
    let odd_ones = report.odd_ones_out.iter().take(MOST_CAUSES).map(|odd| html! {
        td { (odd.pool) } td { code { (odd.reading) } } td { (odd.usual) } td { (odd.actual) } td { (node_links(&odd.nodes, odd.node_count)) }
    });
    html! {
        h2 { "Drift, by cause" }
        (table(&["Result", "Cause", "Remedy", "Nodes"], findings, "No node has drifted."))
        @if report.findings.len() > MOST_CAUSES { p.quiet { "And " (report.findings.len() - MOST_CAUSES) " rarer causes." } }
        h2 { "Odd ones out" }
        (table(&["Pool", "Reading", "Most have", "These have", "Nodes"], odd_ones, "No node differs from its pool."))
    }
}
