use anyhow::Context;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use lattice_common::{
    api::{
        Caller, LatticeService, LatticeServiceSpec, Listening, Protocol, Replicas, ScalingMetric,
        ServicePort,
    },
    cluster::call,
    quantity::Quantity,
};
use lattice_controller::compile::{Workload, callers, service};

use super::{Shared, pair, print_resource};
use crate::target::Target;

#[derive(Debug, clap::Args)]
pub(crate) struct Serve {
    #[command(flatten)]
    shared: Shared,
    /// The port that it listens on
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// An HTTP path to probe [default: /health for vLLM and TGI, else a TCP connection]
    #[arg(long, value_name = "PATH")]
    health_path: Option<String>,
    #[arg(long, default_value_t = 1, value_name = "N")]
    min_replicas: u32,
    /// Above the minimum, it is autoscaled
    #[arg(long, value_name = "N")]
    max_replicas: Option<u32>,
    /// Such as vllm_num_requests_waiting=5 or cpu=70
    #[arg(long, value_name = "METRIC=TARGET", value_parser = pair, requires = "max_replicas")]
    scale_on: Vec<(String, String)>,
    /// Who may call it: NAMESPACE, NAMESPACE/LABEL=VALUE[,…] or a CIDR
    #[arg(long, value_name = "CALLER", value_parser = caller)]
    allow_from: Vec<Caller>,
}

fn caller(text: &str) -> Result<Caller, &'static str> {
    let (first, labels) = text.split_once('/').unwrap_or((text, ""));
    if first.parse::<std::net::IpAddr>().is_ok() {
        return Ok(Caller { cidr: Some(text.to_owned()), ..Caller::default() });
    }
    let pod_labels =
        labels.split(',').filter(|label| !label.is_empty()).map(pair).collect::<Result<_, _>>();
    let pod_labels =
        pod_labels.map_err(|_| "expected NAMESPACE, NAMESPACE/LABEL=VALUE or a CIDR")?;
    Ok(Caller { namespace: Some(first.to_owned()), pod_labels, ..Caller::default() })
}

impl Serve {
    fn service(&self, namespace: Option<&str>) -> LatticeService {
        let (shared, port) = (
            &self.shared,
            ServicePort { port: self.port, target_port: None, protocol: Protocol::Tcp },
        );
        let metric = |(metric, target): &(String, String)| ScalingMetric {
            metric: metric.clone(),
            target: Quantity(target.clone()),
        };
        let mut service = LatticeService::new(
            &shared.name,
            LatticeServiceSpec {
                containers: shared.containers("server"),
                gpu: shared.gpu(),
                replicas: Replicas {
                    min: self.min_replicas,
                    max: self.max_replicas,
                    autoscaling: self.scale_on.iter().map(metric).collect(),
                },
                service: Some(Listening {
                    ports: [("http".to_owned(), port)].into(),
                    health_path: self.health_path.clone(),
                }),
                mesh: shared.no_mesh.then_some(false),
                allow_from: self.allow_from.clone(),
                models: shared.models.clone(),
                attachments: shared.attachments.clone(),
                image_pull_secrets: shared.pull_secrets(),
                volumes: shared.pod.volumes(),
                service_account_name: shared.pod.service_account.clone(),
                ..LatticeServiceSpec::default()
            },
        );
        service.metadata.labels = shared.labels();
        service.metadata.namespace = namespace.map(str::to_owned);
        service
    }

    pub(crate) async fn run(&self, target: &Target) -> anyhow::Result<()> {
        let (mut wanted, mut platform) =
            (self.service(target.namespace.as_deref()), self.shared.willing_cluster());
        service::check(&wanted, &platform)?;
        let mut knows_the_cluster = false;
        if self.shared.dry_run {
            print_resource(&wanted, target.output)?;
        } else {
            let (client, name) = (target.client().await?, &self.shared.name);
            let api = Api::<LatticeService>::namespaced(client.clone(), target.namespace(&client));
            wanted.spec.owner = match call(api.get_opt(name))
                .await
                .with_context(|| format!("cannot read service {name}"))?
            {
                Some(stored) => stored.spec.owner,
                None => crate::target::who_am_i(&client).await?,
            };
            let applied = call(api.patch(
                name,
                &PatchParams::apply("lattice").force(),
                &Patch::Apply(&wanted),
            ))
            .await;
            wanted = applied.with_context(|| format!("cannot apply service {name}"))?;
            target.output.print_with(&wanted, || {
                format!(
                    "latticeservice/{name} applied, at {}",
                    service::address(&wanted).unwrap_or_default()
                )
            })?;
            // A tenant may not be allowed to read it.
            if let Ok(oldest) = crate::target::cluster_in_force(&client).await {
                (platform.spec.network, knows_the_cluster) =
                    (oldest.map(|cluster| cluster.spec.network).unwrap_or_default(), true);
            }
        }
        let besides = if knows_the_cluster {
            ""
        } else {
            " (besides callers that the LatticeCluster allows for every service)"
        };
        match callers(&Workload::from(&wanted), &platform).as_slice() {
            [] => lattice_common::output::tell(&format!(
                "Who can call it: nobody{besides}. Name callers with --allow-from."
            )),
            allowed => lattice_common::output::tell(&format!(
                "Who can call it: {}{besides}.",
                allowed.join("; ")
            )),
        }
        if wanted.spec.mesh.is_none()
            && wanted.spec.allow_from.iter().any(|caller| caller.cidr.is_some())
        {
            lattice_common::output::tell(
                "note: where the cluster has a mesh, callers outside it are refused whatever their address; see --no-mesh",
            );
        }
        Ok(())
    }
}
