//! What is seen of an attempt, and what can be done about it.

use std::time::Duration;

use jiff::Timestamp;

use super::ChildJob;
use crate::fleet::{PodInfo, pods::PodFacts};

/// A node, as it bears on one of the attempt's pods.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NodeState {
    Fine,
    /// It takes no new work, and stops none.
    Unfit(String),
    /// A GPU that the pod may hold has a fatal fault. Only a `confirmed` one stops work that still runs.
    Faulted {
        why: String,
        confirmed: bool,
    },
    /// It has just stopped being ready, or has rebooted. That explains a failure, but stops nothing.
    Down,
    Lost,
}

pub struct Observed<'a> {
    /// The Job that this job owns, if there is one.
    pub child: Option<&'a ChildJob>,
    pub pods: &'a [&'a PodFacts],
    /// Pods of this attempt that no longer exist, as they were last seen.
    pub gone: &'a [&'a PodFacts],
    pub node: &'a dyn Fn(&str, Option<&PodFacts>) -> NodeState,
    /// When a node's agent last renewed its Lease.
    pub heard: &'a dyn Fn(&str) -> Option<Timestamp>,
    /// Whether more is promised on a node than it has.
    pub overdrawn: &'a dyn Fn(&str) -> bool,
    /// Attached storage that cannot be mounted on a node.
    pub out_of_reach: &'a dyn Fn(&str) -> Option<String>,
    /// The latest warning about the child or its pods, such as a quota's refusal.
    pub warning: Option<&'a str>,
    pub bind_timeout: Duration,
    pub now: Timestamp,
}

/// What the controller sees besides [`Observed`], whose fields are fixed by its release.
#[derive(Default)]
pub(crate) struct Details<'a> {
    /// Those that exist, and those that are gone.
    pub(crate) pods: &'a [&'a PodInfo],
    /// Why a pod of its Job could not be created.
    pub(crate) refusal: Option<&'a str>,
    pub(crate) start_timeout: Option<Duration>,
    /// It holds quota from its admission on, and no `bindTimeout` covers it.
    pub(crate) is_kueues: bool,
    /// What its user should know of its nodes.
    pub(crate) note: Option<String>,
    /// Why a repair no longer waits for it.
    pub(crate) drained: Option<&'a str>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Launch,
    DeleteChild,
    /// Pods whose kubelet will never confirm that they have stopped.
    Abandon(Vec<String>),
}
