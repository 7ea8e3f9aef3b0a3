//! An object as the API server sent it. It is decoded only once it is known to be news, and by
//! itself, so one that cannot be decoded breaks no list or watch.

use std::{borrow::Cow, ops::Range};

use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, Error},
};
use serde_json::value::RawValue;

#[derive(Debug, Clone)]
pub(crate) struct Raw {
    /// Only its name, namespace and resource version.
    metadata: ObjectMeta,
    text: Box<RawValue>,
    managed_fields: Option<Range<usize>>,
}

#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    metadata: Identity<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity<'a> {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

impl Raw {
    pub(crate) fn of(object: &impl Serialize) -> serde_json::Result<Self> {
        Self::from_text(serde_json::value::to_raw_value(object)?)
    }

    fn from_text(text: Box<RawValue>) -> serde_json::Result<Self> {
        let Identity { name, namespace, resource_version, managed_fields } =
            serde_json::from_str::<Head<'_>>(text.get())?.metadata;
        let managed_fields = managed_fields.map(|part| {
            let start = part.get().as_ptr().addr() - text.get().as_ptr().addr();
            start..start + part.get().len()
        });
        let metadata = ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() };
        Ok(Self { metadata, text, managed_fields })
    }

    pub(crate) fn decode_whole<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.text.get())
    }

    /// Without its managed fields, which cost as much to decode as all the rest.
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        let (text, Some(cut)) = (self.text.get(), &self.managed_fields) else {
            return self.decode_whole();
        };
        serde_json::from_str(&[&text[..cut.start], "null", &text[cut.end..]].concat())
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_text(Box::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl Serialize for Raw {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(serializer)
    }
}

/// So that one watch's code serves every kind.
impl Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
