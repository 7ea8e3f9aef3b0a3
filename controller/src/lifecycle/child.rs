//! What a batch or Volcano Job says about itself.

use lattice_common::api::names;
use serde_json::Value;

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
        let volcano_failed =
            matches!(volcano["phase"].as_str(), Some("Failed" | "Terminated" | "Aborted"));
        let failure = condition(&["Failed", "FailureTarget"]).or(volcano_failed.then_some(volcano));
        Self {
            uid: text(&metadata["uid"]),
            attempt: text(&metadata["annotations"][names::ATTEMPT_ANNOTATION]).parse().unwrap_or(0),
            complete: condition(&["Complete"]).is_some() || volcano["phase"] == "Completed",
            failure: failure.map(|found| (text(&found["reason"]), text(&found["message"]))),
            running: count(&status["running"]),
            succeeded: count(&status["succeeded"]),
            deleting: !metadata["deletionTimestamp"].is_null(),
        }
    }
}
