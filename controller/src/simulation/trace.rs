//! Jobs as rows of a CSV file.

use std::{collections::HashMap, ops::RangeInclusive};

use anyhow::{Context, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use lattice_common::{document::to_text, text::shortened};
use serde::Serialize;

use crate::admission::Policy;

const REQUIRED: [&str; 6] = ["name", "submit", "duration", "workers", "gpus", "timeout"];
const OPTIONAL: [&str; 3] = ["queue", "priority", "preemptible"];
const DEFAULT_QUEUE: &str = "default";
/// Times may count from 1970, so this reaches past the year 2200.
pub(super) const MOST_SECONDS: i64 = 8_000_000_000;

/// Times are in seconds.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TraceJob {
    pub name: String,
    pub submit: i64,
    pub duration: i64,
    pub workers: u32,
    /// Of each worker.
    pub gpus: u32,
    pub timeout: Option<i64>,
    pub queue: Option<String>,
    pub priority: i32,
    pub preemptible: bool,
}

#[derive(Debug, Default)]
pub struct Trace {
    pub(super) jobs: Vec<TraceJob>,
    /// Where each job is, such as `jobs.csv:7`.
    places: Vec<String>,
}

struct Row<'a> {
    columns: &'a HashMap<String, usize>,
    cells: &'a StringRecord,
}

impl Row<'_> {
    fn text(&self, column: &str) -> Option<&str> {
        self.cells.get(*self.columns.get(column)?).filter(|cell| !cell.is_empty())
    }

    /// A spreadsheet may write 3600 as 3600.00 or 3.6E+03. Parts of a second are rounded.
    #[allow(clippy::cast_possible_truncation, reason = "the range is checked")]
    fn number(&self, column: &str, range: RangeInclusive<i64>) -> anyhow::Result<Option<i64>> {
        let Some(text) = self.text(column) else { return Ok(None) };
        let is_time = ["submit", "duration", "timeout"].contains(&column);
        let value = text.parse::<f64>().ok().filter(|value| value.is_finite());
        let whole =
            value.filter(|value| is_time || value.fract() == 0.0).map(|value| value.round() as i64);
        whole.filter(|value| range.contains(value)).map(Some).with_context(|| {
            let kind = if is_time { "a number of seconds" } else { "a whole number" };
            let (least, most) = range.into_inner();
            format!("{column}: `{}` is not {kind} from {least} to {most}", shortened(text, 40))
        })
    }

    fn job(&self) -> anyhow::Result<TraceJob> {
        let required = |column: &str, range| {
            self.number(column, range)?.with_context(|| format!("{column} is empty"))
        };
        let preemptible = self.text("preemptible").unwrap_or("false");
        Ok(TraceJob {
            name: self.text("name").context("name is empty")?.to_owned(),
            submit: required("submit", 0..=MOST_SECONDS)?,
            duration: required("duration", 0..=MOST_SECONDS / 20)?,
            workers: required("workers", 1..=10_000)?.try_into()?,
            gpus: required("gpus", 1..=64)?.try_into()?,
            timeout: self.number("timeout", 0..=MOST_SECONDS)?.filter(|seconds| *seconds > 0),
            queue: self.text("queue").map(str::to_owned),
            priority: self
                .number("priority", i32::MIN.into()..=i32::MAX.into())?
                .unwrap_or(0)
                .try_into()?,
            preemptible: preemptible.to_lowercase().parse().map_err(|_| {
                anyhow!("preemptible: `{}` is not true or false", shortened(preemptible, 40))
            })?,
        })
    }
}

fn columns(header: &StringRecord) -> anyhow::Result<HashMap<String, usize>> {
    let mut columns = HashMap::new();
    for (place, name) in header.iter().map(str::to_lowercase).enumerate() {
        let is_read = REQUIRED.contains(&name.as_str()) || OPTIONAL.contains(&name.as_str());
        ensure!(
            columns.insert(name.clone(), place).is_none() || !is_read,
            "two columns are named {name}"
        );
    }
    if let Some(missing) = REQUIRED.iter().find(|name| !columns.contains_key(**name)) {
        bail!(
            "there is no column {missing} in `{}`; the first row must name {}, separated by commas and not by semicolons or tabs",
            shortened(&header.iter().collect::<Vec<_>>().join(","), 80),
            REQUIRED.join(",")
        );
    }
    Ok(columns)
}

