//! The clock of a simulation: it moves from event to event, and runs the planner after each.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use lattice_common::duration::after;

use super::{Faults, Trace, TraceJob, faults::Change, fleet, trace::MOST_SECONDS};
use crate::{
    admission::{
        self, Admitted, Backfill, Decision, Details, Input, Ledger, Loan, PastUse, Plan,
        PlannerState, Policy, Recall, Shape, Tenure, Terms, Unlimited, Wait, Waiting,
    },
    fleet::NodeRef,
};

pub struct Setup<'a> {
    pub nodes: u32,
    pub gpus_per_node: u32,
    pub policy: &'a Policy,
    pub faults: &'a Faults,
    /// Whether to record the start time that each job is first told, which takes longer.
    pub estimates: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Ended,
    Preempted,
    Faulted,
}

#[derive(Debug)]
pub(super) struct Attempt {
    pub(super) job: usize,
    pub(super) start: i64,
    pub(super) end: i64,
    /// For each worker.
    pub(super) nodes: Vec<usize>,
    pub(super) outcome: Outcome,
    pub(super) is_backfill: bool,
}

#[derive(Debug, Default)]
pub struct Schedule {
    /// In the order of their starts.
    pub(super) attempts: Vec<Attempt>,
    /// Each job's place in the policy.
    pub(super) queues: Vec<usize>,
    /// The jobs that were left waiting, with why.
    pub(super) stranded: Vec<(usize, String)>,
    /// By job.
    pub(super) estimates: Vec<Option<i64>>,
}

impl Schedule {
    pub fn csv(&self, trace: &Trace) -> anyhow::Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(["name", "start", "end", "nodes"])?;
        for Attempt { job, start, end, nodes, .. } in &self.attempts {
            let nodes: Vec<_> = nodes.iter().map(ToString::to_string).collect();
            writer.serialize((&trace.jobs[*job].name, start, end, nodes.join(" ")))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// Of an attempt, as are the next two.
    End(usize),
    /// It has run for `reserveFor`.
    Lasts(usize),
    /// It has run for `minRunTime`.
    Matures(usize),
    Fault(usize),
    Submit(usize),
    /// A job has waited for `reserveAfter`.
    Overdue(usize),
}

struct Replay<'a> {
    jobs: &'a [TraceJob],
    shapes: Vec<&'a Shape>,
    setup: &'a Setup<'a>,
    ledger: Ledger<'a>,
    /// By node.
    open_faults: Vec<u32>,
    events: BTreeSet<(i64, Event)>,
    now: i64,
    /// Its second number of arrival is its job's. With `terms`, it is in the order of those.
    waiting: Vec<Waiting<'a>>,
    terms: Vec<Terms>,
    /// These three go together, in the order of their starts.
    running: Vec<usize>,
    admitted: Vec<Admitted<'a>>,
    tenures: Vec<Tenure<'a>>,
    memory: PlannerState,
    past_use: PastUse,
    schedule: Schedule,
}

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX)
}

fn job_of(waiting: &Waiting<'_>) -> usize {
    usize::try_from(waiting.arrival.1).unwrap_or_default()
}

pub fn replay(trace: &Trace, setup: &Setup<'_>) -> anyhow::Result<Schedule> {
    let (jobs, queues) = (&trace.jobs[..], trace.queues(setup.policy)?);
    let (nodes, shapes) = (fleet::nodes(setup.nodes, setup.gpus_per_node)?, fleet::shapes(jobs)?);
    let mut ledger = Ledger::default();
    for node in &nodes {
        ledger.add_node(NodeRef { node, report: None, heartbeat: None }, None, None, &[]);
    }
    let submissions =
        jobs.iter().enumerate().map(|(index, job)| (job.submit, Event::Submit(index)));
    let changes =
        setup.faults.changes.iter().enumerate().filter(|(_, change)| change.node < nodes.len());
    let faults = changes.map(|(index, change)| (change.second, Event::Fault(index)));
    let mut replay = Replay {
        jobs,
        shapes: jobs.iter().map(|job| &shapes[&(job.workers, job.gpus)]).collect(),
        setup,
        ledger,
        open_faults: vec![0; nodes.len()],
        events: submissions.chain(faults).collect(),
        now: 0,
        waiting: Vec::new(),
        terms: Vec::new(),
        running: Vec::new(),
        admitted: Vec::new(),
        tenures: Vec::new(),
        memory: PlannerState::default(),
        past_use: PastUse::default(),
        schedule: Schedule { queues, estimates: vec![None; jobs.len()], ..Schedule::default() },
    };
    while let Some(&(now, _)) = replay.events.first() {
        anyhow::ensure!(
            now < MOST_SECONDS * 20,
            "the jobs would take thousands of years on this fleet"
        );
        replay.advance(now);
    }
    replay.explain_the_rest();
    Ok(replay.schedule)
}

