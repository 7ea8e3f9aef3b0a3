//! `lattice train --sweep`: one independent job for each combination of values.

use anyhow::ensure;
use kube::ResourceExt;
use lattice_common::api::{EnvVar, LatticeJob};

const SWEEP_LABEL: &str = "lattice.dev/sweep";
const MOST_RUNS: usize = 1_000;

/// Each axis is a variable, and its values separated by commas.
pub(super) fn runs(job: LatticeJob, axes: &[(String, String)]) -> anyhow::Result<Vec<LatticeJob>> {
    let name = job.name_any();
    let mut runs = vec![job];
    for (variable, values) in axes {
        let values: Vec<_> = values.split(',').collect();
        ensure!(runs.len() * values.len() <= MOST_RUNS, "a sweep has at most {MOST_RUNS} runs");
        let with = |run: &LatticeJob, value: &str| {
            let mut run = run.clone();
            for container in run.spec.containers.values_mut() {
                container.env.retain(|found| found.name != *variable);
                container.env.push(EnvVar {
                    name: variable.clone(),
                    value: Some(value.to_owned()),
                    value_from: None,
                });
            }
            run
        };
        runs = runs.iter().flat_map(|run| values.iter().map(|value| with(run, value))).collect();
    }
    for (number, run) in runs.iter_mut().enumerate().filter(|_| !axes.is_empty()) {
        run.metadata.name = Some(format!("{name}-{number}"));
        run.labels_mut().insert(SWEEP_LABEL.to_owned(), name.clone());
    }
    Ok(runs)
}
