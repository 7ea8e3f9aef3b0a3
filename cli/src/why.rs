//! `lattice why`. It reads the workload and the queues' summary, so one namespace's rights are enough.

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::{
    api::{JobPhase, LatticeJob, LatticeJobSpec},
    text::counted,
};
use serde::Serialize;

use crate::{
    gangs,
    target::{Found, Named, Target},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Answer {
    name: String,
    pub(crate) phase: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jobs_ahead: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    estimated_start: Option<Timestamp>,
    /// When it should start, or why that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    outlook: Option<String>,
    /// How its last attempt ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    earlier: Option<String>,
}

pub(crate) async fn run(named: &Named, target: &Target) -> anyhow::Result<()> {
    let client = target.client().await?;
    let namespace = target.namespace(&client);
    let answer = match named.find(&client, namespace).await {
        Ok(found) => answer(&found, target, &client).await,
        Err(error) => about_gang(named, target, &client).await?.ok_or(error)?,
    };
    Ok(target.output.print_with(&answer, || answer.sentence())?)
}

pub(crate) async fn answer(found: &Found, target: &Target, client: &kube::Client) -> Answer {
    let mut answer = match found {
        Found::Job(job) => about_job(job, target, client).await,
        Found::Service(service) => {
            let (name, status) = (service.name_any(), service.status.clone().unwrap_or_default());
            Answer {
                name,
                phase: status.phase.to_string(),
                message: status.message,
                queue: None,
                jobs_ahead: None,
                estimated_start: None,
                outlook: None,
                earlier: None,
            }
        }
    };
    if answer.message.is_empty() {
        answer.message =
            "the controller has not seen it yet; is lattice-controller running?".into();
    }
    answer
}

/// Of several gangs of one owner, one that waits.
async fn about_gang(
    named: &Named,
    target: &Target,
    client: &kube::Client,
) -> anyhow::Result<Option<Answer>> {
    let (kind, name) = named.kind_and_name();
    let all = gangs::list(client, Some(target.namespace(client)), Some(&name)).await?;
    let of_kind = all.into_iter().filter(|gang| {
        kind.is_empty() || gang.spec.kind.eq_ignore_ascii_case(kind.trim_end_matches('s'))
    });
    let Some(gang) = of_kind.min_by_key(|gang| {
        gang.status.as_ref().is_some_and(|status| status.phase == JobPhase::Running)
    }) else {
        return Ok(None);
    };
    let mut job = LatticeJob::new(&gangs::title(&gang), LatticeJobSpec::default());
    job.metadata.uid = gang.metadata.name;
    job.status = gang.status;
    Ok(Some(about_job(&job, target, client).await))
}

async fn about_job(job: &LatticeJob, target: &Target, client: &kube::Client) -> Answer {
    let status = job.status.clone().unwrap_or_default();
    // In a long queue, the summary knows a job before its own status does.
    let is_unwritten = job.status.is_none() && job.spec.gpu.is_some();
    let earlier = status.last_ending.map(|ending| ending.message);
    let mut answer = Answer {
        name: job.name_any(),
        phase: status.phase.to_string(),
        message: status.message,
        queue: status.queue,
        jobs_ahead: None,
        estimated_start: None,
        outlook: None,
        earlier,
    };
    if status.admission.is_none()
        && (matches!(status.phase, JobPhase::Queued | JobPhase::Preempted) || is_unwritten)
        && status.reason != "Kueue"
    {
        match target.summary(client).await {
            Ok(summary) => {
                if let Some((ahead, reason)) = summary.about(&job.uid().unwrap_or_default()) {
                    answer.jobs_ahead = Some(ahead);
                    answer.estimated_start = summary.start_time(ahead);
                    answer.outlook = summary.start(ahead, Timestamp::now());
                    if is_unwritten {
                        answer.phase = JobPhase::Queued.to_string();
                    }
                    answer.message = reason.map_or(answer.message, str::to_owned);
                }
            }
            Err(error) => {
                lattice_common::output::tell(&format!(
                    "note: this is the job's own status, which may be older: {error:#}"
                ));
            }
        }
    }
    answer
}

impl Answer {
    pub(crate) fn sentence(&self) -> String {
        let queue =
            self.queue.as_ref().map(|queue| format!(" in queue {queue}")).unwrap_or_default();
        let ahead = match self.jobs_ahead {
            None => String::new(),
            Some(0) => "; no job is ahead".to_owned(),
            Some(1) => "; 1 job is ahead".to_owned(),
            Some(jobs) => format!("; {} are ahead", counted(jobs, "job")),
        };
        let earlier = self.earlier.as_ref().filter(|earlier| !self.message.contains(*earlier));
        let earlier = earlier.map(|how| format!("\nIts attempt before: {how}")).unwrap_or_default();
        let outlook = self.outlook.as_ref().map(|when| format!("\n{when}.")).unwrap_or_default();
        format!("{} is {}{queue}: {}{ahead}{outlook}{earlier}", self.name, self.phase, self.message)
    }
}
