//! Turning each model's revision into a commit.

use lattice_common::{
    api::{ModelSource, ModelSpec},
    model::{Address, ListedModel, Origin, Pin, Selection, is_hex},
};

use super::lookups::{Answer, Lookups};
use crate::reconcile::Context;

fn unpinned(spec: &ModelSpec) -> Pin {
    let address = match spec.source {
        ModelSource::HuggingFace => Address::Hub(spec.name.clone()),
        ModelSource::Imported => Address::Folder(spec.name.clone().into()),
        ModelSource::S3 => Address::S3(spec.uri.clone().unwrap_or_default()),
    };
    let selection = Selection { include: spec.include.clone(), exclude: spec.exclude.clone() };
    Pin {
        name: spec.name.clone(),
        address,
        revision: spec.revision.clone().unwrap_or_else(|| "main".to_owned()),
        commit: String::new(),
        selection,
    }
}

/// What we published is the record of what was pinned, so a restart pins nothing again.
pub(super) fn pin(
    commits: &mut Lookups<String>,
    context: &Context<'_>,
    spec: &ModelSpec,
    before: Option<&ListedModel>,
) -> Result<Pin, String> {
    let wanted = unpinned(spec);
    if let Some(before) = before.filter(|before| before.pin.answers(&wanted)) {
        return Ok(before.pin.clone());
    }
    if spec.source != ModelSource::S3 && is_hex(&wanted.revision, 40) {
        return Ok(Pin { commit: wanted.revision.clone(), ..wanted });
    }
    let resolve = async |origin: &Origin, pin: &Pin| origin.resolve(&pin.revision).await;
    match commits.ask(context, &spec.name, &wanted, spec.secret_ref.as_deref(), resolve) {
        Answer::Found(commit) => Ok(Pin { commit, ..wanted }),
        Answer::Failed(why) | Answer::Pending(Some(why)) => Err(why),
        Answer::Pending(None) => Err("its revision is being pinned".to_owned()),
    }
}
