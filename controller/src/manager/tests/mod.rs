//! A seeded model of a cluster around the production passes.
//!
//! The `api` stores objects and carries out intents, the `cluster` stands in for Kubernetes'
//! controllers and kubelets, and `model` inflicts faults and checks what must hold.

mod api;
mod cluster;
mod model;
