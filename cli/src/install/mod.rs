//! `lattice install`: `survey` the cluster, `plan` Lattice and each `add_on`, then run `helm` for each.
//! Every step can be repeated, so running it again resumes or upgrades.

mod add_on;
mod gates;
mod helm;
mod manage;
mod plan;
mod rollout;
mod survey;
pub(crate) mod uninstall;

use std::fmt::Debug;

use anyhow::{Context, bail};
use helm::{Chart, Helm, Release};
use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::wait::{await_condition, conditions::is_crd_established},
};
use lattice_common::{
    api::{self, LatticeCluster, RepairMode},
    cluster::{REQUEST_LIMIT, call},
    duration, output,
    source::Source,
    text::counted,
};
use plan::Plan;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use survey::Survey;

use crate::{files, prompt, target::Target};

const PLAIN_TRAFFIC: &str = "spec.compliance.allowUnencryptedTraffic";
const REPAIR_MODE: &str = "spec.repair.mode";

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The LatticeCluster
    #[arg(long = "filename", short, visible_alias = "file", value_name = "FILE")]
    file: Source,
    #[command(flatten)]
    choices: plan::Choices,
    /// On a cluster with no mesh: let workloads run unencrypted (true), or hold them (false)
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    allow_unencrypted_traffic: Option<bool>,
    /// Let every new GPU pod of this namespace wait for Lattice's queues, whatever its kind
    #[arg(long, value_name = "NAMESPACE")]
    manage: Vec<String>,
    /// Check, and print the plan and every chart's values; change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long each release may take to become ready
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = duration::parse)]
    timeout: std::time::Duration,
    /// Do not wait for a release's pods
    #[arg(long)]
    no_wait: bool,
}

pub(crate) async fn run(options: &Options, target: &Target) -> anyhow::Result<()> {
    let document = files::cluster_document(&options.file, target).await?;
    let (metadata, spec) = files::resource(&document)?;
    let mut cluster = LatticeCluster::new(metadata.name.as_deref().unwrap_or("gpu-cluster"), spec);
    let reached = async {
        let client = target.client().await?;
        anyhow::Ok((Survey::take(&client).await?, client))
    };
    let (survey, client) = match reached.await {
        Ok((survey, client)) => (survey, Some(client)),
        Err(error) if options.dry_run => {
            lattice_common::output::tell(&format!(
                "note: planning for an empty cluster: {error:#}"
            ));
            (Survey::default(), None)
        }
        Err(error) => return Err(error),
    };

    let allows = &mut cluster.spec.compliance.allow_unencrypted_traffic;
    let earlier =
        survey.cluster.as_ref().map(|stored| stored.spec.compliance.allow_unencrypted_traffic);
    let mut choice = options
        .allow_unencrypted_traffic
        .or(document.has(PLAIN_TRAFFIC).then_some(*allows))
        .or(earlier)
        .or(survey.has_mesh.then_some(false));
    if choice.is_none() && !options.dry_run {
        choice = prompt::confirm(
            "This cluster has no mesh. Let jobs and services run unencrypted? Otherwise they are held.",
        )?;
    }
    *allows = choice.unwrap_or(false);

    if !document.has(REPAIR_MODE) {
        choose_repair(&mut cluster, document.has("spec.repair"), &survey, !options.dry_run)?;
    }

    options.choices.record_skips(&mut cluster, &survey);
    let mut plan = options.choices.plan(&cluster, &target.system_namespace, &survey)?;
    // A dry run with no cluster cannot know whether these are needed.
    let missing = if client.is_some() { &mut plan.obstacles } else { &mut plan.notes };
    missing.extend(choice.is_none().then(|| format!("with no mesh, you must choose: set {PLAIN_TRAFFIC} to true or false, or give --allow-unencrypted-traffic")));
    if !options.choices.may_name_an_image() && survey.lattice_namespace().is_none() {
        let missing = if options.dry_run { &mut plan.notes } else { &mut plan.obstacles };
        missing.push(
            "no Lattice image is published; build the Containerfile, push it, and give --image"
                .to_owned(),
        );
    }
    let helm = Helm::find(&target.connection);
    let sizes = match &helm {
        Ok(helm) => rehearse(helm, &mut plan),
        Err(error) => {
            if options.dry_run { &mut plan.notes } else { &mut plan.obstacles }
                .push(error.to_string());
            Vec::new()
        }
    };
    let managed = match &client {
        Some(client) => {
            manage::choose(&options.manage, !options.dry_run, client, &survey, &mut plan).await?
        }
        None => Vec::new(),
    };
    if options.dry_run {
        let text = describe(&plan, &sizes)?;
        target.output.print_with(&plan, || text)?;
    }
    for note in &plan.notes {
        lattice_common::output::tell(&format!("note: {note}"));
    }
    if !plan.obstacles.is_empty() {
        bail!("nothing was changed:\n- {}", plan.obstacles.join("\n- "));
    }
    let Some(client) = client.filter(|_| !options.dry_run) else { return Ok(()) };
    carry_out(&plan, &survey, &cluster, &client, &helm?, options).await?;
    for namespace in &managed {
        manage::label(&client, namespace).await?;
    }
    Ok(())
}

