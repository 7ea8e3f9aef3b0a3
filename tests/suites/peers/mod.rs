//! Against real peers: `cargo test --workspace -- --ignored peers::`.

mod browser;
mod cache;
mod prometheus;
mod releases;
