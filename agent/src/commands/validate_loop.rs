//! `node-validate --interval`: a pass on every tick, on new orders and on news in the kernel log.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lattice_common::{
    api::RepairMark,
    daemon::{Readiness, stop_signal},
    duration::between,
    output::Outcome,
    text::with_causes,
    verdict::Verdict,
};
use prometheus::Registry;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    gate::GateFile,
    validate::{Link, Options},
};
use crate::{
    assessment::Assessment,
    cluster::NodeInputs,
    kernel_log::KmsgWatcher,
    metrics::Metrics,
    repair::Repairer,
    validator::{Probed, Validator},
};

/// How often the kernel log is read when no bell rings.
const LOG_PERIOD: Duration = Duration::from_secs(1);
/// Between two readings of a chatty log.
const LOG_REST: Duration = Duration::from_millis(5);
/// Lets the label go out before the disk and the probe take our one thread.
const HEAD_START: Duration = Duration::from_millis(30);
/// How long the first pass waits for the cluster, so that a restart shows no false `unknown`.
const FIRST_ORDERS: Duration = Duration::from_secs(2);
/// Between the good checks of a node that has just been repaired, and that stands idle until it has them.
const AFTER_A_REPAIR: Duration = Duration::from_secs(2);

struct Loop {
    validator: Validator,
    repairer: Option<Repairer>,
    kmsg_watcher: Option<KmsgWatcher>,
    interval: Duration,
    inputs: Option<watch::Receiver<NodeInputs>>,
    assessments: watch::Sender<Option<Arc<Assessment>>>,
    gate: Option<GateFile>,
    metrics: Metrics,
    readiness: Readiness,
}

pub(super) async fn run(
    options: &Options,
    interval: Duration,
    mut validator: Validator,
    link: Option<Link>,
    gate: Option<GateFile>,
) -> anyhow::Result<Outcome> {
    let stop = stop_signal()?;
    let host_name = || options.probe.host.host().ok()?.value("proc/sys/kernel/hostname");
    let node = link.as_ref().map(|link| link.node.clone()).or_else(host_name).unwrap_or_default();
    let (registry, readiness) =
        (Registry::new(), Readiness::new(Some("the first check".to_owned())));
    let metrics = Metrics::register(&registry, node)?;
    options.endpoint.serve(registry, &readiness).await?;
    validator.recover_after(options.recovery_checks);
    let assessments = watch::Sender::default();
    let (mut inputs, mut repairer) = (None, None);
    if let Some(mut link) = link {
        link.inputs(FIRST_ORDERS).await;
        let max_age = 2 * (interval + options.probe.probe_timeout) + Duration::from_secs(10);
        tokio::spawn(link.publisher.run(
            assessments.subscribe(),
            link.watches.published,
            max_age,
            readiness.clone(),
        ));
        inputs = Some(link.watches.inputs);
        repairer = link.repairer;
    }
    validator.repair = repairer.as_ref().map(Repairer::report);
    let passes = Loop {
        kmsg_watcher: validator.kmsg_watcher(),
        validator,
        repairer,
        interval,
        inputs,
        assessments,
        gate,
        metrics,
        readiness,
    };
    // Stopping changes nothing in the cluster: the Lease outlasts a restart.
    tokio::select! {
        () = stop => {}
        () = passes.run() => {}
    }
    Ok(Outcome::Done)
}

