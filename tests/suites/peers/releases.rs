//! Our order of kernel releases, beside those of `rpm` and `dpkg`.

use std::{cmp::Ordering, process::Command};

use lattice_common::{
    recipe::{Evidence, RecipeFile},
    snapshot::{Readings, Values, section},
    verdict::Status,
};
use lattice_lab::run;

/// The releases of each line are compared with each other.
const OF_RPM: [&str; 6] = [
    "3.10.0-514.el7 3.10.0-514.26.2.el7 3.10.0-693.el7 3.10.0-693.1.1.el7 3.10.0-693.2.2.el7 3.10.0-693.11.6.el7 \
     3.10.0-957.el7 3.10.0-957.27.2.el7 3.10.0-1062.el7 3.10.0-1160.el7 3.10.0-1160.2.1.el7 3.10.0-1160.119.1.el7",
    "4.18.0-80.el8 4.18.0-80.11.2.el8_0 4.18.0-305.el8 4.18.0-305.3.1.el8_4 4.18.0-372.9.1.el8 4.18.0-372.32.1.el8_6 \
     4.18.0-477.10.1.el8_8 4.18.0-513.5.1.el8_9 4.18.0-513.24.1.el8_9 4.18.0-553.el8_10 4.18.0-553.5.1.el8_10 4.18.0-553.16.1.el8_10",
    "5.14.0-70.13.1.el9_0 5.14.0-162.6.1.el9_1 5.14.0-284.11.1.el9_2 5.14.0-362.8.1.el9_3 5.14.0-427.el9 5.14.0-427.13.1.el9_4 \
     5.14.0-427.42.1.el9_4 5.14.0-503.el9 5.14.0-503.11.1.el9_5 5.14.0-570.12.1.el9_6 6.12.0-55.el10 6.12.0-55.9.1.el10_0",
    "5.4.17-2136.307.3.1.el8uek 5.4.17-2136.307.3.el8uek 5.15.0-0.30.19.el9uek 5.15.0-200.131.27.el9uek 5.15.0-205.149.5.1.el9uek",
    "4.14.355-275.570.amzn2 5.10.102-99.473.amzn2 5.10.228-219.884.amzn2 6.1.112-122.189.amzn2023 6.1.112-124.190.amzn2023",
    "6.8.5-301.fc40 6.8.11-300.fc40 6.11.4-201.fc40 6.11.4-301.fc41",
];
const OF_DPKG: [&str; 4] = [
    "5.4.0-26-generic 5.4.0-216-generic 5.15.0-25-generic 5.15.0-91-generic 5.15.0-119-generic 6.8.0-31-generic 6.11.0-9-generic",
    "5.15.0-1004-aws 5.15.0-1084-aws 6.2.0-1018-aws 6.8.0-1008-aws 6.8.0-1024-aws 6.8.0-1028-aws 6.14.0-1007-aws",
    "6.2.0-1015-nvidia-64k 6.5.0-1024-nvidia-64k 6.8.0-1009-nvidia-64k 6.8.0-1025-nvidia-64k 6.11.0-1002-nvidia-64k",
    "4.19.0-27-amd64 5.10.0-9-amd64 5.10.0-33-amd64 6.1.0-9-amd64 6.1.0-18-amd64 6.1.0-37-amd64",
];

fn ours(reading: &str, operand: &str) -> Ordering {
    let key = "/proc/sys/kernel/osrelease";
    let mut readings = Readings::default();
    readings.insert(section::OS_SYSCTL, Values::from([(key.to_owned(), reading.to_owned())]));
    let holds = |operator: &str| {
        let text =
            format!("constraints: [{{name: 'OS.sysctl.{key}', value: '{operator} {operand}'}}]");
        let recipe = RecipeFile::parse("recipe", text.as_bytes()).unwrap().recipe;
        recipe.judge(Evidence::of_node(&readings))[0].status == Status::Pass
    };
    holds(">=").cmp(&holds("<="))
}

fn rpm(one: &str, other: &str) -> Ordering {
    let script = format!("%{{lua:print(rpm.vercmp('{one}', '{other}'))}}");
    let printed = run(Command::new("rpm").args(["--eval", &script])).success();
    printed.trim().parse::<i32>().unwrap().cmp(&0)
}

fn dpkg(one: &str, other: &str) -> Ordering {
    let holds = |relation| {
        run(Command::new("dpkg").args(["--compare-versions", one, relation, other])).code == 0
    };
    holds("ge").cmp(&holds("le"))
}

fn assert_agree(lines: &[&str], architecture: &str, theirs: fn(&str, &str) -> Ordering) {
    for line in lines {
        for (one, other) in
            line.split(' ').flat_map(|one| line.split(' ').map(move |other| (one, other)))
        {
            assert_eq!(
                ours(&format!("{one}{architecture}"), other),
                theirs(one, other),
                "{one} against {other}"
            );
        }
    }
}

#[test]
#[ignore = "needs rpm and dpkg"]
fn kernel_releases_are_in_the_order_of_their_package_managers() {
    assert_agree(&OF_RPM, ".x86_64", rpm);
    assert_agree(&OF_DPKG, "", dpkg);
}