impl Trace {
    pub fn parse(origin: &str, bytes: &[u8]) -> anyhow::Result<Self> {
        let text = to_text(bytes).map_err(|(row, why)| anyhow!("{origin}:{row}: {why}"))?;
        // The reader counts only line feeds, and skips empty lines without a word.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .from_reader(text.as_bytes());
        let (mut trace, mut header, mut rows) = (Self::default(), None, HashMap::new());
        for cells in reader.into_records() {
            let cells = cells.with_context(|| origin.to_owned())?;
            let row = cells.position().map_or(Ok(1), |position| {
                let skipped =
                    text[position.byte().try_into()?..].bytes().take_while(|byte| *byte == b'\n');
                anyhow::Ok(position.line() + u64::try_from(skipped.count())?)
            })?;
            let place = format!("{origin}:{row}");
            if cells.iter().all(str::is_empty) {
                continue;
            }
            let Some((columns, width)) = &header else {
                header = Some((columns(&cells).context(place)?, cells.len()));
                continue;
            };
            let fits = cells.len() >= *width && cells.iter().skip(*width).all(str::is_empty);
            ensure!(
                fits,
                "{place}: the row has {} cells, and the first row has {width}",
                cells.len()
            );
            let job = Row { columns, cells: &cells }.job().with_context(|| place.clone())?;
            let is_sum = ["total", "totals", "sum"].contains(&job.name.to_lowercase().as_str());
            ensure!(
                !is_sum,
                "{place}: name: `{}` looks like a row of sums; remove it, or rename the job",
                job.name
            );
            if let Some(first) = rows.insert(job.name.clone(), row) {
                bail!("{place}: name: row {first} is named {} too", shortened(&job.name, 80));
            }
            trace.jobs.push(job);
            trace.places.push(place);
        }
        ensure!(
            header.is_some(),
            "{origin} is empty; its first row must name {}",
            REQUIRED.join(",")
        );
        ensure!(!trace.jobs.is_empty(), "{origin} has no jobs");
        Ok(trace)
    }

    pub fn csv(jobs: &[TraceJob]) -> anyhow::Result<String> {
        let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
        writer.write_record(REQUIRED.iter().chain(&OPTIONAL))?;
        jobs.iter().try_for_each(|job| writer.serialize(job))?;
        Ok(String::from_utf8(writer.into_inner()?)?)
    }

    /// The default settings, with a queue that may borrow for each that the trace names.
    pub fn open_policy(&self) -> anyhow::Result<Policy> {
        let names = self.jobs.iter().map(|job| job.queue.as_deref().unwrap_or(DEFAULT_QUEUE));
        let names: std::collections::BTreeSet<_> = names.collect();
        let queues: Vec<_> =
            names.iter().map(|name| serde_json::json!({"name": name, "borrow": true})).collect();
        Ok(Policy::parse(serde_json::json!({"queues": queues}).to_string())?)
    }

    /// Each job's place in the policy.
    pub(super) fn queues(&self, policy: &Policy) -> anyhow::Result<Vec<usize>> {
        let only = (policy.queues.len() == 1).then(|| policy.queues[0].name.as_str());
        let fallback = policy.default_queue.as_deref().or(only).unwrap_or(DEFAULT_QUEUE);
        let queue = |(job, place): (&TraceJob, &String)| match &job.queue {
            Some(name) => policy.queue(name).with_context(|| {
                format!("{place}: queue: the policy has no queue {}", shortened(name, 80))
            }),
            None => policy.queue(fallback).with_context(|| {
                format!("{place}: the job names no queue, and the policy has no defaultQueue")
            }),
        };
        self.jobs.iter().zip(&self.places).map(queue).collect()
    }
}
