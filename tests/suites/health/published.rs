//! Findings about the whole machine, as a cluster sees them.

use lattice_lab::Lab;

use super::findings;
use crate::support::{await_passes, version};

#[test]
fn a_quiet_machine_writes_no_report_and_a_loss_is_published_until_it_is_accepted() {
    let lab = Lab::start();
    let host = lab.add_node("gpu-1");
    host.equip();
    let agent = lab.start_agent(&host, "");
    lab.await_label("gpu-1", true);
    lab.await_field("nodereports/gpu-1", "/status/verdict", "compliant");
    let before = version(&lab, "nodereports/gpu-1");
    host.port(0).set("counters/symbol_error", "2");
    host.set_hwmon(0, "temp1_input=61000");
    host.change(|it| it.gpus[0].nvlink_errors = 3);
    await_passes(&agent, 4);
    assert_eq!(version(&lab, "nodereports/gpu-1"), before);

    host.port(3).set_up(false);
    lab.await_label("gpu-1", false);
    let report = lab.await_message("nodereports/gpu-1", "mlx5_3/1 was up, and is down");
    assert_eq!(findings(&report["status"]), ["rdma-down fails inspect mlx5_3/1"]);
    lab.lattice("node accept-hardware gpu-1").success();
    lab.await_label("gpu-1", true);
    host.port(4).set_up(false);
    lab.await_message("nodereports/gpu-1", "mlx5_4/1 was up, and is down");
}
