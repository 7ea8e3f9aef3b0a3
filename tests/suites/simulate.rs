//! `lattice simulate`, with each schedule judged by code that the planner does not share.

use std::{fmt::Write, fs};

use lattice_lab::{
    schedule::{self, Attempt, Job},
    scratch_folder,
};
use serde_json::{Value, json};

use crate::support::{assert_mentions, offline};

const HEADER: &str = "name,submit,duration,workers,gpus,timeout";
const ONE_QUEUE: &str = "reserveAfter: 1s, queues: [{name: default, borrow: true}]";

fn simulate(
    trace: &str,
    nodes: usize,
    policy: &str,
    flags: &[&str],
) -> (Vec<Job>, Value, Vec<Attempt>) {
    let folder = scratch_folder();
    let path = folder.path().join("trace.csv");
    fs::write(&path, trace).unwrap();
    let (report, attempts) = schedule::simulate(&path, nodes, &format!("{{{policy}}}"), flags);
    (schedule::read_trace(&path), report, attempts)
}

/// More work than six nodes can do.
fn busy_trace(mut seed: u64) -> String {
    let mut below = |bound: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % bound
    };
    let (mut trace, mut submit) = (HEADER.to_owned(), 0);
    for number in 0..150 {
        submit += below(60);
        let (workers, gpus) = (if below(4) == 0 { 2 + below(4) } else { 1 }, 1 << below(4));
        let duration = 1 + below(1000);
        let timeout = duration + below(2) * below(2000);
        write!(trace, "\nj{number},{submit},{duration},{workers},{gpus},{timeout}").unwrap();
    }
    trace
}

#[test]
fn every_schedule_is_valid_and_backfill_never_delays_the_reserved_job() {
    for seed in 0..12 {
        let (jobs, report, attempts) = simulate(&busy_trace(seed), 6, ONE_QUEUE, &[]);
        schedule::assert_valid(&jobs, 6, &attempts);
        schedule::assert_no_delay(&jobs, 6, &attempts);
        assert!(report["backfilled"].as_u64() > Some(0), "{report}");
        let mean = report["waitsBySize"][0]["meanHours"].as_f64().unwrap();
        assert!((mean - schedule::waits(&jobs, &attempts)[0]).abs() < 1e-6, "{report}");
        let (_, _, attempts) =
            simulate(&busy_trace(seed), 6, &format!("order: shortest, {ONE_QUEUE}"), &[]);
        schedule::assert_valid(&jobs, 6, &attempts);
    }
}

#[test]
fn a_stream_of_short_jobs_or_of_gangs_starves_nobody() {
    for (order, stream, other) in
        [("age", "1,4", "2,8"), ("shortest", "1,4", "2,8"), ("shortest", "2,8", "1,1")]
    {
        let mut trace = format!("{HEADER}\nother,100,10,{other},2000");
        (0..400).for_each(|number| {
            write!(trace, "\nj{number},{},100,{stream},100", number * 20).unwrap();
        });
        let (jobs, _, attempts) = simulate(&trace, 2, &format!("order: {order}, {ONE_QUEUE}"), &[]);
        let turn = attempts.iter().position(|attempt| jobs[attempt.job].name == "other");
        assert!(turn.is_some_and(|turn| turn < 110), "{order}, {stream}: {turn:?}");
    }
}

#[test]
fn a_team_that_was_idle_last_week_goes_first() {
    let trace = format!(
        "{HEADER},queue\nlast-week,0,500000,1,8,500000,busy\nblocker,600000,100,1,8,100,third\nbusy,600001,10,1,8,10,busy\nidle,600002,10,1,8,10,idle"
    );
    let queues = "queues: [{name: busy, borrow: true}, {name: idle, borrow: true}, {name: third, borrow: true}]";
    for (setting, first) in [("fairShare: {halfLife: 168h},", "idle"), ("", "busy")] {
        let (jobs, _, attempts) = simulate(&trace, 1, &format!("{setting} {queues}"), &[]);
        assert_eq!(jobs[attempts[2].job].name, first);
    }
}

