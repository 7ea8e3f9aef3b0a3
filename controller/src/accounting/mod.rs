//! Where the fleet's GPU-hours went.
//!
//! A `census` says what each GPU is doing now. The `meter` books the time between two of those into
//! the record of each `day`, which is one ConfigMap.

mod census;
mod day;
mod meter;

pub(crate) use census::Census;
pub use day::{Account, Day, State};
pub(crate) use meter::Meter;

#[cfg(test)]
mod tests;
