//! Reservations in time: backfill, start times, and the order of turns.

use serde_json::{Value, json};

use super::simulation::{Simulation, State};
use crate::{
    admission::{Estimate, Wait},
    testing::at,
};

fn limited(seconds: u32) -> Value {
    json!({"timeout": format!("{seconds}s"), "terminationGracePeriodSeconds": 10})
}

/// One of two nodes is taken, and at second 1 a gang has a reservation for both.
fn behind_a_gang(queues: &str, first: &Value) -> Simulation {
    let mut cluster =
        Simulation::new(&format!("{{reserveAfter: 1s, queues: [{queues}]}}"), &[8, 8]);
    cluster.submit("first", 1, 8, first);
    cluster.submit("gang", 2, 8, &limited(500));
    cluster.pass();
    cluster.now = 1;
    cluster
}

const OPEN: &str = "{name: a, borrow: true}";

#[test]
fn only_a_job_that_is_gone_by_the_reserved_start_is_backfilled() {
    for queue in [OPEN, "{name: a, guaranteeGPU: 16000}"] {
        let mut cluster = behind_a_gang(queue, &limited(1000));
        cluster.submit("endless", 1, 1, &json!({}));
        cluster.submit("too-long", 1, 1, &limited(1000));
        cluster.submit(
            "slow-to-stop",
            1,
            1,
            &json!({"timeout": "9s", "terminationGracePeriodSeconds": 1001}),
        );
        cluster.submit("just-in-time", 1, 1, &limited(999));
        cluster.pass();
        assert_eq!(cluster.names("Running"), "first just-in-time", "{queue}");
        assert_eq!(cluster.job("gang").estimate, Some(Estimate::At(at(1010))));
    }
}

#[test]
fn reserved_quota_is_lent_as_nodes_are() {
    let policy = "{reserveAfter: 1s, queues: [{name: a, guaranteeGPU: 8000}]}";
    let mut cluster = Simulation::new(policy, &[8, 8]);
    cluster.submit("first", 1, 4, &limited(1000));
    cluster.submit("wide", 1, 8, &json!({}));
    cluster.pass();
    cluster.now = 1;
    for (name, gpus, seconds) in [("long", 1, 2000), ("short", 3, 100), ("over-quota", 2, 100)] {
        cluster.submit(name, 1, gpus, &limited(seconds));
    }
    cluster.pass();
    assert_eq!(cluster.names("Running"), "first short");
    assert_eq!(cluster.job("wide").wait, Some(Wait::QuotaReserved));
}

#[test]
fn behind_a_job_with_no_timeout_only_preemptible_work_is_backfilled_and_it_yields_to_an_equal() {
    let mut cluster = behind_a_gang(OPEN, &json!({}));
    cluster.submit("short", 1, 1, &limited(1));
    cluster.submit("spot", 1, 1, &json!({"preemptible": true}));
    cluster.pass();
    assert_eq!(cluster.names("Running"), "first spot");
    assert_eq!(cluster.job("gang").estimate, Some(Estimate::BehindEndlessWork));
    cluster.fail_over();
    assert_eq!(cluster.pass(), []);
    cluster.job("first").state = State::Done;
    assert_eq!(cluster.pass(), [(3, 1)]);
    cluster.pass();
    cluster.drain();
    cluster.pass();
    assert_eq!(cluster.names("Running"), "gang");
}

#[test]
fn a_backfilled_job_that_would_outlast_the_wait_is_told_to_stop_a_grace_period_ahead() {
    let mut cluster = behind_a_gang(OPEN, &limited(1000));
    cluster.submit(
        "spot",
        1,
        1,
        &json!({"preemptible": true, "terminationGracePeriodSeconds": 100}),
    );
    cluster.submit("lengthened", 1, 1, &limited(100));
    cluster.submit("honest", 1, 1, &limited(999));
    cluster.pass();
    cluster.job("lengthened").spec.spec.timeout = Some("9d".to_owned());
    for (now, stopping) in [(909, ""), (910, "spot"), (1000, "spot lengthened")] {
        cluster.now = now;
        cluster.pass();
        assert_eq!(cluster.names("Stopping"), stopping, "at {now}");
    }
}

#[test]
fn a_preemptible_job_is_not_backfilled_if_its_least_run_time_outlasts_the_wait() {
    for (first, least, running) in [
        (limited(1000), "10m", "first spot"),
        (limited(1000), "17m", "first"),
        (json!({}), "1m", "first"),
    ] {
        let mut cluster =
            behind_a_gang(&format!("{{name: a, borrow: true, minRunTime: {least}}}"), &first);
        cluster.submit("spot", 1, 1, &json!({"preemptible": true}));
        cluster.pass();
        assert_eq!(cluster.names("Running"), running, "{first} {least}");
    }
}

