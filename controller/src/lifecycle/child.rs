//! What a batch or Volcano Job says about itself.

use lattice_common::api::names;
use serde_json::Value;

/// The reason of a Job that was stopped from outside.
pub(super) const STOPPED: &str = "Stopped";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChildJob {
    pub uid: String,
    pub attempt: u32,
    pub complete: bool,
    /// Its reason and message, once it is failing.
    pub failure: Option<(String, String)>,
    pub running: u32,
    pub succeeded: u32,
    pub deleting: bool,
}

impl ChildJob {
    pub(super) fn is_stopped(&self) -> bool {
        self.failure.as_ref().is_some_and(|(reason, _)| reason == STOPPED)
    }
}

impl From<&Value> for ChildJob {
    fn from(job: &Value) -> Self {
        let (metadata, status) = (&job["metadata"], &job["status"]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let count =
            |value: &Value| value.as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0);
        let condition = |kinds: &[&str]| {
            let mut all = status["conditions"].as_array().into_iter().flatten();
            all.find(|found| {
                found["status"] == "True" && kinds.iter().any(|kind| found["type"] == *kind)
            })
        };
        let volcano = &status["state"];
        let failed = condition(&["Failed", "FailureTarget"])
            .or((volcano["phase"] == "Failed").then_some(volcano));
        // Our policies lead to none of these. Volcano ends so when it gives up on creating a pod.
        let is_stopped = matches!(
            volcano["phase"].as_str(),
            Some("Terminating" | "Terminated" | "Aborting" | "Aborted")
        );
        let failure = if is_stopped {
            Some((STOPPED.to_owned(), String::new()))
        } else {
            failed.map(|found| (text(&found["reason"]), text(&found["message"])))
        };
        Self {
            uid: text(&metadata["uid"]),
            attempt: text(&metadata["annotations"][names::ATTEMPT_ANNOTATION]).parse().unwrap_or(0),
            complete: condition(&["Complete"]).is_some() || volcano["phase"] == "Completed",
            failure,
            running: count(&status["running"]),
            succeeded: count(&status["succeeded"]),
            deleting: !metadata["deletionTimestamp"].is_null(),
        }
    }
}
