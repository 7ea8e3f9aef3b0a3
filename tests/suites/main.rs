//! Tests of the real binaries. One program holds them all, since linking is slow.
//!
//! `reference` and `root` are ignored unless asked for: they need other people's data, or root.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admission;
mod agent;
mod drift;
mod field_reports;
mod fleet;
mod jobs;
mod lab_itself;
mod offline;
mod reference;
mod root;
mod services;
mod support;
