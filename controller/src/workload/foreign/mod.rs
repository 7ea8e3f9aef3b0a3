//! Work of other kinds than ours. Its pods wait behind our gate, and are `group`ed into gangs by their
//! `owner`, which each of the `kinds` reads. An admitted gang's pods fill its `slots`.

mod group;
pub(crate) mod kinds;
mod owner;
pub(crate) mod slots;

pub(crate) use group::{ForeignGang, Owners, Plan, group};
pub(crate) use owner::Owner;