/// For a file that names no mode: what is in force stays, and a first installation is offered repair.
fn choose_repair(
    cluster: &mut LatticeCluster,
    has_settings: bool,
    survey: &Survey,
    may_ask: bool,
) -> anyhow::Result<()> {
    let repair = &mut cluster.spec.repair;
    match survey.cluster.as_ref().map(|stored| &stored.spec.repair) {
        Some(stored) if has_settings => repair.mode = stored.mode,
        Some(stored) => *repair = stored.clone(),
        None if may_ask && survey.lattice_namespace().is_none() => {
            match prompt::confirm(
                "Let Lattice drain sick nodes, reset their GPUs and reboot them?",
            )? {
                Some(true) => repair.mode = RepairMode::Auto,
                Some(false) => {}
                None => output::tell(&format!(
                    "note: sick nodes wait for a person; {REPAIR_MODE}: auto repairs them"
                )),
            }
        }
        None => {}
    }
    Ok(())
}

/// Renders the charts that are at hand, so that a wrong value shows before anything is changed.
fn rehearse(helm: &Helm, plan: &mut Plan) -> Vec<Option<usize>> {
    let size = |release: &Release| match release.chart {
        Chart::Remote { .. } => None,
        _ => helm
            .render(release)
            .map_err(|error| plan.obstacles.push(format!("{}: {error}", release.name)))
            .ok(),
    };
    plan.releases.iter().map(size).collect()
}

fn describe(plan: &Plan, sizes: &[Option<usize>]) -> anyhow::Result<String> {
    let step = |(index, release): (usize, &Release)| {
        let Release { name, namespace, chart, values, .. } = release;
        let size = sizes
            .get(index)
            .copied()
            .flatten()
            .map(|size| format!(", {}", counted(size, "object")));
        Ok(format!(
            "# {}. {name} in namespace {namespace}: {chart}{}\n{}",
            index + 1,
            size.unwrap_or_default(),
            output::yaml(values)?
        ))
    };
    Ok(plan
        .releases
        .iter()
        .enumerate()
        .map(step)
        .collect::<anyhow::Result<Vec<_>>>()?
        .join("---\n"))
}

async fn carry_out(
    plan: &Plan,
    survey: &Survey,
    cluster: &LatticeCluster,
    client: &Client,
    helm: &Helm,
    options: &Options,
) -> anyhow::Result<()> {
    for crd in api::crds() {
        apply(Api::all(client.clone()), &crd).await?;
        let name = crd.name_any();
        let established = await_condition(Api::all(client.clone()), &name, is_crd_established());
        tokio::time::timeout(REQUEST_LIMIT * 6, established)
            .await
            .with_context(|| format!("the CRD {name} is not served"))??;
    }
    apply(Api::all(client.clone()), cluster).await?;
    let wait = (!options.no_wait).then(|| format!("{}s", options.timeout.as_secs().max(1)));
    for release in &plan.releases {
        let Release { name, namespace, .. } = release;
        lattice_common::output::tell(&format!("installing {name}"));
        // It is not ours to label, and Istio leaves it out by itself.
        if namespace != "kube-system" {
            apply(Api::all(client.clone()), &namespace_for(release)).await?;
            if !matches!(release.chart, Chart::BuiltIn) {
                apply(Api::namespaced(client.clone(), namespace), &critical_pods_quota()?).await?;
            }
        }
        let deployed = survey.release(namespace, name).and_then(|stored| stored.deployed);
        rollout::install(helm, client, release, deployed, wait.as_deref()).await?;
        output::print(&format!("{name} is installed in namespace {namespace}"))?;
    }
    Ok(())
}

fn namespace_for(release: &Release) -> Namespace {
    let mut namespace = Namespace::default();
    namespace.metadata.name = Some(release.namespace.clone());
    let out_of_the_mesh = [("istio.io/dataplane-mode", "none"), ("istio-injection", "disabled")];
    let privileged =
        release.needs_the_host.then_some(("pod-security.kubernetes.io/enforce", "privileged"));
    namespace.labels_mut().extend(
        out_of_the_mesh
            .into_iter()
            .chain(privileged)
            .map(|(key, value)| (key.to_owned(), value.to_owned())),
    );
    namespace
}

/// GKE allows the system priority classes only in a namespace that has one.
fn critical_pods_quota() -> serde_json::Result<ResourceQuota> {
    let critical = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical", "system-cluster-critical"]});
    serde_json::from_value(
        json!({"metadata": {"name": "lattice-critical-pods"}, "spec": {"hard": {"pods": "1M"}, "scopeSelector": {"matchExpressions": [critical]}}}),
    )
}

async fn apply<K>(api: Api<K>, object: &K) -> anyhow::Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned + Debug,
{
    let (name, params) = (object.name_any(), PatchParams::apply("lattice-install").force());
    let applied = call(api.patch(&name, &params, &Patch::Apply(object))).await;
    applied.map(drop).with_context(|| format!("cannot apply {} {name}", K::kind(&())))
}
