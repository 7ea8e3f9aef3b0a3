//! Work of other kinds than ours. Its pods wait behind our gate, and are `group`ed into gangs by their
//! `owner`, which each of the `kinds` reads. An admitted gang's pods fill its `slots`.
//! A pod's GPUs may be in its `claims`.

pub(crate) mod claims;
mod group;
pub(crate) mod kinds;
mod owner;
pub(crate) mod slots;

pub(crate) use group::{ForeignGang, Owners, Plan, claims_no_gpu, group};
pub(crate) use owner::Owner;