impl Replay<'_> {
    fn advance(&mut self, now: i64) {
        self.now = now;
        let past_use = self.past_use.advance(self.setup.policy, &self.admitted, time(now));
        let mut has_changed = false;
        while let Some(&(_, event)) = self.events.first().filter(|(second, _)| *second == now) {
            self.events.pop_first();
            has_changed |= self.happen(event);
        }
        // Victims are gone at once, and those that they made room for get another pass.
        while has_changed && !self.waiting.is_empty() {
            has_changed = self.pass(&past_use);
        }
    }

    fn input(&self) -> Input<'_> {
        let Self { ledger, waiting, admitted, .. } = self;
        Input { ledger, policy: self.setup.policy, waiting, admitted, now: time(self.now) }
    }

    fn after(&self, duration: Duration) -> i64 {
        self.now
            + i64::try_from(duration.as_millis().div_ceil(1000))
                .unwrap_or(MOST_SECONDS)
                .min(MOST_SECONDS)
    }

    /// Returns whether the planner could now decide otherwise.
    fn happen(&mut self, event: Event) -> bool {
        let place = |attempt| self.running.iter().position(|found| *found == attempt);
        match event {
            Event::Submit(job) => self.enqueue(job),
            Event::Overdue(job) => return self.waiting.iter().any(|found| job_of(found) == job),
            Event::Fault(index) => self.change_node(self.setup.faults.changes[index]),
            Event::End(attempt) | Event::Lasts(attempt) | Event::Matures(attempt) => {
                let Some(place) = place(attempt) else { return false };
                match event {
                    Event::End(_) => self.stop(attempt, Outcome::Ended),
                    Event::Lasts(_) if self.tenures[place].loan.is_some() => return false,
                    Event::Lasts(_) => self.ledger.count_as_lasting(self.admitted[place].attempt),
                    _ => self.mature(place),
                }
            }
        }
        true
    }

    fn change_node(&mut self, Change { node, starts, .. }: Change) {
        let open = &mut self.open_faults[node];
        *open = if starts { *open + 1 } else { open.saturating_sub(1) };
        self.ledger.sites[node].unfit = (*open > 0).then(|| "has a fault".to_owned());
        for attempt in self.running.clone() {
            if starts && self.schedule.attempts[attempt].nodes.contains(&node) {
                self.stop(attempt, Outcome::Faulted);
            }
        }
    }

    /// The planner is told its timeout, and never its duration.
    fn enqueue(&mut self, index: usize) {
        let job = &self.jobs[index];
        let arrival = (job.submit, index as u64);
        let place = self.waiting.partition_point(|other| other.arrival < arrival);
        let waiting = Waiting {
            uid: &job.name,
            queue: self.schedule.queues[index],
            priority: job.priority,
            arrival,
            since: time(self.now),
            shape: self.shapes[index],
            has_claim: false,
        };
        let longest = job.timeout.map(|seconds| Duration::from_secs(seconds.unsigned_abs()));
        self.waiting.insert(place, waiting);
        self.terms
            .insert(place, Terms { longest, notice: job.preemptible.then_some(Duration::ZERO) });
        self.events.insert((self.after(self.setup.policy.reserve_after), Event::Overdue(index)));
    }

    /// Returns whether a job was preempted.
    fn pass(&mut self, past_use: &[f64]) -> bool {
        let mut memory = std::mem::take(&mut self.memory);
        let (input, details) =
            (self.input(), Details { terms: &self.terms, tenures: &self.tenures, past_use });
        let (plan, reserved) = admission::plan_within(&input, details, &mut memory, &mut Unlimited);
        for (job, start) in self.first_estimates(details, &plan) {
            self.schedule.estimates[job] = Some(start);
        }
        self.memory = memory;
        let victims: Vec<_> =
            plan.evictions.iter().map(|(victim, _)| self.running[*victim]).collect();
        for (_, by) in &plan.evictions {
            self.waiting[*by].has_claim = true;
        }
        let mut started = Vec::new();
        for (index, decision) in &plan.decisions {
            if let Decision::Admit(sites) = decision {
                self.start(
                    *index,
                    sites,
                    reserved.backfills.iter().find(|backfill| backfill.job == *index),
                );
                started.push(*index);
            }
        }
        started.sort_unstable();
        for index in started.into_iter().rev() {
            self.waiting.remove(index);
            self.terms.remove(index);
        }
        for attempt in &victims {
            self.stop(*attempt, Outcome::Preempted);
        }
        !victims.is_empty()
    }

    /// Of the jobs that were submitted just now, and must wait.
    fn first_estimates(&self, details: Details<'_>, plan: &Plan) -> Vec<(usize, i64)> {
        let is_new = |index: usize| self.waiting[index].arrival.0 == self.now;
        let must_wait = |(index, decision): &(usize, Decision)| {
            matches!(decision, Decision::Wait(_)) && is_new(*index)
        };
        if !self.setup.estimates || !plan.decisions.iter().any(must_wait) {
            return Vec::new();
        }
        let forecast = admission::forecast(&self.input(), details, plan);
        let of_new = forecast.into_iter().filter(|(index, _)| is_new(*index));
        let known = of_new.filter_map(|(index, estimate)| {
            Some((job_of(&self.waiting[index]), estimate.time()?.as_second()))
        });
        known.collect()
    }

    fn start(&mut self, index: usize, sites: &[(usize, u32)], backfill: Option<&Backfill>) {
        let Waiting { uid, queue, priority, shape, .. } = self.waiting[index];
        let (number, now, policy) =
            (job_of(&self.waiting[index]), time(self.now), self.setup.policy);
        let (job, attempt) = (&self.jobs[number], self.schedule.attempts.len());
        let mut nodes = Vec::new();
        for &(site, workers) in sites {
            self.ledger.add_hold(uid, shape, self.ledger.sites[site].name, workers);
            nodes.extend(std::iter::repeat_n(site, workers as usize));
        }
        let end = self.terms[index].longest.map(|longest| after(now, longest));
        let least_run = policy.min_run_time(Some(queue));
        let loan = backfill.map(|backfill| {
            let ends_in_time = end.zip(backfill.until).is_some_and(|(end, until)| end <= until);
            let recall =
                Recall { from: after(now, least_run), grace: Duration::ZERO, is_possible: false };
            Loan {
                owner: self.waiting[backfill.owner].uid,
                recall: (!ends_in_time).then_some(recall),
            }
        });
        self.close_loans(uid);
        self.running.push(attempt);
        self.tenures.push(Tenure { end, is_reclaimable: false, loan });
        self.admitted.push(Admitted {
            attempt: uid,
            queue: Some(queue),
            priority,
            milli: shape.milli(),
            since: now,
            evictable: false,
            stopping: false,
        });
        let last = self.now + job.timeout.map_or(job.duration, |timeout| timeout.min(job.duration));
        let (outcome, is_backfill) = (Outcome::Ended, backfill.is_some());
        self.schedule.attempts.push(Attempt {
            job: number,
            start: self.now,
            end: last,
            nodes,
            outcome,
            is_backfill,
        });
        self.events.insert((last, Event::End(attempt)));
        if job.timeout.is_none() {
            self.events.insert((self.after(policy.reserve_for), Event::Lasts(attempt)));
        }
        if least_run.is_zero() {
            self.mature(self.running.len() - 1);
        } else {
            self.events.insert((self.after(least_run), Event::Matures(attempt)));
        }
    }

    /// The jobs that borrowed from `owner` are now as any others.
    fn close_loans(&mut self, owner: &str) {
        for (tenure, job) in self.tenures.iter_mut().zip(&self.admitted) {
            let has_lasted = tenure.end.is_none()
                && after(job.since, self.setup.policy.reserve_for) <= time(self.now);
            if tenure.loan.take_if(|loan| loan.owner == owner).is_some() && has_lasted {
                self.ledger.count_as_lasting(job.attempt);
            }
        }
    }

    fn mature(&mut self, place: usize) {
        let job = &self.jobs[self.schedule.attempts[self.running[place]].job];
        self.admitted[place].evictable = job.preemptible;
        let tenure = &mut self.tenures[place];
        tenure.is_reclaimable = self.setup.policy.has_preemptible_borrowers();
        if let Some(Loan { recall: Some(recall), .. }) = &mut tenure.loan {
            recall.is_possible = true;
        }
    }

    /// A job that is interrupted starts again from its beginning.
    fn stop(&mut self, attempt: usize, outcome: Outcome) {
        let Some(place) = self.running.iter().position(|found| *found == attempt) else { return };
        self.running.remove(place);
        self.tenures.remove(place);
        self.ledger.release(self.admitted.remove(place).attempt);
        let stopped = &mut self.schedule.attempts[attempt];
        (stopped.end, stopped.outcome) = (self.now, outcome);
        if outcome != Outcome::Ended {
            self.enqueue(self.schedule.attempts[attempt].job);
        }
    }

    fn explain_the_rest(&mut self) {
        let plan = admission::plan(&self.input(), &mut PlannerState::default());
        for (index, decision) in plan.decisions {
            let wait = if let Decision::Wait(wait) = decision { wait } else { Wait::Capacity };
            let job = &self.waiting[index];
            let queue = &self.setup.policy.queues[job.queue];
            let why = admission::explain(wait, job.shape, queue, 0, &self.ledger);
            self.schedule.stranded.push((job_of(job), why));
        }
    }
}