#[test]
fn start_times_follow_one_another_with_no_reservation() {
    let mut cluster = Simulation::new(&format!("queues: [{OPEN}]"), &[8]);
    let jobs = [
        ("first", 1, limited(90)),
        ("second", 1, limited(190)),
        ("huge", 2, limited(1)),
        ("third", 1, json!({})),
        ("fourth", 1, limited(1)),
    ];
    for (name, workers, more) in &jobs {
        cluster.submit(name, *workers, 8, more);
    }
    cluster.pass();
    let estimates: Vec<_> = cluster.jobs.iter().filter_map(|job| job.estimate).collect();
    let expected = [
        Estimate::At(at(100)),
        Estimate::NoRoom,
        Estimate::At(at(300)),
        Estimate::BehindEndlessWork,
    ];
    assert_eq!(estimates, expected);
}

#[test]
fn under_shortest_a_short_job_passes_a_long_one_until_that_has_waited_as_long_as_it_may_run() {
    for (later, first) in [(800, "short"), (1000, "long")] {
        let mut cluster = Simulation::new(&format!("{{order: shortest, queues: [{OPEN}]}}"), &[8]);
        cluster.submit("long", 1, 8, &limited(1000));
        cluster.now = later;
        cluster.submit("short", 1, 8, &limited(100));
        cluster.pass();
        assert_eq!(cluster.names("Running"), first);
    }
}

#[test]
fn fair_share_favours_the_queue_that_has_used_less_of_late_even_under_a_new_leader() {
    for (setting, first) in [("fairShare: {halfLife: 1h},", "of-b"), ("", "of-a")] {
        let policy = format!("{{{setting} queues: [{OPEN}, {{name: b, borrow: true}}]}}");
        let mut cluster = Simulation::new(&policy, &[8]);
        // b used three times as much, but ten half-lives earlier.
        for (queue, start, end) in [("b", 0, 1_800), ("a", 37_800, 38_400)] {
            cluster.now = start;
            cluster.submit(queue, 1, 8, &json!({"queueName": queue}));
            cluster.pass();
            cluster.now = end;
            cluster.pass();
            cluster.job(queue).state = State::Done;
        }
        cluster.fail_over();
        cluster.submit("of-a", 1, 8, &json!({}));
        cluster.submit("of-b", 1, 8, &json!({"queueName": "b"}));
        cluster.pass();
        assert_eq!(cluster.names("Running"), first);
    }
}

#[test]
fn a_borrower_with_no_timeout_never_costs_the_gang_its_reservation() {
    let mut cluster = behind_a_gang(OPEN, &json!({"timeout": "100h"}));
    cluster.submit("spot", 1, 4, &json!({"preemptible": true}));
    cluster.pass();
    cluster.now = 80 * 3600;
    cluster.submit("long", 1, 4, &json!({"timeout": "500h"}));
    cluster.pass();
    assert_eq!(cluster.names("Running"), "first spot");
}

#[test]
fn a_borrower_runs_on_once_the_reservation_has_moved_and_owes_nothing_in_a_later_wait() {
    let mut cluster = Simulation::new(&format!("{{reserveAfter: 1s, queues: [{OPEN}]}}"), &[8, 8]);
    for (name, gpus, seconds) in [("a", 5, 1000), ("b", 4, 500), ("c", 4, 2000), ("wide", 8, 1)] {
        cluster.submit(name, 1, gpus, &limited(seconds));
    }
    cluster.pass();
    cluster.now = 1;
    cluster.submit("spot", 1, 3, &json!({"preemptible": true}));
    cluster.pass();
    cluster.job("c").state = State::Done;
    cluster.now = 505;
    cluster.pass();
    assert_eq!(cluster.names("Running"), "a b spot");
    cluster.job("a").state = State::Done;
    let ending =
        crate::testing::from_json(json!({"reason": "NodeFault", "message": "", "time": at(505)}));
    cluster.job("wide").spec.status.as_mut().unwrap().last_ending = Some(ending);
    assert_eq!(cluster.pass(), []);
}

#[test]
fn a_long_job_may_use_what_the_reserved_job_will_leave_of_a_node() {
    let mut cluster = Simulation::new(&format!("{{reserveAfter: 1s, queues: [{OPEN}]}}"), &[8]);
    cluster.submit("first", 1, 5, &limited(1000));
    cluster.submit("wide", 1, 6, &json!({}));
    cluster.pass();
    cluster.now = 1;
    for name in ["one", "two", "three"] {
        cluster.submit(name, 1, 1, &json!({}));
    }
    cluster.pass();
    assert_eq!(cluster.names("Running"), "first one two");
}
