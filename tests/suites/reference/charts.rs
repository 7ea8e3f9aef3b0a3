//! Our chart and values, against the add-ons' own.

use std::fs;

use lattice_lab::Lab;
use serde_json::Value;

use super::{add_ons::install_add_ons, shared};
use crate::support::{offline, resource, text};

/// A chart ignores a value that it does not know. A map that it leaves empty is the user's to fill.
fn unknown_keys(ours: &Value, theirs: &Value) -> Vec<String> {
    let Some(known) = theirs.as_object().filter(|known| !known.is_empty()) else {
        return Vec::new();
    };
    let check = |(key, value): (&String, &Value)| {
        known.get(key).map_or_else(|| vec![key.clone()], |theirs| unknown_keys(value, theirs))
    };
    ours.as_object().into_iter().flatten().flat_map(check).collect()
}

#[test]
#[ignore = "needs ../shared/reference"]
fn every_value_that_we_pass_is_one_that_its_chart_has() {
    let cluster = resource("LatticeCluster", "c", "gpu: {sharing: {mode: hami}}");
    let plan = offline(
        "install -f - --dry-run --prometheus http://prometheus.example/base -o json",
        &cluster,
    )
    .json();
    let add_ons = &plan["releases"].as_array().unwrap()[1..];
    assert_eq!(add_ons.len(), 4);
    for release in add_ons {
        let file =
            shared(&format!("reference/chart-values/{}.values.yaml", text(&release["name"])));
        let theirs: Value = serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap();
        assert_eq!(unknown_keys(&release["values"], &theirs), [""; 0], "{}", release["name"]);
    }
}

#[test]
#[ignore = "needs ../shared/reference"]
fn monitors_and_rules_are_installed_where_their_crds_exist() {
    let lab = Lab::without_lattice();
    install_add_ons(&lab, "monitoring.coreos.com");
    lab.helm("install lattice manifests/chart").success();
    let found = lab.kubectl("get servicemonitors,prometheusrules -o name", "").success();
    assert_eq!(found.lines().count(), 3, "{found}");
}
