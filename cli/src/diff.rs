//! `lattice diff`, in its three modes.

use anyhow::{bail, ensure};
use kube::{ResourceExt, core::SelectorExt};
use lattice_common::{
    api::parse_selector,
    judgement::Judgement,
    output::Outcome,
    recipe::{Evidence, RecipeFile},
    snapshot::{self, Readings, Snapshot, kubernetes},
    source::{Source, Sources},
    verdict::Status,
};
use lattice_controller::drift;

use crate::{fleet::Fleet, target::Target};

/// SRC is a path, -, an http(s) URL or cm://NAMESPACE/NAME.
#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// An AICR RecipeResult or a NodeRecipe. Alone, it is tried on the live fleet, changing nothing
    #[arg(long, short, value_name = "SRC", conflicts_with_all = ["baseline", "target"])]
    recipe: Option<Source>,
    /// The snapshot to judge by the recipe
    #[arg(long, short, value_name = "SRC", requires = "recipe")]
    snapshot: Option<Source>,
    /// The snapshot to compare from
    #[arg(long, short, value_name = "SRC", requires = "target")]
    baseline: Option<Source>,
    /// The snapshot to compare to
    #[arg(long, value_name = "SRC", requires = "baseline")]
    target: Option<Source>,
    /// Also show readings that change by themselves, such as counters and process ids
    #[arg(long, requires = "baseline")]
    include_volatile: bool,
    /// Exit with status 1 if anything is not compliant or differs
    #[arg(long)]
    fail_on_drift: bool,
}

pub(crate) async fn run(options: Options, cluster: &Target) -> anyhow::Result<Outcome> {
    let given = [&options.recipe, &options.snapshot, &options.baseline, &options.target];
    ensure!(
        given.iter().filter(|source| ***source == Some(Source::Stdin)).count() <= 1,
        "only one source can be read from stdin"
    );
    let (sources, format) = (Sources(cluster.connection.clone()), cluster.output);
    let drifted = match given {
        [Some(recipe), Some(snapshot), ..] => {
            let recipe = RecipeFile::load(recipe, &sources).await?.recipe;
            let readings = Snapshot::load(snapshot, &sources).await?.readings;
            let notes = recipe.weakness().map(str::to_owned).into_iter().collect();
            let judgement = Judgement::new(
                recipe.judge(Evidence::of_snapshot(&readings)),
                recipe.judge_components(&readings),
                notes,
            );
            format.print(&judgement)?;
            judgement.drifted()
        }
        [Some(recipe), ..] => preview(&RecipeFile::load(recipe, &sources).await?, cluster).await?,
        [.., Some(baseline), Some(target)] => {
            let (baseline, target) = (
                Snapshot::load(baseline, &sources).await?,
                Snapshot::load(target, &sources).await?,
            );
            let comparison =
                snapshot::compare(&baseline.readings, &target.readings, options.include_volatile);
            format.print(&comparison)?;
            !comparison.changes.is_empty()
        }
        _ => bail!("give --recipe, with or without --snapshot, or --baseline and --target"),
    };
    Ok(Outcome::refused_if(drifted && options.fail_on_drift))
}

async fn preview(file: &RecipeFile, target: &Target) -> anyhow::Result<bool> {
    let client = target.client().await?;
    let (fleet, selector) =
        (Fleet::read(&client).await?, parse_selector(file.node_selector.as_ref())?);
    let mut nodes = fleet.gpu_nodes();
    nodes.retain(|(member, _)| selector.matches(member.node.labels()));
    let cluster = if file.recipe.needs_cluster_readings() {
        kubernetes::cluster_wide(&client, fleet.nodes.iter().map(|node| &**node)).await
    } else {
        Readings::default()
    };
    let mut report = drift::compare(&nodes, Some(&file.recipe), &cluster).report;

    if report.findings.iter().any(|finding| {
        finding.check.status == Status::Unknown
            && lattice_common::snapshot::section::is_on_demand(&finding.check.name)
    }) {
        let note = "agents report only the sysctls and unit properties that a recipe names; apply this one with mode: audit to have them read";
        report.notes.push(note.to_owned());
    }
    target.output.print_with(&report, || drift::report_table(&report))?;
    Ok(report.drifted())
}
