//! InfiniBand and RoCE ports, against what they have been. One that was never up is not cabled.

use std::time::Duration;

use lattice_common::verdict::{Action, Check};

use super::{
    BY_RETURN, Evidence, Finding,
    baseline::KnownPort,
    counters::{self, ANY_RISE, Counters, Limit, Sampling},
    is_booting, links,
};
use crate::host::infiniband::{Port, Ports};

const CHECK_THE_CABLE: &str = "Check its cable, its transceivers and the switch's port.";
const LINK_DOWNED: &str = "link_downed";
/// Each with whether it only warns.
const ERRORS: [(&str, Limit, bool); 6] = [
    ("excessive_buffer_overrun_errors", ANY_RISE, false),
    ("local_link_integrity_errors", ANY_RISE, false),
    ("rnr_nak_retry_err", ANY_RISE, false),
    ("symbol_error", Limit(120, Duration::from_hours(1)), false),
    ("link_error_recovery", Limit(5, Duration::from_mins(1)), true),
    ("port_rcv_errors", Limit(10, Duration::from_secs(1)), true),
];

pub(super) fn sample(ports: &Ports, counters: &mut Counters, at: Sampling) {
    for port in ports.all.iter().filter(|port| port.is_for_jobs) {
        let limits =
            ERRORS.iter().map(|(name, limit, _)| (*name, *limit)).chain([(LINK_DOWNED, ANY_RISE)]);
        for (name, limit) in limits {
            port.counters
                .get(name)
                .inspect(|value| counters.sample(&port.slot(), name, **value, limit, at));
        }
        links::sample_pcie(&port.slot(), port.link, counters, at);
    }
}

pub(super) fn findings(evidence: &Evidence<'_>) -> Vec<Check> {
    let Some(ports) = &evidence.observation.ports else {
        // Or a card that hangs would end its own findings.
        let is_missed = evidence.observation.machine.is_some()
            && evidence.baseline.ports.values().any(|known| known.was_up);
        let finding = Finding::unknown(
            "host",
            "the host can be read",
            "reading the RDMA ports did not finish",
        );
        let finding = finding
            .needing(Action::Inspect)
            .remedy("Look for the card's errors in the kernel log.", "a complete read");
        return is_missed.then_some(finding).into_iter().collect();
    };
    let mut found = Vec::new();
    for (slot, known) in evidence.baseline.ports.iter().filter(|(_, known)| known.was_up) {
        match ports.all.iter().find(|port| port.slot() == *slot) {
            Some(port) => found.extend(of_port(port, known, evidence)),
            None if ports.lent.contains(&known.card) => {}
            None if known.had_driver && ports.without_driver.contains(&known.card) => {
                let actual =
                    format!("RDMA port {} is gone, since its card has no driver", known.name);
                let finding = Finding::unknown("rdma-missing", "the port as it has been", actual)
                    .about(&known.name);
                found.push(finding.remedy(
                    "Wait for the network's driver to be loaded again, or load it.",
                    BY_RETURN,
                ));
            }
            None => {
                let place = if known.name.starts_with(&known.card) {
                    String::new()
                } else {
                    format!(" at {}", known.card)
                };
                let finding = lost(
                    evidence,
                    known,
                    "missing",
                    &format!("has vanished with its card{place}"),
                    Action::Reboot,
                );
                found.push(finding.remedy(
                    "Reboot the node. If it stays missing, reseat or replace the card.",
                    BY_RETURN,
                ));
            }
        }
    }
    found
}

/// After a boot, ports take minutes to come up.
fn lost(
    evidence: &Evidence<'_>,
    known: &KnownPort,
    what: &str,
    how: &str,
    action: Action,
) -> Finding {
    let (name, expected, actual) = (
        format!("rdma-{what}"),
        "the port as it has been",
        format!("RDMA port {} {how}", known.name),
    );
    let finding = if is_booting(evidence.observation) {
        Finding::unknown(&name, expected, actual)
    } else {
        Finding::failed(&name, expected, actual).needing(action)
    };
    finding.about(&known.name)
}

fn of_port(port: &Port, known: &KnownPort, evidence: &Evidence<'_>) -> Vec<Check> {
    let (slot, name) = (port.slot(), &known.name);
    let lost = |what, how: &str| lost(evidence, known, what, how, Action::Inspect);
    let widths = port.link.width.zip(known.pcie_width);
    let subject = format!("RDMA port {name}'s");
    let mut found: Vec<_> =
        links::pcie(evidence, &slot, &subject, widths, |finding| finding.about(name)).collect();
    match port.is_up {
        Some(true) => {}
        Some(false) => {
            found.push(lost("down", "was up, and is down").remedy(CHECK_THE_CABLE, BY_RETURN));
            return found;
        }
        None => return found,
    }
    if let Some((now, best)) = port.rate.zip(known.rate).filter(|(now, best)| now < best) {
        found.push(
            lost("rate", &format!("has slowed from {best} to {now} Gb/s"))
                .remedy(CHECK_THE_CABLE, BY_RETURN),
        );
    }
    if known.had_address && port.has_address == Some(false) {
        let remedy = "Give its interface its IP address back.";
        found.push(
            lost("address", "has lost the GID that RoCE routes by").remedy(remedy, BY_RETURN),
        );
    }
    if evidence.is_rising(&slot, LINK_DOWNED) {
        found.push(
            lost("flap", "has gone down and come back")
                .remedy(CHECK_THE_CABLE, counters::CLEARED_BY),
        );
    }
    if let Some((counter, _, is_warning)) =
        ERRORS.iter().find(|(counter, ..)| evidence.is_rising(&slot, counter))
    {
        let finding = lost("errors", &format!("counts errors ({counter})")).warning_if(*is_warning);
        found.push(finding.remedy(CHECK_THE_CABLE, counters::CLEARED_BY));
    }
    found
}
