//! YAML events folded into a tree that keeps lines and source text.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

const MAX_DEPTH: usize = 64;
/// Bounds what aliases may expand to, in nodes plus bytes of text.
const MAX_WEIGHT: usize = 2 * super::MAX_BYTES;

type Failure = (usize, String);

#[derive(Debug)]
pub(crate) struct Node {
    pub(super) line: usize,
    pub(super) value: Value,
    weight: usize,
    depth: usize,
}

#[derive(Debug)]
pub(super) enum Value {
    /// Only a `plain` (unquoted) scalar can be a number, a boolean or null.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) line: usize,
    pub(super) value: Rc<Node>,
}

impl Node {
    fn new(line: usize, value: Value) -> Self {
        let over = |(weight, depth): (usize, usize), child: &Node| {
            (weight.saturating_add(child.weight), depth.max(child.depth + 1))
        };
        let (weight, depth) = match &value {
            Value::Scalar { text, .. } => (1 + text.len(), 0),
            Value::List(items) => items.iter().map(|item| &**item).fold((1, 0), over),
            Value::Map(entries) => {
                let keys = entries.iter().map(|entry| entry.key.len()).sum::<usize>();
                entries.iter().map(|entry| &*entry.value).fold((1 + keys, 0), over)
            }
        };
        Self { line, value, weight, depth }
    }

    pub(super) fn null(line: usize) -> Self {
        Self::new(line, Value::Scalar { text: String::new(), plain: true })
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true }
            if matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"))
    }

    pub(super) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } if !self.is_null() => Some(text),
            _ => None,
        }
    }

    pub(super) fn items(&self) -> Option<&[Rc<Node>]> {
        match &self.value {
            Value::List(items) => Some(items),
            _ => None,
        }
    }

    pub(super) fn entries(&self) -> Option<&[Entry]> {
        match &self.value {
            Value::Map(entries) => Some(entries),
            _ => None,
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        let entry = self.entries()?.iter().find(|entry| entry.key == key)?;
        Some(&entry.value)
    }

    pub(super) fn describe(&self) -> &'static str {
        match &self.value {
            _ if self.is_null() => "nothing",
            Value::Scalar { .. } => "plain text",
            Value::List(_) => "a list",
            Value::Map(_) => "an object",
        }
    }

    /// Follows `a.b[2].c` as far as it exists: the last line reached, and the node if it is there.
    pub(super) fn locate(&self, path: &str) -> (usize, Option<&Node>) {
        let (mut line, mut node, mut rest) = (self.line, self, path);
        while !rest.is_empty() {
            let Some(next) = node.step(rest) else {
                return (line, None);
            };
            (line, node, rest) = next;
            rest = rest.strip_prefix('.').unwrap_or(rest);
        }
        (line, Some(node))
    }

    fn step<'p>(&self, path: &'p str) -> Option<(usize, &Node, &'p str)> {
        if let Some((index, rest)) = path.strip_prefix('[').and_then(|p| p.split_once(']')) {
            let item = self.items()?.get(index.parse::<usize>().ok()?)?;
            return Some((item.line, item, rest));
        }
        // Keys such as `nvidia.com/gpu` hold dots, so the longest key that fits wins.
        (self.entries()?.iter())
            .filter_map(|entry| Some((entry.line, &*entry.value, path.strip_prefix(&entry.key)?)))
            .filter(|(_, _, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
            .min_by_key(|(_, _, rest)| rest.len())
    }
}

struct Open {
    line: usize,
    anchor: usize,
    children: Vec<Rc<Node>>,
}

pub(super) fn parse(text: &str) -> Result<Vec<Rc<Node>>, Failure> {
    let mut documents = Vec::new();
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Rc<Node>> = HashMap::new();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            (error.marker().line(), format!("not valid YAML: {}", error.info()))
        })?;
        let line = span.start.line();
        let (node, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let plain = style == ScalarStyle::Plain && tag.is_none();
                let text = text.into_owned();
                (Rc::new(Node::new(line, Value::Scalar { text, plain })), anchor)
            }
            Event::Alias(id) => {
                let target = anchors.get(&id).cloned();
                (target.ok_or((line, "an alias refers to itself".to_owned()))?, 0)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                if open.len() == MAX_DEPTH {
                    return Err((line, format!("nested more than {MAX_DEPTH} levels deep")));
                }
                open.push(Open { line, anchor, children: Vec::new() });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { line, anchor, children }) = open.pop() else { continue };
                let value = match event {
                    Event::SequenceEnd => Value::List(children),
                    _ => Value::Map(pair_up(&children)?),
                };
                (Rc::new(Node::new(line, value)), anchor)
            }
            _ => continue,
        };
        if node.weight > MAX_WEIGHT || node.depth > MAX_DEPTH {
            return Err((node.line, "aliases expand to too much data".to_owned()));
        }
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None => documents.push(node),
        }
    }
    Ok(documents)
}

fn pair_up(children: &[Rc<Node>]) -> Result<Vec<Entry>, Failure> {
    let mut entries = Vec::with_capacity(children.len() / 2);
    let mut seen = HashSet::with_capacity(children.len() / 2);
    let mut merges: Vec<&Rc<Node>> = Vec::new();
    for [key, value] in children.as_chunks().0 {
        let line = key.line;
        match &key.value {
            Value::Scalar { text, plain: true } if text == "<<" => match value.items() {
                Some(items) => merges.extend(items),
                None => merges.push(value),
            },
            Value::Scalar { text, .. } if seen.insert(text.as_str()) => {
                entries.push(Entry { key: text.clone(), line, value: value.clone() });
            }
            Value::Scalar { text, .. } => {
                return Err((line, format!("the key `{text}` appears twice")));
            }
            _ => return Err((line, format!("a key must be text, not {}", key.describe()))),
        }
    }
    for merge in merges {
        let shared = merge.entries().ok_or((merge.line, "`<<` needs an object".to_owned()))?;
        entries.extend(shared.iter().filter(|entry| seen.insert(&entry.key)).cloned());
    }
    Ok(entries)
}
