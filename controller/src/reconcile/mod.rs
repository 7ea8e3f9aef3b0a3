//! Reconcilers, one for each subject. Each reads the cache, calls the pure decisions, and submits
//! what is to be written. None waits, and none calls another.
//!
//! What several of them need is beside them: the `context` of a pass, `compiler`, `children`,
//! `job_status` and `candidate`.

pub(crate) mod accounting;
mod candidate;
mod children;
pub(crate) mod cluster;
mod compiler;
mod context;
pub(crate) mod drift;
pub(crate) mod gang;
pub(crate) mod job;
mod job_status;
pub(crate) mod kueue;
pub(crate) mod model;
pub(crate) mod node;
pub(crate) mod recipe;
pub(crate) mod repair;
pub(crate) mod scheduler;
pub(crate) mod service;
pub(crate) mod storage;
pub(crate) mod suspect;

pub(crate) use candidate::quotas_left;
pub(crate) use context::Context;
