//! `lattice usage`: GPU-hours, from the controller's record of each day.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::ListParams};
use lattice_common::{
    cluster::for_each_match,
    duration::{self, between},
    output::{Table, tell},
};
use lattice_controller::accounting::{Account, Day, State};
use serde::Serialize;

use crate::target::Target;

const DAY: Duration = Duration::from_hours(24);

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Group {
    Queue,
    Namespace,
    User,
    State,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Counts from the start of the day, in UTC, that was so long ago
    #[arg(long, default_value = "30d", value_name = "DURATION", value_parser = duration::parse)]
    since: Duration,
    /// Only the states cover the GPUs that nobody held
    #[arg(long, default_value = "queue")]
    by: Group,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    gpu_hours: f64,
}

impl Group {
    fn name(self, state: State, account: Option<&Account>) -> Option<String> {
        let (name, absent) = match self {
            Self::State => return Some(state.to_string()),
            Self::Queue => (&account?.queue, "(none)"),
            Self::Namespace => (&account?.namespace, "(unknown)"),
            Self::User => (&account?.user, "(unknown)"),
        };
        Some(name.as_deref().unwrap_or(absent).to_owned())
    }
}

async fn days(target: &Target) -> anyhow::Result<Vec<Day>> {
    let namespace = &target.system_namespace;
    let api = Api::<ConfigMap>::namespaced(target.client().await?, namespace);
    let mut days = Vec::new();
    for_each_match(&api, ListParams::default().labels(Day::LABEL), |map| match Day::read(&map) {
        Ok(day) => days.push(day),
        Err(error) => tell(&format!(
            "warning: {namespace}/{} is damaged, and left out: {error}",
            map.name_any()
        )),
    })
    .await
    .with_context(|| format!("cannot list the ConfigMaps of namespace {namespace}"))?;
    ensure!(
        !days.is_empty(),
        "namespace {namespace} has no record of use; is the controller running, with a GPU node?"
    );
    days.sort_by_key(Day::start);
    Ok(days)
}

/// A spreadsheet would take some names for a formula, a number or a date, unless they start with a quote.
fn as_text(name: &str) -> String {
    const NOT_TEXT: &str = "true false jan feb mar apr may jun jul aug sep sept oct nov dec";
    let word: String = name.chars().take_while(|letter| letter.is_alphabetic()).collect();
    let is_alone = !name[word.len()..].contains(char::is_alphabetic);
    let is_converted =
        is_alone && NOT_TEXT.split(' ').any(|known| known.eq_ignore_ascii_case(&word));
    let is_ours = ["(none)", "(unknown)", "(others)"].contains(&name);
    let is_plain = is_ours || !(word.is_empty() || is_converted);
    if is_plain { name.to_owned() } else { format!("'{name}") }
}

fn csv(rows: &[Row]) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["name", "gpuHours"])?;
    for row in rows {
        writer.write_record([as_text(&row.name), format!("{:.6}", row.gpu_hours)])?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

pub(crate) async fn run(Options { since, by }: &Options, target: &Target) -> anyhow::Result<()> {
    let (mut days, now) = (days(target).await?, Timestamp::now());
    let end = days.last().map_or(now, |day| day.end(now));
    days.retain(|day| between(day.start(), now) < since.saturating_add(DAY));
    let mut sums: BTreeMap<_, f64> = BTreeMap::new();
    for (place, day) in days.iter().enumerate() {
        // A day's last write may have been lost, and then its rates hold until the next day.
        let until = days.get(place + 1).map_or(end, |next| day.end(next.start()));
        for (state, account, hours) in day.hours(until) {
            if let Some(name) = by.name(state, account).filter(|_| hours > 0.0) {
                *sums.entry(name).or_default() += hours;
            }
        }
    }
    let mut rows: Vec<_> =
        sums.into_iter().map(|(name, gpu_hours)| Row { name, gpu_hours }).collect();
    rows.sort_by(|one, other| other.gpu_hours.total_cmp(&one.gpu_hours));
    if end < now {
        tell(&format!("note: nothing is on record after {end:.0}; is the controller running?"));
    }
    let text = if target.wants_csv() {
        csv(&rows)?
    } else {
        let mut table = Table::new(["NAME", "GPU-HOURS", "SHARE"]);
        let total: f64 = rows.iter().map(|row| row.gpu_hours).sum();
        for Row { name, gpu_hours } in &rows {
            table.row([
                name,
                &format!("{gpu_hours:.2}"),
                &format!("{:.1}%", 100.0 * gpu_hours / total),
            ]);
        }
        let from = days.first().map_or(now, Day::start).strftime("%F");
        format!("{table}\n\n{total:.2} GPU-hours from the start of {from}, UTC")
    };
    Ok(target.output.print_with(&rows, || text)?)
}
