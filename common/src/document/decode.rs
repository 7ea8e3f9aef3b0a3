//! A serde `Deserializer` over the tree, which adds the line and field to every error.

use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::{
    FieldError,
    tree::{Entry, Node, Value},
};
use crate::text::closest;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// Other people's documents: unknown fields are dropped, and any scalar can be text.
    Tolerant,
    /// Unknown fields are errors.
    KnownFields,
    /// As the API server reads a resource: text that looks like a number must also be quoted.
    Exact,
}

pub(super) fn decode<T: DeserializeOwned>(
    node: &Node,
    strictness: Strictness,
) -> Result<T, (usize, FieldError)> {
    T::deserialize(Decoder { node, strictness })
        .map_err(|error| (error.line.unwrap_or(node.line), error.problem))
}

pub(super) fn unknown_field(found: &str, known: &[&str]) -> String {
    match closest(found, known.iter().copied()) {
        Some(meant) => format!("unknown field; did you mean `{meant}`?"),
        None => format!("unknown field; expected one of {}", known.join(", ")),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
struct Error {
    line: Option<usize>,
    problem: FieldError,
}

impl Error {
    fn under(self, parent: &str, line: usize) -> Self {
        Self { line: self.line.or(Some(line)), problem: self.problem.under(parent) }
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { line: None, problem: FieldError::new("", message) }
    }
}

enum Typed {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

#[derive(Clone, Copy)]
struct Decoder<'a> {
    node: &'a Node,
    strictness: Strictness,
}

impl Decoder<'_> {
    fn typed(self) -> Option<Typed> {
        let Value::Scalar { text, plain: true } = &self.node.value else { return None };
        match text.as_str() {
            "true" | "True" | "TRUE" => Some(Typed::Bool(true)),
            "false" | "False" | "FALSE" => Some(Typed::Bool(false)),
            _ => (text.parse().ok().map(Typed::Unsigned))
                .or_else(|| text.parse().ok().map(Typed::Signed))
                .or_else(|| text.parse().ok().filter(|n: &f64| n.is_finite()).map(Typed::Float)),
        }
    }

    fn expected(self, what: &str) -> Error {
        de::Error::custom(format!("expected {what}, found {}", self.node.describe()))
    }
}

impl<'de> de::Deserializer<'de> for Decoder<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match (&self.node.value, self.typed()) {
            _ if self.node.is_null() => visitor.visit_unit(),
            (_, Some(Typed::Bool(value))) => visitor.visit_bool(value),
            (_, Some(Typed::Signed(value))) => visitor.visit_i64(value),
            (_, Some(Typed::Unsigned(value))) => visitor.visit_u64(value),
            (_, Some(Typed::Float(value))) => visitor.visit_f64(value),
            (Value::Scalar { text, .. }, None) => visitor.visit_str(text),
            (Value::List(_), None) => self.deserialize_seq(visitor),
            (Value::Map(_), None) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.node.text().ok_or_else(|| self.expected("text"))?;
        if self.strictness == Strictness::Exact && self.typed().is_some() {
            return Err(de::Error::custom(format!("expected text; write \"{text}\" in quotes")));
        }
        visitor.visit_str(text)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.node.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.node.items().or(self.node.is_null().then_some(&[]));
        let items = items.ok_or_else(|| self.expected("a list"))?.iter().map(|item| &**item);
        visitor.visit_seq(Items { items: items.enumerate(), strictness: self.strictness })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let entries = self.node.entries().or(self.node.is_null().then_some(&[]));
        let entries = entries.ok_or_else(|| self.expected("an object"))?.iter();
        visitor.visit_map(Entries { entries, current: None, strictness: self.strictness })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let mut entries = self.node.entries().into_iter().flatten();
        if self.strictness != Strictness::Tolerant
            && let Some(entry) = entries.find(|entry| !fields.contains(&entry.key.as_str()))
        {
            let error: Error = de::Error::custom(unknown_field(&entry.key, fields));
            return Err(error.under(&entry.key, entry.line));
        }
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text = self.node.text().ok_or_else(|| self.expected(&variants.join(" or ")))?;
        visitor.visit_enum(text.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple
        tuple_struct identifier
    }
}

struct Items<I> {
    items: I,
    strictness: Strictness,
}

impl<'de, 'a, I: Iterator<Item = (usize, &'a Node)>> de::SeqAccess<'de> for Items<I> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let Some((index, node)) = self.items.next() else { return Ok(None) };
        let decoded = seed.deserialize(Decoder { node, strictness: self.strictness });
        decoded.map(Some).map_err(|error| error.under(&format!("[{index}]"), node.line))
    }
}

struct Entries<'a> {
    entries: std::slice::Iter<'a, Entry>,
    current: Option<&'a Entry>,
    strictness: Strictness,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        // As in Kubernetes, a field set to null is a field left out.
        self.current = self.entries.find(|entry| !entry.value.is_null());
        let key =
            self.current.map(|entry| seed.deserialize(entry.key.as_str().into_deserializer()));
        key.transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let entry = self.current.take().ok_or_else(|| de::Error::custom("a value has no key"))?;
        seed.deserialize(Decoder { node: &entry.value, strictness: self.strictness })
            .map_err(|error| error.under(&entry.key, entry.line))
    }
}
