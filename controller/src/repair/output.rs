//! Reading what a check printed. Only a test that ran can fail a GPU.

use lattice_common::{
    api::{CheckFormat, CheckOutcome, RepairCheck},
    text::{listed, tail},
};
use serde_json::Value;

use super::check_pod::Exit;

/// What a shell or a runtime exits with when it cannot start the program.
const NOT_STARTED: [i32; 3] = [126, 127, 128];
/// DCGM's `DCGM_ERROR_CONFIG`.
const SEVERITY_OF_SETTINGS: u64 = 5;
/// Its categories for software's settings, its libraries, other software, and DCGM itself.
const CATEGORIES_OF_SOFTWARE: [u64; 4] = [3, 4, 8, 16];

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Judged {
    pub(super) outcome: CheckOutcome,
    pub(super) bandwidth: Option<f64>,
    pub(super) message: String,
}

impl Judged {
    fn passed(message: impl Into<String>) -> Self {
        Self { outcome: CheckOutcome::Passed, bandwidth: None, message: message.into() }
    }

    pub(super) fn failed(message: impl Into<String>) -> Self {
        Self { outcome: CheckOutcome::Failed, ..Self::passed(message) }
    }

    pub(super) fn not_run(message: impl Into<String>) -> Self {
        Self { outcome: CheckOutcome::NotRun, ..Self::passed(message) }
    }
}

pub(super) fn judge(check: &RepairCheck, exit: &Exit) -> Judged {
    let last_words = tail(exit.output.trim(), 300);
    let ending = format!("it exited with code {}: {last_words}", exit.code);
    let ending = ending.trim_end_matches([':', ' ']);
    if exit.was_out_of_memory {
        return Judged::not_run("it ran out of memory");
    }
    let read = match check.format {
        _ if NOT_STARTED.contains(&exit.code) => return Judged::not_run(ending),
        CheckFormat::ExitCode if exit.code == 0 => return Judged::passed(""),
        CheckFormat::ExitCode => return Judged::failed(ending),
        CheckFormat::Dcgm => dcgm(&exit.output),
        CheckFormat::Nccl => nccl(&exit.output, check),
    };
    match read {
        Some(judged) if judged.outcome != CheckOutcome::Passed || exit.code == 0 => judged,
        Some(_) => Judged::not_run(format!("its report names no failure, but {ending}")),
        None => Judged::not_run(format!("it printed no report, and {ending}")),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The JSON objects that start a line, among whatever else was logged.
fn documents(output: &str) -> Vec<Value> {
    let (mut found, mut rest) = (Vec::new(), output);
    while !rest.is_empty() {
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        if let Some(Ok(document)) = rest.starts_with('{').then(|| stream.next()).flatten() {
            found.push(document);
            rest = &rest[stream.byte_offset()..];
        }
        rest = rest.split_once('\n').map_or("", |(_, rest)| rest);
    }
    found
}

/// One entity's result of one test of DCGM's.
struct DcgmResult<'a> {
    run: &'a Value,
    test: &'a str,
    result: &'a Value,
}

impl DcgmResult<'_> {
    fn is(&self, status: &str) -> bool {
        text(&self.result["status"]).eq_ignore_ascii_case(status)
    }

    fn blames_software(&self) -> bool {
        let is_of_software = |warning: &Value| {
            warning["error_severity"] == SEVERITY_OF_SETTINGS
                || CATEGORIES_OF_SOFTWARE
                    .iter()
                    .any(|category| warning["error_category"] == *category)
        };
        let mut warnings = items(&self.result["warnings"]).peekable();
        warnings.peek().is_some() && warnings.all(is_of_software)
    }

    fn describe(&self) -> String {
        let (result, warnings) = (self.result, &self.result["warnings"]);
        let group = items(&self.run["entity_groups"])
            .find(|group| group["entity_group"] == result["entity_group"]);
        let entity = group.and_then(|group| {
            items(&group["entities"]).find(|found| found["entity_id"] == result["entity_id"])
        });
        let serial = entity.and_then(|entity| entity["serial_num"].as_str());
        let subject = match (&result["entity_id"], &result["gpu_id"]) {
            (Value::Null, Value::Null) => String::new(),
            (Value::Null, id) => format!(" on GPU {}", id.to_string().trim_matches('"')),
            (id, _) => format!(" on {} {id}", text(&result["entity_group"])),
        };
        let serial = serial.map(|serial| format!(" (serial {serial})")).unwrap_or_default();
        let why = warnings.as_str().unwrap_or_else(|| text(&warnings[0]["warning"]));
        format!("{}{subject}{serial}: {why}", self.test).trim_end_matches([':', ' ']).to_owned()
    }
}

