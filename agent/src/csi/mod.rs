//! The CSI driver for inline volumes: cached models, the gate's verdict, and a folder in which
//! project storage comes and goes while the pod runs.
//!
//! `grpc` speaks the kubelet's protocol, and `driver` decides what to mount with `kernel`. Nothing
//! is kept on disk: the mount `table` is the whole state, so a restart at any point loses none.

mod attach;
pub(crate) mod driver;
pub(crate) mod grpc;
mod kernel;
mod table;
