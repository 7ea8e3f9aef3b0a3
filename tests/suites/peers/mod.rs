//! Against real peers: `cargo test --workspace -- --ignored peers::`.

mod cache;
mod prometheus;
