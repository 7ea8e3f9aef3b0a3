//! Its commands, flags, routes and metrics.

use lattice_lab::{Console, Process, program, run, until};

use super::{lines_of, stored::restored};
use crate::support::submit;

#[test]
fn every_command_still_takes_its_flags() {
    for line in lines_of("flags.txt") {
        let (command, flags) = line.split_once(':').unwrap();
        let words: Vec<_> = command.split(' ').collect();
        let help = run(program(words[0]).args(&words[1..]).arg("-h")).success();
        let offered: Vec<_> = help.split([' ', ',', '\n', '[', ']']).collect();
        for flag in flags.split_whitespace() {
            assert!(offered.contains(&flag), "`{command}` has lost {flag}");
        }
    }
}

/// Each line of the fixture is a name and its labels.
fn await_series(process: &Process, fixture: &str) {
    let expected = lines_of(fixture);
    let missing = || {
        let text = process.get("/metrics").1;
        let found: Vec<_> = text.lines().map(name_and_labels).collect();
        expected.iter().filter(|series| !found.contains(series)).collect::<Vec<_>>()
    };
    until("every released series", missing, Vec::is_empty);
}

fn name_and_labels(sample: &str) -> String {
    let series = sample.rsplit_once(' ').map_or(sample, |(series, _)| series);
    let (name, pairs) = series.split_once('{').unwrap_or((series, ""));
    let labels = pairs.split("\",").filter_map(|pair| Some(pair.split_once('=')?.0));
    [name].into_iter().chain(labels).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_route_answers_and_every_metric_keeps_its_labels() {
    let (lab, (hosts, agents)) = restored();
    let controller = lab.start_controller("");
    submit(&lab, "news", "gpu: {}");
    await_series(&controller, "controller-metrics.txt");
    hosts[0].log_xid(7, 79);
    await_series(&agents[0], "agent-metrics.txt");
    for process in [&controller, &agents[0]] {
        assert_eq!([process.get("/healthz").0, process.get("/readyz").0], [200, 200]);
    }

    let console = Console::start(&lab);
    for route in lines_of("routes.txt") {
        let status = || console.get(&route).split(' ').nth(1).unwrap_or_default().to_owned();
        until(&route, status, |status| status == "200" || status == "303");
    }
}
