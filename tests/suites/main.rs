//! Tests of the real binaries. One program holds them all, since linking is slow.
//!
//! `reference`, `root`, `peers` and `stack` are ignored unless asked for: each says what it needs.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admission;
mod agent;
mod backfill;
mod cache;
mod console;
mod daily_work;
mod drift;
mod false_starts;
mod faults;
mod field_reports;
mod fleet;
mod fuzz;
mod health;
mod install;
mod isolation;
mod jobs;
mod kueue;
mod lab_itself;
mod layers;
mod limits;
mod manual;
mod mesh;
mod models;
mod offline;
mod other_kinds;
mod peers;
mod pod_spec;
mod real;
mod reference;
mod released;
mod repair;
mod restarts;
mod rights;
mod root;
mod services;
mod sick_nodes;
mod simulate;
mod stack;
mod stopping;
mod storage;
mod support;
mod terminal;
mod usage;