/// Versions 3 and 4 of `dcgmi diag -j`, with or without `--iterations`.
fn dcgm(output: &str) -> Option<Judged> {
    let documents = documents(output);
    let runs =
        documents.iter().flat_map(|document| items(&document["iterations"]).chain([document]));
    let (mut results, mut errors) = (Vec::new(), Vec::new());
    for run in runs {
        let Some(report) = run.get("DCGM Diagnostic").or(run.get("DCGM GPU Diagnostic")) else {
            continue;
        };
        errors.extend(report["runtime_error"].as_str());
        for test in items(&report["test_categories"]).flat_map(|category| items(&category["tests"]))
        {
            let of = |result| DcgmResult { run, test: text(&test["name"]), result };
            let own: Vec<_> = items(&test["results"]).map(of).collect();
            // The summary adds only what belongs to no entity.
            let summary = test
                .get("test_summary")
                .map(of)
                .filter(|_| !own.iter().any(|result| result.is("Fail")));
            results.extend(own.into_iter().chain(summary));
        }
    }
    let those = |holds: &dyn Fn(&DcgmResult<'_>) -> bool| {
        Some(listed(results.iter().filter(|result| holds(result)).map(DcgmResult::describe), 3))
            .filter(|all| !all.is_empty())
    };
    if let Some(failures) = those(&|result| result.is("Fail") && !result.blames_software()) {
        return Some(Judged::failed(failures));
    }
    if let Some(why) =
        those(&|result| result.is("Fail")).or(errors.first().map(|why| (*why).to_owned()))
    {
        return Some(Judged::not_run(why));
    }
    if results.iter().any(|result| result.is("Pass") || result.is("Warn")) {
        return Some(Judged::passed(those(&|result| result.is("Warn")).unwrap_or_default()));
    }
    (!results.is_empty()).then(|| Judged::not_run("it skipped every test"))
}

/// The number and the word of each line such as `# Avg bus bandwidth    : 463.2 OK`.
fn footers<'a>(output: &'a str, title: &'a str) -> impl Iterator<Item = (f64, bool)> + 'a {
    output.lines().filter_map(move |line| {
        let mut words =
            line.split_once(title)?.1.trim_start().strip_prefix(':')?.split_whitespace();
        let number = words.next()?.parse().ok().filter(|number: &f64| number.is_finite())?;
        Some((number, words.next() == Some("FAILED")))
    })
}

/// The report of nccl-tests. Of several, the slowest counts.
fn nccl(output: &str, check: &RepairCheck) -> Option<Judged> {
    let bandwidths = || footers(output, "Avg bus bandwidth");
    let bandwidth = bandwidths().map(|(bandwidth, _)| bandwidth).min_by(f64::total_cmp);
    let wrong: f64 = footers(output, "Out of bounds values").map(|(count, _)| count).sum();
    let error = output
        .lines()
        .find(|line| line.contains("Test NCCL failure") || line.contains("NCCL error"));
    let judged = match (bandwidth, check.min_bandwidth) {
        _ if wrong > 0.0 => Judged::failed("it computed wrong values"),
        // On one node, NCCL's errors are as a rule of its settings.
        _ if check.pair && error.is_some() => Judged::failed(error?.trim()),
        (None, _) => return None,
        (Some(found), Some(least)) if found < least => {
            Judged::failed(format!("{found} GB/s is below the minBandwidth of {least}"))
        }
        (Some(found), _) if bandwidths().any(|(_, has_failed)| has_failed) => {
            Judged::failed(format!("{found} GB/s is below NCCL_TESTS_MIN_BW"))
        }
        (Some(found), _) => Judged::passed(format!("{found} GB/s")),
    };
    Some(Judged { bandwidth, ..judged })
}

