//! Which of a model's files to fetch. Repositories hold the same weights in several formats.

use std::collections::{HashMap, HashSet};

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
/// What each framework calls the same weights.
const TWINS: [&[&str]; 2] = [
    &["model", "pytorch_model", "tf_model", "flax_model", "rust_model"],
    &["diffusion_pytorch_model", "diffusion_flax_model"],
];

/// Patterns as in a shell, where `*` also matches `/`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Selection {
    /// Fetch only files that match [default: all but known copies of the weights]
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

/// A file that holds or indexes weights.
struct Weights<'a> {
    folder: &'a str,
    /// Equal for every shard and every format of the same weights.
    stem: String,
    /// Its place in `FORMATS`.
    rank: usize,
    is_index: bool,
}

impl<'a> Weights<'a> {
    fn at(path: &'a str) -> Option<Self> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let indexed = name.strip_suffix(".index.json");
        let (stem, extension) = indexed.unwrap_or(name).rsplit_once('.')?;
        let rank = FORMATS.iter().position(|extensions| extensions.contains(&extension))?;
        let stem = without_shard(stem);
        let stem = stem.trim_end_matches(".safetensors");
        // A variant, such as `.fp16`, is other weights.
        let (base, variant) = stem.split_at(stem.find('.').unwrap_or(stem.len()));
        let base = TWINS.iter().find(|names| names.contains(&base)).map_or(base, |names| names[0]);
        Some(Self { folder, stem: format!("{base}{variant}"), rank, is_index: indexed.is_some() })
    }

    /// Whether `from_pretrained` would load it.
    fn is_main(&self) -> bool {
        !self.is_index && TWINS.iter().any(|names| names[0] == self.stem)
    }
}

/// Without its `-00001-of-00004`.
fn without_shard(stem: &str) -> String {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let cut = || {
        let (before, after) = stem.rsplit_once("-of-")?;
        let before = before.trim_end_matches(is_digit).strip_suffix('-')?;
        Some(format!("{before}{}", after.trim_start_matches(is_digit)))
    };
    cut().unwrap_or_else(|| stem.to_owned())
}

fn is_in_copies(path: &str) -> bool {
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
            without_copies(&offered)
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

/// A file goes only if it is known to be a copy of one that stays. Each folder is judged alone, since
/// a pipeline's parts need not share a format.
fn without_copies(files: &[&ModelFile]) -> HashSet<String> {
    let paths = || files.iter().map(|file| file.path.as_str());
    let own: Vec<_> = paths().filter(|path| !is_in_copies(path)).filter_map(Weights::at).collect();
    // Below the top, only a pipeline's parts are the model itself.
    let is_pipeline = paths().any(|path| path == "model_index.json");
    let has_main =
        own.iter().any(|found| found.is_main() && (found.folder.is_empty() || is_pipeline));
    // Mistral's own format is these weights with `params.json`, and a loader that sees one wants both.
    let has_both_layouts = own.iter().any(|found| found.is_main() && found.folder.is_empty())
        && paths().any(|path| path == "config.json")
        && paths().any(|path| path.starts_with("consolidated"));
    let mut best = HashMap::new();
    // An index whose shards are excluded is no format.
    for Weights { folder, stem, rank, .. } in
        paths().filter_map(Weights::at).filter(|found| !found.is_index)
    {
        let known = best.entry((folder, stem)).or_insert(rank);
        *known = rank.min(*known);
    }
    let is_copy = |path: &str| match Weights::at(path) {
        _ if has_main && is_in_copies(path) => true,
        Some(_) if has_both_layouts && path.starts_with("consolidated") => true,
        Some(Weights { folder, stem, rank, .. }) => {
            best.get(&(folder, stem)).is_some_and(|best| *best != rank)
        }
        None => has_both_layouts && path == "params.json",
    };
    paths().filter(|path| !is_copy(path)).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Checksum;

    fn left_out(paths: &str, include: &[&str], exclude: &[&str]) -> String {
        let file = |path: &str| ModelFile {
            path: path.into(),
            size: 1,
            checksum: Checksum::Etag(String::new()),
        };
        let texts = |patterns: &[&str]| patterns.iter().map(ToString::to_string).collect();
        let selection = Selection { include: texts(include), exclude: texts(exclude) };
        selection.split(paths.split_whitespace().map(file).collect()).unwrap().1.join(" ")
    }

    #[test]
    fn only_known_copies_are_left_out() {
        // Each is a layout's name, what must stay, and what must go.
        for (layout, kept, copies) in [
            (
                "BERT",
                "config.json model.safetensors vocab.txt",
                "pytorch_model.bin tf_model.h5 flax_model.msgpack rust_model.ot model.onnx coreml/m.mlmodel",
            ),
            ("no safetensors", "pytorch_model.bin training_args.bin", "flax_model.msgpack"),
            (
                "Llama",
                "model-00001-of-00002.safetensors model-00002-of-00002.safetensors model.safetensors.index.json",
                "pytorch_model-00001-of-00003.bin pytorch_model.bin.index.json original/consolidated.00.pth original/params.json",
            ),
            (
                "Mistral, in both layouts",
                "config.json model-00001-of-00003.safetensors tekken.json",
                "consolidated.safetensors consolidated.safetensors.index.json params.json",
            ),
            ("Mistral, in its own", "consolidated.safetensors params.json tekken.json", ""),
            ("params of another kind", "config.json model.safetensors params.json", ""),
            (
                "Wan",
                "diffusion_pytorch_model.safetensors models_t5_umt5-xxl-enc-bf16.pth Wan2.1_VAE.pth",
                "",
            ),
            (
                "Stable Diffusion",
                "v1-5-pruned.safetensors unet/diffusion_pytorch_model.safetensors unet/diffusion_pytorch_model.non_ema.bin text_encoder/model.fp16.safetensors vae/diffusion_pytorch_model.bin",
                "v1-5-pruned.ckpt unet/diffusion_pytorch_model.bin text_encoder/pytorch_model.fp16.bin vae/diffusion_flax_model.msgpack",
            ),
            (
                "sentence-transformers",
                "model.safetensors 2_Dense/pytorch_model.bin colbert_linear.pt",
                "pytorch_model.bin onnx/model.onnx openvino/openvino_model.xml",
            ),
            ("an adapter", "adapter_model.safetensors pytorch_model.bin", "adapter_model.bin"),
            ("XTTS", "model.pth dvae.pth mel_stats.pth speakers_xtts.pth", ""),
            ("CosyVoice", "llm.pt flow.pt campplus.onnx speech_tokenizer_v1.onnx", ""),
            ("a part in a folder", "llm/model.safetensors onnx/flow.onnx original/dit.pt", ""),
            ("Kokoro for ONNX", "onnx/model.onnx voices/af.bin", ""),
            ("GGUF with a projector", "m-Q4_K_M.gguf mmproj.gguf imatrix.bin", ""),
        ] {
            assert_eq!(left_out(&format!("{kept} {copies}"), &[], &[]), copies, "{layout}");
        }
    }

    #[test]
    fn patterns_choose_another_format() {
        let all = "model-1-of-1.safetensors model.safetensors.index.json pytorch_model.bin original/c.pth original/p.json";
        assert_eq!(
            left_out(all, &[], &["*.safetensors"]),
            "model-1-of-1.safetensors model.safetensors.index.json original/c.pth original/p.json"
        );
        assert_eq!(left_out(all, &["original/", "*model*"], &["*.pth"]), "original/c.pth");
    }
}
