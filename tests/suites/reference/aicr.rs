//! AICR's own recipes, snapshots and answers.

use std::{collections::BTreeMap, fs};

use lattice_common::recipe::Expression;
use lattice_lab::{program, run};

use super::{files_in, shared};
use crate::support::{check, offline, text};

const SUFFIX: &str = "an operand's suffix is compared";
const PADDED: &str = "a short reading is padded with zeros";
const PARTS: &str = "versions may have more than three parts";
const NUMBERS: &str = "whole numbers compare as numbers";
const SERIES: &str = "1.33.x names a series";
const REFUSED: &str = "an operator that we lack is refused on loading";
const COMPOUND: &str = "ranges, alternatives and a single = are AICR's later syntax";

/// Every row on which we differ: reading, expression, our answer, and the rule that makes it so.
const DIFFERENCES: &[(&str, &str, &str, &str)] = &[
    ("6.8.0-1028-aws", "!= 6.8.0-1024-aws", "pass", SUFFIX),
    ("6.8.0-1028-aws", "> 6.8.0-1024-aws", "pass", SUFFIX),
    ("6.8.0-1028-aws", "== 6.8.0-71-generic", "fail", SUFFIX),
    ("6.8.0-1024-aws", ">= 6.8.0-1028", "fail", SUFFIX),
    ("6.8.0-1024-aws", "== 6.8.0-1028-aws", "fail", SUFFIX),
    ("6.8.0-71-generic", ">= 6.8.0-1028", "fail", SUFFIX),
    ("6.8.0-71-generic", "== 6.8.0-1028-aws", "fail", SUFFIX),
    ("6.8.0-71-generic", "!= 6.8.0-1024-aws", "pass", SUFFIX),
    ("v1.34.3-gke.1000000", ">= 1.34.3-gke.1318000", "fail", SUFFIX),
    ("1.32", ">= 1.32.4", "fail", PADDED),
    ("1.32", "< 1.32.4", "pass", PADDED),
    ("1", ">= 1.32.4", "fail", PADDED),
    ("1", "< 1.32.4", "pass", PADDED),
    ("6.6.96.2-2.azl3", ">= 6.8", "fail", PARTS),
    ("6.6.96.2-2.azl3", "> 6.8", "fail", PARTS),
    ("6.6.96.2-2.azl3", ">= 6.8.0-1028", "fail", PARTS),
    ("5.15.167.4-microsoft-standard-WSL2", ">= 6.8", "fail", PARTS),
    ("5.15.167.4-microsoft-standard-WSL2", "> 6.8", "fail", PARTS),
    ("5.15.167.4-microsoft-standard-WSL2", ">= 6.8.0-1028", "fail", PARTS),
    ("96.00.74.00.01", ">= 96.00.74.00.01", "pass", PARTS),
    ("-1", ">= 0", "fail", NUMBERS),
    ("-1", ">= -1", "pass", NUMBERS),
    ("18446744073692774399", ">= 1048576", "pass", NUMBERS),
    ("08", "== 8", "pass", NUMBERS),
    ("v1.33.5-eks-3025e55", "1.33.x", "pass", SERIES),
    ("v1.33.5-eks-3025e55", ">= 1.33.x", "pass", SERIES),
    ("v1.33.5-eks-3025e55", "=> 1.30", "error", REFUSED),
    ("v1.33.5-eks-3025e55", "~1.33", "error", REFUSED),
    ("v1.33.5-eks-3025e55", "^1.30", "error", REFUSED),
    ("ubuntu", "!rhel", "error", REFUSED),
    ("v1.33.5-eks-3025e55", "= 1.33.5", "pass", COMPOUND),
    ("v1.33.5-eks-3025e55", ">= 1.30 < 1.33", "fail", COMPOUND),
    ("v1.33.5-eks-3025e55", ">= 1.34 || == 1.33.5", "pass", COMPOUND),
    ("v1.33.5-eks-3025e55", ">= 1.30.0-0 < 1.33.0", "fail", COMPOUND),
    (
        "v1.35.0-gke.1000000",
        ">= 1.34.3-gke.1318000 < 1.35.0 || >= 1.35.0-gke.2745000",
        "fail",
        COMPOUND,
    ),
    ("ubuntu", "ubuntu || rhel", "pass", COMPOUND),
    ("ubuntu", "!= ubuntu != rhel", "fail", COMPOUND),
];

fn rows(table: &str) -> Vec<Vec<String>> {
    let table = fs::read_to_string(shared("reference/aicr").join(table)).unwrap();
    table
        .lines()
        .skip(1)
        .map(|line| line.split('\t').map(|field| field.replace("\\t", "\t")).collect())
        .collect()
}

#[test]
#[ignore = "needs ../shared"]
fn we_give_aicrs_answer_except_where_a_rule_of_ours_says_otherwise() {
    let mut unused = DIFFERENCES.to_vec();
    for row in rows("constraint-cases.tsv") {
        let [reading, expression, theirs] = [0, 1, 2].map(|field| row[field].as_str());
        let holds =
            expression.parse::<Expression>().ok().and_then(|parsed| parsed.holds_for(reading).ok());
        let ours = holds.map_or("error", |holds| if holds { "pass" } else { "fail" });
        match unused
            .iter()
            .position(|known| (known.0, known.1) == (reading, expression))
            .map(|at| unused.remove(at))
        {
            Some((.., expected, rule)) => {
                assert!(ours == expected && ours != theirs, "{row:?} gave {ours}, although {rule}");
            }
            None => assert_eq!(ours, theirs, "{row:?}"),
        }
    }
    assert_eq!(unused, []);
}

#[test]
#[ignore = "needs ../shared"]
fn every_recipe_against_every_snapshot_agrees_and_a_missing_reading_is_unknown() {
    let mut judgements = BTreeMap::new();
    for row in rows("verdicts.tsv") {
        let [recipe, snapshot, name, expression, actual, theirs] =
            [0, 1, 2, 3, 4, 5].map(|field| row[field].as_str());
        let arguments = format!(
            "diff -o json --recipe ../shared/reference/aicr/recipes/{recipe} --snapshot ../shared/reference/aicr/snapshots/{snapshot}"
        );
        let found = check(
            judgements.entry(arguments.clone()).or_insert_with(|| offline(&arguments, "").json()),
            name,
        );
        assert_eq!(
            ["expected", "actual", "status"].map(|field| text(&found[field])),
            [expression, actual, &theirs.replace("error", "unknown")],
            "{row:?}"
        );
    }
    assert_eq!(
        judgements.len(),
        files_in("reference/aicr/recipes").len() * files_in("reference/aicr/snapshots").len()
    );
}

#[test]
#[ignore = "needs ../shared"]
fn this_machine_is_judged_against_every_recipe() {
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    for recipe in files_in("reference/aicr/recipes") {
        let judgement = run(program("lattice-agent")
            .args(["node-validate", "-o", "json", "--recipe"])
            .arg(&recipe))
        .json();
        assert_eq!(check(&judgement, "K8s.server.version")["status"], "unknown");
        if fs::read_to_string(&recipe).unwrap().contains("kernel/osrelease") {
            assert_eq!(check(&judgement, "OS.sysctl")["actual"], kernel.trim());
        }
    }
}