#[test]
fn preemptions_and_faults_count_as_lost_work_and_a_job_that_cannot_fit_is_named() {
    let folder = scratch_folder();
    let event =
        |day: f64, kind: &str| json!({"node_id": "a", "event_time": day, "event_type": kind});
    let faults = folder.path().join("faults.json");
    let events = [
        event(1.0, "fault_start"),
        event(1.5, "fault_start"),
        event(2.0, "fault_end"),
        event(3.0, "fault_end"),
    ];
    fs::write(&faults, json!(events).to_string()).unwrap();
    let trace = format!(
        "{HEADER},priority,preemptible\nspot,0,90000,1,2,99000,0,TRUE\nurgent,3600,3600,1,8,3600,1,\nhuge,0,1,2,8,1,0,"
    );
    let (_, report, attempts) =
        simulate(&trace, 1, ONE_QUEUE, &["--faults", faults.to_str().unwrap()]);
    let times: Vec<_> =
        attempts.iter().map(|attempt| (attempt.job, attempt.start, attempt.end)).collect();
    assert_eq!(times, [(0, 0, 3600), (1, 3600, 7200), (0, 7200, 86_400), (0, 259_200, 349_200)]);
    assert_eq!(report["preemptions"], json!({"attempts": 1, "lostGpuHours": 2.0}));
    assert_eq!(report["faults"], json!({"attempts": 1, "lostGpuHours": 44.0}));
    assert_mentions(&report["neverFinished"], &["huge", "can never fit"]);
}

#[test]
fn a_trace_as_a_spreadsheet_saves_it_is_read_or_refused_with_its_row() {
    let run = |text: &str| offline("simulate --nodes 1 --trace -", text);
    let clean = run(&format!("{HEADER}\na,0,3600,1,8,7200\nb,0,3600,1,8,\n")).success();
    assert_mentions(&clean, &["2 jobs in 2.0 hours: utilisation 100.0%", "WAIT BY QUEUE"]);
    for saved in [
        "\u{feff}Name,Submit,Duration,Workers,GPUs,Timeout\r\n\"a, first\",0,3600.00,1,8,7.2E+03\r\nb,0,3600,1,8,\r\n,,,,,\r\n",
        "timeout, gpus,workers,duration,submit,name,note,\r7200,8,1,3600,0,a,\"two\rlines\",\r\r,8,1,3600,0, b,,",
    ] {
        assert_eq!(run(saved).success(), clean, "{saved:?}");
    }
    for (text, expected) in [
        (HEADER.replace(',', ";"), "<stdin>:1: there is no column name"),
        (format!("{HEADER},gpus"), "<stdin>:1: two columns are named gpus"),
        (
            format!("{HEADER}\r\n\r\na,0,\"3,600\",1,8,1"),
            "<stdin>:3: duration: `3,600` is not a number of seconds",
        ),
        (format!("{HEADER}\na,0,3,600,1,8,1"), "<stdin>:2: the row has 7 cells"),
        (format!("{HEADER}\na,0,1,1,0.5,1"), "<stdin>:2: gpus: `0.5` is not a whole number"),
        (format!("{HEADER}\na,0,1,1,1,1\na,0,1,1,1,1"), "<stdin>:3: name: row 2 is named a too"),
        (format!("{HEADER}\na,,1,1,1,1"), "<stdin>:2: submit is empty"),
        (
            format!("{HEADER}\na,0,1,1,1,1\nTotal,0,1,1,1,1"),
            "<stdin>:3: name: `Total` looks like a row of sums",
        ),
        (HEADER.to_owned(), "has no jobs"),
    ] {
        let refused = run(&text);
        assert_eq!(refused.code, 2, "{text}");
        assert_mentions(refused.stderr, &[expected]);
    }
}
