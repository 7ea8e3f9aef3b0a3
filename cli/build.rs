//! The chart is embedded, and Cargo would not notice a file that is added to it.

fn main() {
    println!("cargo::rerun-if-changed=../manifests/chart");
}
