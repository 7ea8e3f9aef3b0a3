//! Whether a backend can take one more attachment. Nothing is assumed that it does not declare.

use lattice_common::api::{AttachmentTarget, Capabilities};

/// What one attachment asks of a storage.
#[derive(Debug, Clone, Copy)]
pub struct Use<'a> {
    pub target: &'a AttachmentTarget,
    pub read_only: bool,
    /// The most pods that the workload may have.
    pub pods: u32,
}

/// Why `wanted` cannot be granted beside `others`.
pub fn objection(can: Capabilities, wanted: Use<'_>, others: &[Use<'_>]) -> Option<String> {
    let Use { target, read_only, pods } = wanted;
    let writer = others
        .iter()
        .find(|other| !other.read_only)
        .filter(|_| !read_only && !can.supports_shared_rw);
    Some(match (others.first(), writer) {
        _ if others.iter().any(|other| other.target == target) => {
            format!("it is already attached to {target}")
        }
        _ if pods > 1 && !can.supports_concurrent_mounts => {
            format!(
                "{target} has up to {pods} pods, and the backend can be mounted on only one node (supportsConcurrentMounts is false)"
            )
        }
        _ if pods > 1 && !read_only && !can.supports_shared_rw => {
            format!(
                "{target} has up to {pods} pods, and the backend takes only one writer (supportsSharedRw is false); attach it read-only"
            )
        }
        (Some(other), _) if !can.supports_multi_attach => {
            format!(
                "it is attached to {}, and the backend takes only one attachment (supportsMultiAttach is false)",
                other.target
            )
        }
        (_, Some(writer)) => format!(
            "{} writes to it, and the backend takes only one writer (supportsSharedRw is false); attach it read-only",
            writer.target
        ),
        _ => return None,
    })
}

pub fn crowding(can: Capabilities, attachments: usize) -> Option<String> {
    let most =
        can.max_recommended_active_attachments.filter(|most| attachments > *most as usize)?;
    Some(format!(
        "warning: {attachments} attachments are more than the {most} recommended for this backend"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_capability_allows_only_what_it_names() {
        let [a, b] = ["a", "b"]
            .map(|name| AttachmentTarget { name: name.into(), ..AttachmentTarget::default() });
        let using = |target, read_only, pods| Use { target, read_only, pods };
        let writer = [using(&b, false, 1)];
        for (has, wanted, others, expected) in [
            ("", using(&a, false, 1), &[][..], None),
            ("", using(&a, true, 1), &writer, Some("supportsMultiAttach")),
            ("multi", using(&a, true, 1), &writer, None),
            ("multi", using(&a, false, 1), &writer, Some("supportsSharedRw")),
            ("multi rw", using(&a, false, 1), &writer, None),
            ("multi rw", using(&b, true, 1), &writer, Some("already attached")),
            ("multi rw", using(&a, true, 2), &[], Some("supportsConcurrentMounts")),
            ("nodes", using(&a, true, 2), &[], None),
            ("nodes", using(&a, false, 2), &[], Some("supportsSharedRw")),
            ("nodes rw", using(&a, false, 2), &[], None),
        ] {
            let can = Capabilities {
                supports_multi_attach: has.contains("multi"),
                supports_shared_rw: has.contains("rw"),
                supports_concurrent_mounts: has.contains("nodes"),
                max_recommended_active_attachments: None,
            };
            let found = objection(can, wanted, others);
            assert!(
                found.as_ref().map_or(expected.is_none(), |why| expected
                    .is_some_and(|part| why.contains(part))),
                "{has} {wanted:?}: {found:?}"
            );
        }
    }
}
