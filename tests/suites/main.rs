//! Tests of the real binaries. One program holds them all, since linking is slow.
//!
//! `reference` and `root` are ignored unless asked for: they need other people's data, or root.
#![allow(clippy::unwrap_used, clippy::panic)]

mod agent;
mod field_reports;
mod lab_itself;
mod support;
