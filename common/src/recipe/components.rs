//! A recipe's components against the images that run.
//!
//! A component's version is its chart's, and a reading is an image tag. The two are compared only
//! for charts that are released under the same number as their image.

use super::version::Version;
use crate::{
    api::ComponentSpec,
    snapshot::{Readings, section},
    verdict::{ComponentCheck, Status},
};

const SAME_NUMBERING: [(&str, &[&str]); 3] = [
    ("gpu-operator", &["gpu-operator"]),
    ("cert-manager", &["cert-manager-controller"]),
    ("nvidia-dra-driver-gpu", &["k8s-dra-driver-gpu", "dra-driver"]),
];

pub(super) fn judge(component: &ComponentSpec, cluster: &Readings) -> ComponentCheck {
    let images = SAME_NUMBERING.iter().find(|(name, _)| *name == component.name);
    let tags = images
        .and_then(|(_, images)| images.iter().find_map(|i| cluster.get(section::K8S_IMAGE, i)));
    let (status, message) = match (images, tags, Version::parse(&component.version)) {
        (None, ..) => (Status::Skipped, "its chart version says nothing about an image tag"),
        (_, _, None) => (Status::Skipped, "the recipe pins no version"),
        (_, None, _) => (Status::Unknown, "no pod runs its image"),
        (_, Some(tags), Some(wanted)) => {
            // Several tags of one image mean a rollout that has not finished.
            match tags.split(',').map(Version::parse).collect::<Option<Vec<_>>>() {
                None => (Status::Unknown, "the image's tag is not a version"),
                Some(found) if found.iter().all(|tag| tag.equals(&wanted)) => (Status::Pass, ""),
                Some(_) => (Status::Fail, "deploy the recipe's version, or change the recipe"),
            }
        }
    };
    ComponentCheck {
        name: component.name.clone(),
        namespace: component.namespace.clone(),
        expected: component.version.clone(),
        actual: tags.unwrap_or_default().to_owned(),
        status,
        message: message.to_owned(),
    }
}