async fn log_may_have_grown(watcher: Option<&KmsgWatcher>) {
    let rings = async {
        match watcher {
            Some(watcher) => watcher.rings().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        Ok(()) = rings => {}
        () = sleep(LOG_PERIOD) => {}
    }
}

impl Loop {
    async fn run(mut self) {
        let (mut tick, mut last_said) = (Instant::now(), None);
        loop {
            let scheduled = Instant::now() >= tick;
            if scheduled {
                tick = Instant::now() + self.interval;
            }
            let inputs = self.inputs.as_mut().map(|inputs| inputs.borrow_and_update().clone());
            let (probed, mut has_news) = self.probe(inputs.as_ref()).await;
            let assessment =
                Arc::new(self.validator.assess(probed, inputs.as_ref(), scheduled).await);
            let report = &assessment.report;
            if last_said.replace((report.verdict, report.message.clone())) != last_said {
                tracing::info!(verdict = %report.verdict, reason = report.message, notes = ?assessment.notes, "judged this node");
            }
            self.announce(&assessment, inputs.as_ref());
            let mark = inputs.as_ref().and_then(|inputs| RepairMark::on(inputs.node.as_ref()?));
            if let Some(repairer) = &mut self.repairer {
                has_news |= repairer.advance(mark.as_ref(), &mut self.validator).await;
            }
            if report.verdict != Verdict::Compliant && mark.is_some_and(|mark| mark.is_under_way())
            {
                tick = tick.min(Instant::now() + AFTER_A_REPAIR);
            }
            let expiry = assessment
                .expires
                .map(|at| Instant::now() + between(Timestamp::now(), at).min(self.interval));
            if !has_news {
                self.wait(expiry.map_or(tick, |expiry| expiry.min(tick))).await;
            }
        }
    }

    /// Also returns whether the kernel log had news meanwhile, which the probe may have missed.
    async fn probe(&mut self, inputs: Option<&NodeInputs>) -> (Probed, bool) {
        let mut probing = std::pin::pin!(self.validator.probe(inputs));
        let mut has_news = false;
        loop {
            tokio::select! {
                biased;
                probed = &mut probing => return (probed, has_news),
                () = log_may_have_grown(self.kmsg_watcher.as_ref()) => {}
            }
            has_news |= self.follow_log().await;
        }
    }

    /// Returns whether there was news.
    async fn follow_log(&mut self) -> bool {
        let has_news = self.validator.follow_log().await == Ok(true);
        if has_news {
            self.raise_alarm().await;
        } else {
            sleep(LOG_REST).await;
        }
        has_news
    }

    fn announce(&self, assessment: &Arc<Assessment>, inputs: Option<&NodeInputs>) {
        self.metrics.record(assessment);
        // A verdict reached without the cluster's recipes must open no gate and set no label.
        if let Some(awaited) = inputs.and_then(NodeInputs::awaited) {
            self.assessments.send_replace(None);
            self.readiness.send_replace(Some(awaited));
            return;
        }
        self.write_gate(assessment);
        self.assessments.send_replace(Some(assessment.clone()));
        if inputs.is_none() {
            self.readiness.send_replace(None);
        }
    }

    async fn wait(&mut self, until: Instant) {
        loop {
            let new_orders = async {
                match &mut self.inputs {
                    Some(inputs) => inputs.changed().await,
                    None => std::future::pending().await,
                }
            };
            let step_ended = async {
                match &self.repairer {
                    Some(repairer) => repairer.ended().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = sleep_until(until) => return,
                () = step_ended => return,
                Ok(()) = new_orders => return,
                () = log_may_have_grown(self.kmsg_watcher.as_ref()) => {}
            }
            if self.follow_log().await {
                return;
            }
        }
    }

    async fn raise_alarm(&mut self) {
        let inputs = self.inputs.as_ref().map(|inputs| inputs.borrow().clone());
        let is_heard = inputs.as_ref().is_none_or(|inputs| inputs.awaited().is_none());
        if let Some(assessment) =
            is_heard.then(|| self.validator.assess_news(inputs.as_ref())).flatten().map(Arc::new)
        {
            self.assessments.send_replace(Some(assessment.clone()));
            sleep(HEAD_START).await;
            self.write_gate(&assessment);
        }
    }

    fn write_gate(&self, assessment: &Assessment) {
        if let Some(Err(error)) = self.gate.as_ref().map(|gate| gate.write(assessment)) {
            tracing::warn!(error = with_causes(&error), "cannot write the gate's verdict");
        }
    }
}
