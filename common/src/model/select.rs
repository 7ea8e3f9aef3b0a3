//! Which of a model's files to fetch. Repositories hold the same weights in several formats.

use std::collections::{BTreeMap, HashMap, HashSet};

use globset::{Glob, GlobSet};
use serde::{Deserialize, Serialize};

use super::{ErrorKind, ModelError, ModelFile};

/// Best first.
const FORMATS: [&[&str]; 8] = [
    &["safetensors"],
    &["bin"],
    &["pt", "pth", "ckpt"],
    &["gguf"],
    &["onnx", "onnx_data"],
    &["h5"],
    &["msgpack"],
    &["ot", "tflite", "mlmodel", "nemo"],
];
/// Top-level folders that hold another copy of the model.
const COPIES: [&str; 6] = ["original", "onnx", "openvino", "coreml", "gguf", "metal"];

/// Patterns as in a shell, where `*` also matches `/`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Selection {
    /// Fetch only files that match [default: one weight format, and everything that is not weights]
    #[arg(long, value_name = "PATTERN")]
    pub include: Vec<String>,
    /// Leave out files that match
    #[arg(long, value_name = "PATTERN")]
    pub exclude: Vec<String>,
}

fn patterns(texts: &[String]) -> Result<GlobSet, ModelError> {
    let glob = |text: &String| {
        Glob::new(&if text.ends_with('/') { format!("{text}*") } else { text.clone() })
    };
    let all = texts.iter().map(glob).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
    all.map_err(|error| ModelError::new(ErrorKind::Invalid, error.to_string()))
}

/// The rank of the weights that a file holds or indexes.
fn format(path: &str) -> Option<usize> {
    let extension = path.strip_suffix(".index.json").unwrap_or(path).rsplit_once('.')?.1;
    FORMATS
        .iter()
        .position(|extensions| extensions.contains(&extension))
        .filter(|_| !path.ends_with("training_args.bin"))
}

/// Files that may be copies of each other: those of one folder, with an adapter's apart.
fn group(path: &str) -> (&str, bool) {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    (folder, name.starts_with("adapter"))
}

/// Small weights beside the model's own and under a name of their own, such as a second head's.
fn is_extra(file: &ModelFile, chosen: &[&ModelFile]) -> bool {
    let stem = |file: &ModelFile| {
        file.path
            .rsplit('/')
            .next()
            .and_then(|name| name.split('.').next())
            .unwrap_or_default()
            .to_owned()
    };
    let name = stem(file);
    !name.contains("model")
        && chosen.iter().all(|other| stem(other) != name)
        && file.size < chosen.iter().map(|other| other.size / 20).sum()
}

fn is_copy(path: &str) -> bool {
    path.split_once('/').is_some_and(|(top, _)| COPIES.contains(&top))
}

impl Selection {
    /// The files to keep, and the paths of the others.
    pub(super) fn split(
        &self,
        files: Vec<ModelFile>,
    ) -> Result<(Vec<ModelFile>, Vec<String>), ModelError> {
        let (include, exclude) = (patterns(&self.include)?, patterns(&self.exclude)?);
        let offered: Vec<_> = files.iter().filter(|file| !exclude.is_match(&file.path)).collect();
        let wanted: HashSet<String> = if self.include.is_empty() {
            one_format(&offered)
        } else {
            offered
                .into_iter()
                .map(|file| file.path.clone())
                .filter(|path| include.is_match(path))
                .collect()
        };
        let (kept, others): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| wanted.contains(&file.path));
        Ok((kept, others.into_iter().map(|file| file.path).collect()))
    }
}

/// Each folder keeps its own best format, since a pipeline's parts need not share one.
fn one_format(files: &[&ModelFile]) -> HashSet<String> {
    let has_own_weights =
        files.iter().any(|file| format(&file.path).is_some() && !is_copy(&file.path));
    let has_index = files.iter().any(|file| {
        ["model.safetensors.index.json", "model.safetensors"].contains(&file.path.as_str())
    });
    let mut groups: HashMap<_, BTreeMap<usize, Vec<&ModelFile>>> = HashMap::new();
    // An index whose shards are excluded is no format.
    let weights = files.iter().filter(|file| !file.path.ends_with(".index.json"));
    for (file, rank) in weights.filter_map(|file| Some((*file, format(&file.path)?))) {
        groups.entry(group(&file.path)).or_default().entry(rank).or_default().push(file);
    }
    let is_wanted = |file: &&&ModelFile| match (
        format(&file.path),
        groups.get(&group(&file.path)).and_then(BTreeMap::first_key_value),
    ) {
        _ if has_own_weights && is_copy(&file.path) => false,
        // Mistral's repositories hold the indexed shards once more, as one file.
        (Some(_), _) if has_index && file.path.starts_with("consolidated") => false,
        (Some(rank), Some((best, chosen))) => rank == *best || is_extra(file, chosen),
        _ => true,
    };
    files.iter().filter(is_wanted).map(|file| file.path.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Checksum;

    fn kept(paths: &str, include: &[&str], exclude: &[&str]) -> String {
        let files = paths
            .split(' ')
            .map(|path| ModelFile {
                path: path.into(),
                size: if path.starts_with("head") { 1 } else { 100 },
                checksum: Checksum::Etag(String::new()),
            })
            .collect();
        let texts = |patterns: &[&str]| patterns.iter().map(ToString::to_string).collect();
        let (kept, _) =
            Selection { include: texts(include), exclude: texts(exclude) }.split(files).unwrap();
        kept.iter().map(|file| file.path.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn one_format_is_chosen_and_there_is_always_one() {
        let many = "config.json m-1.safetensors model.safetensors.index.json consolidated.safetensors p.bin p.bin.index.json tf.h5 original/c.pth original/p.json";
        assert_eq!(
            kept(many, &[], &[]),
            "config.json m-1.safetensors model.safetensors.index.json"
        );
        assert_eq!(kept(many, &[], &["*.safetensors*"]), "config.json p.bin p.bin.index.json");
        assert!(kept(many, &[], &["*.safetensors"]).contains("p.bin p.bin.index.json"));
        assert_eq!(
            kept(many, &["original/", "config.json"], &["*.pth"]),
            "config.json original/p.json"
        );
        assert_eq!(
            kept("adapter_model.safetensors p.bin head.pt p.h5", &[], &[]),
            "adapter_model.safetensors p.bin head.pt"
        );
        assert_eq!(kept("config.json p.bin flax.msgpack", &[], &[]), "config.json p.bin");
        assert_eq!(kept("config.json onnx/model.onnx", &[], &[]), "config.json onnx/model.onnx");
        assert_eq!(
            kept("model.safetensors p.bin 2_Dense/p.bin", &[], &[]),
            "model.safetensors 2_Dense/p.bin"
        );
    }
}
