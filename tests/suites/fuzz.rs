//! Seeded mutations of real files through every parser of ours and what follows it. Each must give a
//! value, or an error that names the file. `FUZZ_ROUNDS=N` goes on longer.

use lattice_common::{
    api::{LatticeJob, LatticeService},
    document::{Document, Strictness},
    recipe::RecipeFile,
    snapshot::Snapshot,
};
use lattice_controller::{
    admission::Policy,
    compile::{Peers, Platform, job, service},
};
use lattice_lab::Dice;

use crate::support::project_file;

const SNAPSHOT: &str = "kind: Snapshot\nmeasurements:\n  - type: GPU\n    subtypes:\n      - subtype: smi\n        data: {driver: 570.133.20, gpu-count: 8}\n";
const PIECES: [&str; 24] = [
    "0",
    "-1",
    "4294967295",
    "9223372036854775807",
    "1e99",
    "8Ei",
    "0.0001",
    "99999999h",
    ".nan",
    "null",
    "[]",
    "{}",
    "&a ",
    "*a",
    "<<: ",
    "\n---\n",
    "\u{feff}",
    "é",
    "\"",
    ": ",
    "- ",
    ">= ",
    ".x",
    "!!binary ",
];

fn mutate(bytes: &mut Vec<u8>, dice: &mut Dice) {
    let start = dice.below(bytes.len() + 1);
    let (end, piece) =
        (bytes.len().min(start + dice.below(40)), PIECES[dice.below(PIECES.len())].bytes());
    match dice.below(6) {
        0 => drop(bytes.drain(start..end)),
        1 => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
        2 => bytes.insert(start, u8::try_from(dice.below(256)).unwrap()),
        // Replacing a whole value keeps the file valid, and so reaches the checks behind the parser.
        _ => {
            let value = bytes[start..]
                .windows(2)
                .position(|pair| pair == b": ")
                .map_or(start, |at| start + at + 2);
            let length = bytes[value..].iter().take_while(|byte| !b",}\n".contains(byte)).count();
            bytes.splice(value..value + length, piece);
        }
    }
}

/// Returns whether any parser took it.
fn read(bytes: &[u8]) -> bool {
    let mut taken = Policy::parse(bytes).is_ok() | Snapshot::parse("f", bytes).is_ok();
    match RecipeFile::parse("f", bytes) {
        Ok(_) => taken = true,
        Err(error) => {
            let line: usize = error.to_string().split(':').nth(1).unwrap().parse().unwrap();
            let lines = bytes.split(|byte| b"\n\r".contains(byte)).count();
            assert!((1..=lines + 1).contains(&line), "no such line: {error}");
        }
    }
    let (platform, peers) = (Platform::assumed(), Peers::default());
    for document in Document::parse_all("f", bytes).unwrap_or_default() {
        if let Ok(spec) = document.decode("spec", Strictness::Exact) {
            taken |= job::render(&LatticeJob::new("j", spec), &platform, &peers).is_ok();
        }
        if let Ok(spec) = document.decode("spec", Strictness::Exact) {
            taken |= service::render(&LatticeService::new("s", spec), &platform, &peers).is_ok();
        }
    }
    taken
}

#[test]
fn no_mutated_file_makes_a_parser_panic() {
    let examples = ["recipe", "training", "serving", "queues"]
        .map(|name| project_file(&format!("manifests/examples/{name}.yaml")));
    let samples: Vec<_> =
        examples.iter().map(String::as_bytes).chain([SNAPSHOT.as_bytes()]).collect();
    assert!(samples.iter().all(|sample| read(sample)));
    let (rounds, mut dice, mut taken) =
        (std::env::var("FUZZ_ROUNDS").map_or(1000, |text| text.parse().unwrap()), Dice(1), 0);
    for round in 0..rounds {
        let mut bytes = samples[round % samples.len()].to_vec();
        (0..=dice.below(3)).for_each(|_| mutate(&mut bytes, &mut dice));
        let outcome = std::panic::catch_unwind(|| read(&bytes));
        taken += usize::from(
            outcome
                .unwrap_or_else(|_| panic!("round {round}:\n{}", String::from_utf8_lossy(&bytes))),
        );
    }
    assert!(taken > rounds / 20, "only {taken} mutations got past the parsers");
}
