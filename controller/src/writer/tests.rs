use std::time::Duration;

use lattice_common::cluster::ClusterError;

use super::*;

fn write(namespace: &str, name: impl std::fmt::Display, priority: Priority) -> Write {
    Target::new("K", namespace, &format!("{name}")).write("p", priority)
}

/// Returns how many were taken.
fn offer(queue: &mut Queue, writes: impl IntoIterator<Item = Write>, now: Instant) -> usize {
    let batch = Batch::new(queue, now);
    for write in writes {
        batch.submit(write, || Change::of([Step::Refuse(timeout())]));
    }
    batch.into_intents().into_iter().map(|intent| queue.push(intent)).count()
}

fn start_all(queue: &mut Queue, now: Instant) -> Vec<String> {
    std::iter::from_fn(|| queue.start(now))
        .map(|intent| intent.write.target.key.to_string())
        .collect()
}

fn timeout() -> WriteError {
    WriteError::Api {
        what: String::new(),
        cause: ClusterError::Unreachable(String::new()),
        is_in_doubt: true,
    }
}

#[test]
fn a_namespace_that_hangs_keeps_a_few_slots_and_a_bounded_queue() {
    let (mut queue, now) = (Queue::default(), Instant::now());
    for hanging in 0..30 {
        let writes = (0..1000).map(|name| write(&hanging.to_string(), name, Priority::Work));
        assert_eq!(offer(&mut queue, writes, now), 256);
    }
    let started = start_all(&mut queue, now);
    assert_eq!(started.len(), 128);
    let mut first: Vec<_> = started[..30].iter().map(|key| key.split(' ').next()).collect();
    first.dedup();
    assert_eq!(first.len(), 30, "namespaces take turns");

    offer(
        &mut queue,
        [write("healthy", "a", Priority::Report), write("", "node", Priority::NodeSafety)],
        now,
    );
    assert_eq!(start_all(&mut queue, now), [" node", "healthy a"]);
    assert!(queue.is_busy(now));
    assert!(!queue.is_busy(now + Duration::from_secs(1)), "writes that hang delay no pass");
    assert!(queue.hangs("K", now).is_empty());
    assert!(queue.hangs("K", now + Duration::from_secs(5)).contains_key("7"));
}

#[test]
fn one_object_has_one_write_and_an_urgent_one_replaces_one_that_waits() {
    let (mut queue, now) = (Queue::default(), Instant::now());
    let [report, work] =
        [Priority::Report, Priority::Work].map(|priority| write("n", "a", priority));
    assert_eq!(offer(&mut queue, [report.clone(), report.clone()], now), 1);
    assert_eq!(offer(&mut queue, [report, work.clone()], now), 1);
    assert_eq!(queue.start(now).unwrap().write.priority, Priority::Work);
    assert_eq!(offer(&mut queue, [write("n", "a", Priority::NodeSafety)], now), 0);
    assert!(queue.start(now).is_none());
    queue.finish(&work, Ok(false), now);
    assert_eq!(queue.backlog(), queue::Backlog::default());
}

#[test]
fn failures_back_off_until_the_basis_changes_and_are_forgotten_in_the_end() {
    let (mut queue, mut now) = (Queue::default(), Instant::now());
    let failing = write("n", "a", Priority::Work);
    let mut waits = Vec::new();
    for _ in 0..8 {
        assert_eq!(offer(&mut queue, [failing.clone()], now), 1);
        queue.start(now);
        queue.finish(&failing, Err(timeout()), now);
        assert_eq!(offer(&mut queue, [failing.clone()], now), 0);
        assert!(Batch::new(&queue, now).accepts(&failing.clone().based_on(1)));
        let next_try = queue.tidy(now).unwrap();
        waits.push((next_try - now).as_millis());
        now = next_try;
    }
    assert!(waits[0] <= 250 && (4000..=8000).contains(&waits[7]), "{waits:?}");
    assert_eq!(queue.backlog().failing, 1);
    queue.tidy(now + Duration::from_mins(1));
    assert_eq!(queue.backlog().failing, 0);
}

#[test]
fn an_admission_does_not_wait_behind_writes_that_hang() {
    let (mut queue, now) = (Queue::default(), Instant::now());
    offer(
        &mut queue,
        (0..14).map(|number| write("a", number, Priority::Work).holding_gpus(number != 13)),
        now,
    );
    while queue.start(now).is_some() {}
    queue.tidy(now + std::time::Duration::from_secs(4));
    assert_eq!(queue.backlog().queued, 2);
    queue.tidy(now + std::time::Duration::from_secs(5));
    assert_eq!((queue.backlog().queued, queue.backlog().failing), (1, 1));
}
