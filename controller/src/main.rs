//! `lattice-controller`. Its library has all of it.

/// With the system's, a third of a busy controller's time goes to allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    lattice_controller::run()
}
