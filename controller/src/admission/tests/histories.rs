//! What must hold over random fleets and histories.

use proptest::prelude::*;
use serde_json::json;

use super::simulation::{Job, Simulation, State};
use crate::testing::seeded;

#[derive(Debug, Clone)]
enum Event {
    Submit { queue: usize, workers: u32, gpus: u32, cpus: u32, priority: i32, preemptible: bool },
    Finish(usize),
    ToggleNode(usize),
    VictimsLeave,
    HalfAnHourPasses,
}

fn event() -> impl Strategy<Value = Event> {
    let submit = (0..3_usize, 1..4_u32, 1..9_u32, 1..40_u32, 0..3, any::<bool>());
    prop_oneof![
        8 => submit.prop_map(|(queue, workers, gpus, cpus, priority, preemptible)| Event::Submit { queue, workers, gpus, cpus, priority, preemptible }),
        2 => any::<usize>().prop_map(Event::Finish),
        1 => any::<usize>().prop_map(Event::ToggleNode),
        2 => Just(Event::VictimsLeave),
        1 => Just(Event::HalfAnHourPasses),
    ]
}

/// GPUs on each node; each queue's guarantee, room above it, and whether it borrows and reclaims; events.
type History = (Vec<u32>, [(u32, u32, bool, bool); 3], Vec<Event>);

fn history() -> impl Strategy<Value = History> {
    let queue = (0..12_u32, 0..24_u32, prop::bool::weighted(0.8), any::<bool>());
    (
        prop::collection::vec(prop::sample::select(vec![2, 4, 8, 8]), 1..6),
        [queue.clone(), queue.clone(), queue],
        prop::collection::vec(event(), 1..40),
    )
}

fn held(cluster: &Simulation, counts: impl Fn(&Job) -> bool) -> i64 {
    cluster
        .jobs
        .iter()
        .filter(|job| job.nodes().is_some() && counts(job))
        .map(|job| job.shape.milli())
        .sum()
}

fn cpus(job: &Job) -> u32 {
    job.spec.spec.containers["c"].request("cpu").unwrap().0.parse().unwrap()
}

/// One pass, after which every rule is checked against the simulation's own count. Returns the evictions.
fn checked_pass(cluster: &mut Simulation, gpus: &[u32]) -> usize {
    let was_waiting: Vec<_> = cluster.jobs.iter().map(|job| job.state == State::Waiting).collect();
    let evictions = cluster.pass();
    for (index, gpus) in gpus.iter().enumerate() {
        let name = format!("n{index}");
        let sum = |each: fn(&Job) -> u32| {
            cluster
                .jobs
                .iter()
                .filter_map(|job| Some(job.nodes()?.get(&name)? * each(job)))
                .sum::<u32>()
        };
        assert!(
            sum(|job| job.spec.spec.gpu.as_ref().unwrap().count) <= *gpus && sum(cpus) <= 64,
            "{name} is overcommitted"
        );
    }
    for (index, queue) in cluster.policy.queues.iter().enumerate() {
        assert!(
            held(cluster, |job| job.queue == index) <= queue.limit().unwrap_or(i64::MAX),
            "{} is over its limit",
            queue.name
        );
    }
    for (job, nodes) in cluster
        .jobs
        .iter()
        .zip(was_waiting)
        .filter(|(_, was)| *was)
        .filter_map(|(job, _)| Some((job, job.nodes()?)))
    {
        assert_eq!(nodes.values().sum::<u32>(), job.shape.workers, "a partial gang");
        assert!(
            nodes.keys().all(|node| !cluster.unfit.contains(node)),
            "admitted onto an unfit node"
        );
    }
    for (victim, by) in
        evictions.iter().map(|(victim, by)| (&cluster.jobs[*victim], &cluster.jobs[*by]))
    {
        let backfill = victim.spec.admission().unwrap().backfill.as_ref();
        if victim.spec.spec.preemptible && backfill.is_some_and(|loan| loan.reserved_for == by.name)
        {
            continue;
        }
        let (theirs, ours) =
            (&cluster.policy.queues[victim.queue], &cluster.policy.queues[by.queue]);
        let reclaims = ours.reclaim
            && victim.queue != by.queue
            && by.shape.milli() <= i64::from(ours.guarantee);
        assert!(
            victim.spec.spec.preemptible
                && (victim.spec.spec.priority < by.spec.spec.priority || reclaims),
            "a forbidden victim"
        );
        let left = held(cluster, |job| {
            job.queue == victim.queue && matches!(job.state, State::Running(_))
        });
        assert!(
            victim.queue == by.queue || left >= i64::from(theirs.guarantee),
            "{} was taken below its guarantee",
            theirs.name
        );
    }
    evictions.len()
}

