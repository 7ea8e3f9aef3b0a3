//! An object as the API server sent it. It is decoded only once it is known to be news, and by
//! itself, so one that cannot be decoded breaks no list or watch.

use std::{borrow::Cow, ops::Range};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

#[derive(Debug)]
pub(crate) struct Raw<'a> {
    pub(crate) namespace: Cow<'a, str>,
    pub(crate) name: Cow<'a, str>,
    /// Its resource version. Those of one kind grow with time.
    pub(crate) version: u64,
    pub(crate) text: &'a str,
    managed_fields: Option<Range<usize>>,
}

#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    metadata: Identity<'a>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Identity<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    resource_version: &'a str,
    managed_fields: Option<&'a RawValue>,
}

impl<'a> Raw<'a> {
    pub(crate) fn parse(text: &'a str) -> serde_json::Result<Self> {
        let Identity { name, namespace, resource_version, managed_fields } =
            serde_json::from_str::<Head<'_>>(text)?.metadata;
        let managed_fields = managed_fields.map(|part| {
            let start = part.get().as_ptr().addr() - text.as_ptr().addr();
            start..start + part.get().len()
        });
        let version = resource_version.parse().unwrap_or(0);
        Ok(Self { namespace, name, version, text, managed_fields })
    }

    pub(crate) fn decode_whole<T: Deserialize<'a>>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.text)
    }

    /// Without its managed fields, which cost as much to decode as all the rest.
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        let Some(cut) = &self.managed_fields else { return self.decode_whole() };
        serde_json::from_str(&[&self.text[..cut.start], "null", &self.text[cut.end..]].concat())
    }
}
