//! Waits on the Philly trace, under textbook EASY backfill and under the planner.

use std::{fs, time::Instant};

use lattice_lab::{
    schedule::{self, Attempt, GPUS_PER_NODE, Job},
    scratch_folder, workspace,
};

const WEEK: u64 = 7 * 86_400;

/// Each worker takes the fullest node that fits.
fn place(job: &Job, free: &[u64]) -> Option<Vec<usize>> {
    let mut nodes: Vec<_> = (0..free.len()).filter(|node| free[*node] >= job.gpus).collect();
    nodes.sort_by_key(|node| free[*node]);
    let slots = nodes.into_iter().flat_map(|node| (0..free[node] / job.gpus).map(move |_| node));
    let taken: Vec<_> = slots.zip(0..job.workers).map(|(node, _)| node).collect();
    (taken.len() as u64 == job.workers).then_some(taken)
}

/// When the job will fit at the latest, and what each node then has beyond its needs.
fn reserve(jobs: &[Job], free: &[u64], running: &[Attempt], job: &Job) -> (u64, Vec<u64>) {
    let limit = |attempt: &Attempt| attempt.start + jobs[attempt.job].timeout;
    let (mut room, mut by_limit) = (free.to_vec(), running.iter().collect::<Vec<_>>());
    by_limit.sort_by_key(|attempt| limit(attempt));
    for attempt in by_limit {
        attempt.nodes.iter().for_each(|node| room[*node] += jobs[attempt.job].gpus);
        if let Some(taken) = place(job, &room) {
            for node in taken {
                room[node] -= job.gpus;
            }
            return (limit(attempt), room);
        }
    }
    unreachable!("{job:?} fits the empty fleet");
}

/// The first job that is blocked gets a start time. Another may pass it by ending before then, or on GPUs that it will not need.
fn easy(jobs: &[Job], nodes: usize) -> Vec<Attempt> {
    let (mut done, mut running) = (Vec::new(), Vec::<Attempt>::new());
    let (mut free, mut waiting) = (vec![GPUS_PER_NODE; nodes], Vec::new());
    let mut arrivals = (0..jobs.len()).peekable();
    loop {
        let next_arrival = arrivals.peek().map(|job| jobs[*job].submit);
        let Some(now) = running.iter().map(|attempt| attempt.end).chain(next_arrival).min() else {
            return done;
        };
        for ended in running.extract_if(.., |attempt| attempt.end == now) {
            ended.nodes.iter().for_each(|node| free[*node] += jobs[ended.job].gpus);
            done.push(ended);
        }
        waiting.extend(std::iter::from_fn(|| arrivals.next_if(|job| jobs[*job].submit == now)));
        let mut reservation: Option<(u64, Vec<u64>)> = None;
        waiting.retain(|index| {
            let job = &jobs[*index];
            let taken = match &mut reservation {
                Some((start, extra)) if now + job.timeout > *start => {
                    let open: Vec<_> =
                        free.iter().zip(&*extra).map(|(now, then)| *now.min(then)).collect();
                    place(job, &open)
                        .inspect(|taken| taken.iter().for_each(|node| extra[*node] -= job.gpus))
                }
                _ => place(job, &free),
            };
            let Some(taken) = taken else {
                reservation.get_or_insert_with(|| reserve(jobs, &free, &running, job));
                return true;
            };
            for node in &taken {
                free[*node] -= job.gpus;
            }
            running.push(Attempt {
                job: *index,
                start: now,
                end: now + job.duration,
                nodes: taken,
            });
            false
        });
    }
}

fn show(title: &str, [all, gangs, longest]: [f64; 3], note: &str) {
    println!("  {title}: mean {all:.1} h; gangs {gangs:.1} h, at most {longest:.1} h{note}");
}

pub(super) fn run() {
    let whole = workspace().join("../shared/reference/traces/philly.csv");
    let (text, all_jobs) = (fs::read_to_string(&whole).unwrap(), schedule::read_trace(&whole));
    let folder = scratch_folder();
    for (weeks, nodes) in [(0..4, 56), (0..4, 52), (0..4, 60), (0..2, 56), (2..4, 56)] {
        println!("weeks {} to {}, {nodes} nodes", weeks.start + 1, weeks.end);
        let (header, rows) = text.split_once('\n').unwrap();
        let rows =
            rows.lines().zip(&all_jobs).filter(|(_, job)| weeks.contains(&(job.submit / WEEK)));
        let path = folder.path().join("trace.csv");
        fs::write(&path, rows.fold(header.to_owned(), |text, (row, _)| text + "\n" + row)).unwrap();
        let jobs = schedule::read_trace(&path);
        let baseline = easy(&jobs, nodes);
        schedule::assert_valid(&jobs, nodes, &baseline);
        show("EASY", schedule::waits(&jobs, &baseline), "");
        for setting in
            ["reserveAfter: 1s", "reserveAfter: 1s, order: shortest", "reserveAfter: 30m"]
        {
            let policy = format!("{{{setting}, queues: [{{name: default, borrow: true}}]}}");
            let started = Instant::now();
            let (_, attempts) = schedule::simulate(&path, nodes, &policy, &[]);
            let took = started.elapsed();
            schedule::assert_valid(&jobs, nodes, &attempts);
            show(setting, schedule::waits(&jobs, &attempts), &format!("; replayed in {took:.1?}"));
        }
    }
    let (report, _) =
        schedule::simulate(&whole, 56, "queues: [{name: default, borrow: true}]", &["--estimates"]);
    println!("estimates under the default policy: {}", report["estimateErrors"]);
}
