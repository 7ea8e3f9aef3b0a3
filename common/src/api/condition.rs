//! Conditions, and times as the API server stores them.

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// Whole seconds, so that a status compares equal after a round trip.
pub fn stored_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// Sets one condition, moving its transition time only if its status changes.
pub fn set_condition(
    conditions: &mut Vec<Condition>,
    kind: &str,
    holds: bool,
    reason: &str,
    message: &str,
    now: Timestamp,
) {
    let mut condition = Condition {
        type_: kind.to_owned(),
        status: if holds { "True" } else { "False" }.to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        last_transition_time: stored_time(now),
        observed_generation: None,
    };
    match conditions.iter_mut().find(|found| found.type_ == kind) {
        Some(found) => {
            if found.status == condition.status {
                condition.last_transition_time = found.last_transition_time.clone();
            }
            *found = condition;
        }
        None => conditions.push(condition),
    }
}

pub fn condition_holds(conditions: &[Condition], kind: &str) -> bool {
    conditions.iter().any(|found| found.type_ == kind && found.status == "True")
}