fn replay((gpus, queues, events): &History) -> Simulation {
    let queue = |(index, (guarantee, above, borrow, reclaim)): (usize, &(u32, u32, bool, bool))| {
        let cap = if *above < 8 { 0 } else { (guarantee + above) * 1000 };
        json!({"name": format!("q{index}"), "guaranteeGPU": guarantee * 1000, "maxGPU": cap, "weight": index + 1, "borrow": borrow, "reclaim": reclaim})
    };
    let mut cluster = Simulation::new(
        &json!({"queues": queues.iter().enumerate().map(queue).collect::<Vec<_>>()}).to_string(),
        gpus,
    );
    for (number, event) in events.iter().enumerate() {
        match *event {
            Event::Submit { queue, workers, gpus, cpus, priority, preemptible } => {
                let containers =
                    json!({"c": {"image": "i", "resources": {"requests": {"cpu": cpus}}}});
                let more = json!({"queueName": format!("q{queue}"), "priority": priority, "preemptible": preemptible, "containers": containers});
                cluster.submit(&number.to_string(), workers, gpus, &more);
            }
            Event::Finish(choice) => {
                let mut running: Vec<_> = cluster
                    .jobs
                    .iter_mut()
                    .filter(|job| matches!(job.state, State::Running(_)))
                    .collect();
                if let Some(index) = choice.checked_rem(running.len()) {
                    running[index].state = State::Done;
                }
            }
            Event::ToggleNode(choice) => {
                cluster.unfit = if cluster.unfit.is_empty() {
                    vec![format!("n{}", choice % gpus.len())]
                } else {
                    Vec::new()
                }
            }
            Event::VictimsLeave => cluster.drain(),
            Event::HalfAnHourPasses => cluster.now += 1_800,
        }
        checked_pass(&mut cluster, gpus);
    }
    cluster
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_rule_is_ever_broken_and_evictions_come_to_rest(history in history()) {
        let mut cluster = replay(&history);
        let mut round = || {
            cluster.drain();
            checked_pass(&mut cluster, &history.0)
        };
        let evictions: Vec<_> = (0..16).map(|_| round()).collect();
        prop_assert_eq!(evictions[10..].iter().sum::<usize>(), 0, "{:?}", evictions);
    }

    #[test]
    fn every_job_that_can_fit_starts_in_the_end(history in history()) {
        let mut cluster = replay(&history);
        cluster.unfit.clear();
        for _ in 0..=cluster.jobs.len() {
            cluster.drain();
            checked_pass(&mut cluster, &history.0);
            cluster.jobs.iter_mut().filter(|job| matches!(job.state, State::Running(_))).for_each(|job| job.state = State::Done);
        }
        for job in &cluster.jobs {
            let each = job.spec.spec.gpu.as_ref().unwrap().count;
            let room: u32 = history.0.iter().map(|gpus| (gpus / each).min(64 / cpus(job))).sum();
            let can_fit = room >= job.shape.workers && job.shape.milli() <= cluster.policy.queues[job.queue].limit().unwrap_or(i64::MAX);
            prop_assert_eq!(job.state == State::Done, can_fit, "{}", job.why);
        }
    }
}