#[cfg(test)]
mod tests {
    use CheckOutcome::{Failed, NotRun, Passed};
    use serde_json::json;

    use super::*;

    fn judged(format: CheckFormat, code: i32, output: &str) -> Judged {
        let check = RepairCheck { format, min_bandwidth: Some(100.0), ..RepairCheck::default() };
        judge(&check, &Exit { code, was_out_of_memory: false, output: output.to_owned() })
    }

    fn dcgm_report(status: &str, severity: u32, category: u32) -> Value {
        let warning = json!({"warning": "it went wrong", "error_id": 1, "error_severity": severity, "error_category": category});
        let result = json!({"entity_group": "GPU", "entity_group_id": 1, "entity_id": 3, "status": status, "warnings": [warning]});
        json!({
            "DCGM Diagnostic": {"test_categories": [{"category": "Hardware", "tests": [
                {"name": "memory", "results": [result], "test_summary": {"status": status}}]}]},
            "entity_groups": [{"entity_group": "GPU", "entities": [{"entity_id": 3, "serial_num": "165"}]}],
        })
    }

    #[test]
    fn dcgm_fails_a_gpu_only_for_a_test_that_ran_and_blames_hardware() {
        let of_version_3 = json!({"DCGM GPU Diagnostic": {"test_categories": [{"tests": [
            {"name": "PCIe", "results": [{"gpu_id": "1", "status": "Fail", "warnings": "replays"}]}]}]}});
        let iterations = json!({"Overall Result": "Fail", "iterations": [dcgm_report("Pass", 0, 0), dcgm_report("Fail", 2, 10)]});
        for (report, code, outcome, message) in [
            (dcgm_report("Pass", 0, 0), 0, Passed, ""),
            (dcgm_report("Warn", 1, 9), 0, Passed, "it went wrong"),
            (
                dcgm_report("Fail", 2, 10),
                226,
                Failed,
                "memory on GPU 3 (serial 165): it went wrong",
            ),
            (dcgm_report("Fail", 2, 10), 0, Failed, "memory"),
            (dcgm_report("Fail", 5, 3), 226, NotRun, "it went wrong"),
            (dcgm_report("Skip", 0, 0), 0, NotRun, "skipped"),
            (dcgm_report("Pass", 0, 0), 1, NotRun, "code 1"),
            (
                json!({"DCGM Diagnostic": {"runtime_error": "no host engine"}}),
                255,
                NotRun,
                "no host engine",
            ),
            (of_version_3, 226, Failed, "PCIe on GPU 1: replays"),
            (iterations, 205, Failed, "memory"),
            (json!({}), 0, NotRun, "no report"),
        ] {
            let found =
                judged(CheckFormat::Dcgm, code, &format!("{{ started\r\n{report:#}\nstopped\n"));
            assert!(
                found.outcome == outcome && found.message.contains(message),
                "{report}: {found:?}"
            );
        }
    }

    #[test]
    fn nccl_is_judged_by_its_footer() {
        let footer = |wrong: &str, bandwidth: &str| {
            format!(
                "[0]: # Out of bounds values : {wrong}\n[0]: # Avg bus bandwidth    : {bandwidth}\n#\n"
            )
        };
        for (output, code, outcome) in [
            (footer("0 OK", "463.2 "), 0, Passed),
            (footer("0 OK", "1e+03 OK"), 0, Passed),
            (footer("0 OK", "99.5 "), 0, Failed),
            (footer("0 OK", "463.2 FAILED"), 1, Failed),
            (footer("2 FAILED", "463.2 "), 1, Failed),
            (footer("0 OK", "nan "), 0, NotRun),
            (
                "n: Test CUDA failure common.cu:1 'no CUDA-capable device is detected'".to_owned(),
                2,
                NotRun,
            ),
        ] {
            assert_eq!(judged(CheckFormat::Nccl, code, &output).outcome, outcome, "{output}");
        }
    }

    #[test]
    fn a_program_that_cannot_start_fails_no_gpu() {
        let outcomes = [0, 1, 127].map(|code| judged(CheckFormat::ExitCode, code, "").outcome);
        assert_eq!(outcomes, [Passed, Failed, NotRun]);
    }
}
