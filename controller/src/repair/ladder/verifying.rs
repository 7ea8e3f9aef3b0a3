//! The proof before a node returns: its agent's verdict, and then each check in turn.

use std::{collections::BTreeSet, time::Duration};

use lattice_common::{
    api::{
        CheckOutcome, CheckResult, CheckRun, NodeRepair, RepairAction, RepairCheck, RepairPhase,
        RepairReason, stored_time,
    },
    duration::{after, between, brief},
    text::{listed, shortened},
    verdict::{Check, Verdict},
};

use super::{IS_PARTNER, Ladder};
use crate::repair::{
    Site,
    check_pod::{self, PodState},
    due,
    history::{self, Cause},
    output::{self, Judged},
    settings::timeout,
};

/// Time for links and the fabric to come up again after a step.
const RECOVERING: Duration = Duration::from_secs(45);

impl<'a> Ladder<'a, '_> {
    pub(super) fn verify(&mut self, checking: &mut BTreeSet<&'a str>) {
        let is_settled = self.status.steps.is_empty() || self.waited() >= RECOVERING;
        let is_certain = |fault: &&&Check| is_settled || fault.fatal || fault.count.is_some();
        if let Some(fault) = self.faults.iter().find(is_certain) {
            return self.answer_fault(&fault.problem());
        }
        if let Some(run) = self.status.running.clone() {
            return self.follow(&run);
        }
        if let Some(result) = self.conclusive_failure() {
            return self.answer_result(&result);
        }
        if !self.site.is_proven() {
            return self.await_verdict();
        }
        if let Some(action) = self.unforgotten() {
            return self.hand_over(action);
        }
        // In `fence` mode a person mends the node, and its agent's verdict is the proof.
        let is_only_fenced =
            self.cause == Cause::Fault && self.status.steps.is_empty() && self.status.runs == 0;
        if self.settings.has_idle_checks && !is_only_fenced {
            let why = format!("Its checks cannot run, since repair.mode is {}", self.settings.mode);
            return self.call_a_person(RepairReason::CheckNotRun, &why);
        }
        let has_passed = |check: &RepairCheck| {
            self.results_of(check).any(|result| result.outcome == CheckOutcome::Passed)
        };
        let is_wanted = |check: &&RepairCheck| {
            let is_due =
                self.cause != Cause::Schedule || due::is_due(check, self.history, self.now);
            is_due && !has_passed(check) && self.overview.applies(check, self.site)
        };
        match self.settings.checks.iter().find(is_wanted) {
            Some(check) => self.begin(check, checking),
            None => self.succeed(self.proof()),
        }
    }

    fn proof(&self) -> String {
        let passed =
            self.status.checks.iter().filter(|result| result.outcome == CheckOutcome::Passed);
        let passed = listed(passed.map(|result| &result.name), 8);
        let after = self.status.steps.last().map(|step| format!(" after a {}", step.action));
        let checks = (!passed.is_empty()).then(|| format!(", and passed {passed}"));
        format!("the node is compliant{}{}", after.unwrap_or_default(), checks.unwrap_or_default())
    }

    fn answer_fault(&mut self, problem: &str) {
        let Some(action) = self.needed() else { return };
        let needs_agent = matches!(action, RepairAction::Reset | RepairAction::Reboot);
        if !self.status.steps.is_empty() && needs_agent {
            self.fail_step(&format!("afterwards {problem}"));
        } else if !needs_agent {
            self.hand_over(action);
        } else if self.cause == Cause::Person {
            self.call_a_person(RepairReason::CheckFailed, "It still has a fault");
        } else {
            self.drain_for(action, problem);
        }
    }

    fn await_verdict(&mut self) {
        let standing = &self.site.node.standing;
        let checks = self.site.report().map_or(&[][..], |report| &report.checks);
        let has_drifted = standing.verdict == Verdict::NonCompliant
            && !checks.iter().any(|check| check.is_health() && check.blocks());
        let why =
            if standing.reason.is_empty() { "its kubelet is not ready" } else { &standing.reason };
        if self.waited() > if has_drifted { RECOVERING } else { self.settings.reboot_timeout } {
            self.call_a_person(
                RepairReason::NotCompliant,
                &format!("It has not become compliant: {why}"),
            );
        } else {
            self.say(format!("waiting for the node to be compliant: {why}"));
        }
    }

    fn results_of(&self, check: &RepairCheck) -> impl Iterator<Item = &CheckResult> {
        self.status.checks.iter().filter(move |result| result.name == check.name)
    }

    /// A pair that fails once may have failed for its partner.
    fn conclusive_failure(&self) -> Option<CheckResult> {
        let last = self.status.checks.last()?;
        let tries = self.results_of(self.settings.check(&last.name)?).count();
        let is_conclusive = match last.outcome {
            CheckOutcome::Passed => false,
            CheckOutcome::Failed => last.partner.is_none() || tries > 1,
            CheckOutcome::NotRun => true,
        };
        is_conclusive.then(|| last.clone())
    }

    fn answer_result(&mut self, result: &CheckResult) {
        let CheckResult { name, message, .. } = result;
        let was_in_service = matches!(self.cause, Cause::Schedule | Cause::Suspect)
            && self.status.findings.is_empty();
        if result.outcome == CheckOutcome::Failed {
            let why = format!("check {name} failed: {message}");
            if self.status.steps.is_empty() {
                self.call_a_person(RepairReason::CheckFailed, &format!("Its {why}"));
            } else {
                self.fail_step(&format!("afterwards {why}"));
            }
        } else if was_in_service {
            self.succeed(format!(
                "the node stays in service, but check {name} could not run: {message}"
            ));
        } else {
            self.status.checks_digest = Some(self.settings.checks_digest());
            self.call_a_person(
                RepairReason::CheckNotRun,
                &format!("Its check {name} could not run: {message}"),
            );
        }
    }

    /// It is idle, and in service or awaiting its own checks.
    fn can_partner(&self, other: &Site<'_>) -> bool {
        let is_available =
            match self.overview.histories[other.name()].current().map(NodeRepair::phase) {
                None | Some(RepairPhase::Pending) => !other.is_fenced(),
                Some(phase) => phase == RepairPhase::Verifying,
            };
        is_available && other.is_idle() && other.is_usable()
    }

    /// One that has passed comes first.
    fn partner(&self, check: &RepairCheck, checking: &BTreeSet<&str>) -> Option<&'a str> {
        let was_tried = |node: &str| {
            self.results_of(check).any(|result| result.partner.as_deref() == Some(node))
        };
        let is_free = |other: &&Site<'_>| {
            self.can_partner(other) && !checking.contains(other.name()) && !was_tried(other.name())
        };
        let free = self.overview.like_nodes(self.site).filter(is_free).map(Site::name);
        free.min_by_key(|node| !self.overview.has_passed(node, &check.name))
    }

    fn begin(&mut self, check: &'a RepairCheck, checking: &mut BTreeSet<&'a str>) {
        let node = self.site.name();
        if checking.contains(node) {
            self.restart_clock_now_and_then();
            return self.say(IS_PARTNER);
        }
        let partner = check.pair.then(|| self.partner(check, checking)).flatten();
        if check.pair && partner.is_none() {
            return self.await_partner(check);
        }
        checking.extend(partner.into_iter().chain([node]));
        self.status.runs += 1;
        self.status.running =
            Some(CheckRun { name: check.name.clone(), partner: partner.map(str::to_owned) });
        self.restart_clock();
        let with = partner.map(|partner| format!(" with {partner}")).unwrap_or_default();
        self.say(format!("running check {}{with}", check.name));
    }

    /// So that this wait, which has a deadline of its own, does not use up the next.
    fn restart_clock_now_and_then(&mut self) {
        if self.waited() > RECOVERING {
            self.restart_clock();
        }
    }

    fn await_partner(&mut self, check: &'a RepairCheck) {
        let first = self.results_of(check).next().cloned();
        let is_hopeless =
            self.overview.like_nodes(self.site).count() <= usize::from(first.is_some());
        if !is_hopeless
            && self.cause != Cause::Schedule
            && self.waited() <= self.settings.drain_timeout
        {
            return self.say(format!("waiting for an idle partner for check {}", check.name));
        }
        let judged = match first.and_then(|first| Some((first.partner?, first.message))) {
            Some((partner, why)) if self.overview.has_passed(&partner, &check.name) => {
                Judged::failed(format!("{why}, with {partner}, which had passed"))
            }
            Some((partner, why)) => Judged::not_run(format!(
                "no third node was idle to tell whether it or {partner} is at fault: {why}"
            )),
            None => Judged::not_run("no node like it was idle to be its partner"),
        };
        self.record(check, None, judged);
    }

    fn follow(&mut self, run: &CheckRun) {
        let partner = run.partner.as_deref().map(|node| self.overview.input.sites.get(node));
        let has_lost_partner =
            partner.is_some_and(|site| site.is_none_or(|site| !self.can_partner(site)));
        let Some(check) = self.settings.check(&run.name).filter(|_| !has_lost_partner) else {
            self.status.running = None;
            return;
        };
        let ranks = 0..=usize::from(run.partner.is_some());
        let pods: Vec<_> = ranks
            .map(|rank| (self.overview.input.pod)(&check_pod::name(self.repair, rank)))
            .collect();
        let Some(mut judged) = self.judge(check, &pods) else { return };
        let earlier = self.results_of(check).filter_map(|result| result.partner.as_ref());
        let partners: Vec<_> = earlier.chain(&run.partner).collect();
        // With no measurement and no good partner, the check itself may be what is broken.
        let is_unfounded = partners.len() > 1
            && judged.outcome == CheckOutcome::Failed
            && judged.bandwidth.is_none()
            && !partners.iter().any(|partner| self.overview.has_passed(partner, &check.name));
        if is_unfounded {
            judged = Judged::not_run(format!(
                "it failed with two partners, neither of which has ever passed: {}",
                judged.message
            ));
        }
        self.record(check, run.partner.clone(), judged);
    }

    /// The first pod reports, and either can fail the run.
    fn judge(&self, check: &'a RepairCheck, pods: &[PodState]) -> Option<Judged> {
        let of_pod = |(rank, pod): (usize, &PodState)| match pod {
            PodState::Ended(exit) if rank == 0 || exit.code != 0 => {
                Some(output::judge(check, exit))
            }
            _ => None,
        };
        let judged: Vec<_> = pods.iter().enumerate().filter_map(of_pod).collect();
        if let Some(bad) = judged.iter().find(|judged| judged.outcome != CheckOutcome::Passed) {
            return Some(bad.clone());
        }
        if pods.iter().all(|pod| matches!(pod, PodState::Ended(_))) {
            let passed = judged.into_iter().next()?;
            let slowness = passed
                .bandwidth
                .and_then(|found| self.overview.slowness(&check.name, self.site, found));
            return Some(slowness.map_or(passed.clone(), |why| Judged {
                bandwidth: passed.bandwidth,
                ..Judged::failed(why)
            }));
        }
        let (limit, since) = (timeout(check), history::time(self.status.since.as_ref()));
        let waiting = pods
            .iter()
            .find_map(|pod| if let PodState::Waiting(why) = pod { Some(why) } else { None });
        if let Some(why) = waiting {
            let why = why.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            return (self.waited() > limit).then(|| {
                Judged::not_run(format!("its pod did not start within {}{why}", brief(limit)))
            });
        }
        // By its node's clock, which may be wrong.
        let started = pods.iter().filter_map(PodState::started).max().unwrap_or(since);
        let ran = between(started.clamp(since, after(since, limit)), self.now);
        let why = format!("it did not end within {}", brief(limit));
        // A broken fabric shows as a hang.
        (ran > limit).then(|| if check.pair { Judged::failed(why) } else { Judged::not_run(why) })
    }

    fn record(&mut self, check: &RepairCheck, partner: Option<String>, judged: Judged) {
        let Judged { outcome, bandwidth, message } = judged;
        self.say(format!("check {}: {outcome}", check.name));
        let (name, time, message) =
            (check.name.clone(), stored_time(self.now), shortened(&message, 500));
        self.status.checks.push(CheckResult { name, partner, outcome, time, bandwidth, message });
        self.status.running = None;
        self.restart_clock();
    }
}
