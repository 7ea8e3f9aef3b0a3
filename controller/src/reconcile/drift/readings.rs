//! Readings of the whole cluster. Listing every pod takes long, so it goes on beside the passes.

use std::rc::Rc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::Client;
use lattice_common::snapshot::{Readings, kubernetes};
use tokio::task::JoinSet;

pub(super) struct ClusterReadings {
    client: Client,
    read_at: Option<Timestamp>,
    readings: Readings,
    reading: JoinSet<(Timestamp, Readings)>,
}

impl ClusterReadings {
    pub(super) fn new(client: Client) -> Self {
        Self { client, read_at: None, readings: Readings::default(), reading: JoinSet::new() }
    }

    /// Takes in a reading that has ended.
    pub(super) fn collect(&mut self) {
        if let Some(Ok((at, readings))) = self.reading.try_join_next() {
            self.read_at = Some(at);
            self.readings = readings;
        }
    }

    pub(super) fn read_at(&self) -> Option<Timestamp> {
        self.read_at
    }

    pub(super) fn readings(&self) -> &Readings {
        &self.readings
    }

    pub(super) fn read_again(&mut self, nodes: Vec<Rc<Node>>) {
        if !self.reading.is_empty() {
            return;
        }
        let client = self.client.clone();
        self.reading.spawn_local(async move {
            let readings =
                kubernetes::cluster_wide(&client, nodes.iter().map(|node| &**node)).await;
            // Dated by its end, or a slow reading would never count as recent.
            (Timestamp::now(), readings)
        });
    }
}
