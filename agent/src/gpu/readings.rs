//! `GPU.smi`: NVML's values under the names that nvidia-smi gives them.

use lattice_common::snapshot::{Item, Section, Values, present};

use super::{Gpu, System};
use crate::host::pci::Bus;

/// As in AICR, `data` describes the first GPU. `items` describe each one.
pub(crate) fn smi(system: &System, gpus: &[Gpu], bus: Option<&Bus>) -> Section {
    let item = |gpu: &Gpu| Item {
        context: present([
            ("index", Some(gpu.index.to_string())),
            ("address", gpu.address.map(String::from)),
            ("uuid", gpu.uuid.clone()),
        ]),
        data: values(gpu, bus),
    };
    let items: Vec<_> = gpus.iter().filter(|gpu| gpu.error.is_none()).map(item).collect();
    let mut data =
        present([("driver", system.driver.clone()), ("cuda-version", system.cuda.clone())]);
    // A GPU that gave no answer may be fine, and a count without it would condemn the node.
    let is_settled = gpus.len() == system.count as usize
        && gpus.iter().all(|gpu| gpu.error.is_none_or(super::Code::is_fault));
    if is_settled {
        data.insert("gpu-count".to_owned(), items.len().to_string());
    }
    data.extend(items.first().into_iter().flat_map(|first| first.data.clone()));
    Section { data, items }
}

fn values(gpu: &Gpu, bus: Option<&Bus>) -> Values {
    let switch = |on: Option<bool>| on.map(|on| if on { "Enabled" } else { "Disabled" }.to_owned());
    present([
        ("gpu.model", gpu.model.clone()),
        ("gpu.product-architecture", gpu.architecture.clone()),
        ("gpu.display-mode", switch(gpu.display_mode)),
        ("gpu.display-active", switch(gpu.display_active)),
        ("gpu.persistence-mode", switch(gpu.persistence_mode)),
        ("gpu.addressing-mode", gpu.addressing_mode.clone()),
        ("gpu.vbios-version", gpu.vbios.clone()),
        ("gpu.gsp-firmware-version", gpu.gsp_firmware.clone()),
        ("gpu.ecc-mode", switch(gpu.ecc_mode)),
        ("gpu.mig-mode", switch(gpu.mig_mode)),
        ("gpu.memory-mib", gpu.memory_bytes.map(|bytes| (bytes >> 20).to_string())),
        ("gpu.nvlink-count", gpu.active_nvlinks.map(|links| links.to_string())),
        ("gpu.pcie-width", gpu.link_width(bus).map(|lanes| lanes.to_string())),
    ])
}
