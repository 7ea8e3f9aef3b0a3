//! Finding models' names in a container's command, arguments and variables.

use lattice_common::{api::ContainerSpec, model::is_model_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mention {
    /// As `/models/ORG/NAME`.
    Path,
    /// Where a program takes the model to load, as after `--model` or `vllm serve`.
    Argument,
    /// Anywhere else, where it may as well be a folder or a data set.
    Word,
}

/// In lower case, without dashes and underscores.
const LOADS: [&str; 12] = [
    "serve",
    "model",
    "modelid",
    "modelname",
    "modelpath",
    "modelnameorpath",
    "pretrained",
    "pretrainedmodelnameorpath",
    "frompretrained",
    "snapshotdownload",
    "basemodel",
    "tokenizer",
];

fn loads(word: &str) -> bool {
    let last = word.rsplit('.').next().unwrap_or(word);
    let letters = || last.bytes().filter(|byte| !b"-_".contains(byte));
    LOADS.iter().any(|known| letters().map(|byte| byte.to_ascii_lowercase()).eq(known.bytes()))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || "-_./".contains(letter);
    text.split(move |letter| !is_part(letter)).filter(|word| !word.is_empty())
}

/// The ORG/NAME at the start of `text`.
fn leading_name(text: &str) -> Option<&str> {
    let end = text.match_indices('/').nth(1).map_or(text.len(), |(at, _)| at);
    Some(&text[..end]).filter(|name| is_model_name(name))
}

pub(super) fn of(spec: &ContainerSpec) -> Vec<(&str, Mention)> {
    let mut found = Vec::new();
    let line = spec.command.iter().chain(&spec.args).flat_map(|text| words(text));
    scan("", line, &mut found);
    for variable in &spec.env {
        scan(&variable.name, variable.value.iter().flat_map(|text| words(text)), &mut found);
    }
    found
}

fn scan<'a>(
    mut before: &'a str,
    words: impl Iterator<Item = &'a str>,
    found: &mut Vec<(&'a str, Mention)>,
) {
    for word in words {
        let paths = word.match_indices("/models/").map(|(at, start)| &word[at + start.len()..]);
        found.extend(paths.filter_map(leading_name).map(|name| (name, Mention::Path)));
        if is_model_name(word) {
            found.push((word, if loads(before) { Mention::Argument } else { Mention::Word }));
        }
        before = word;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Mention::*, *};
    use crate::testing::from_json;

    #[test]
    fn a_name_is_found_whole_and_by_where_it_stands() {
        for (container, expected) in [
            (json!({"args": ["--model", "o/m"]}), &[("o/m", Argument)][..]),
            (
                json!({"command": ["sh", "-c", "vllm serve o/m-7.1 --port=1"]}),
                &[("o/m-7.1", Argument)],
            ),
            (
                json!({"args": ["--model_name_or_path=o/m", "--data=d/s"]}),
                &[("o/m", Argument), ("d/s", Word)],
            ),
            (json!({"args": ["AutoModel.from_pretrained('o/m')"]}), &[("o/m", Argument)]),
            (json!({"env": [{"name": "MODEL_ID", "value": "o/m"}]}), &[("o/m", Argument)]),
            (json!({"args": ["--served-model-name", "o/m"]}), &[("o/m", Word)]),
            (json!({"args": ["--model=/models/o/m/unet"]}), &[("o/m", Path)]),
            (json!({"args": ["--model", "./o/m", "s3://o/m", "/data/o/m", "o/m/x"]}), &[]),
        ] {
            let mut container = container;
            container["image"] = "i".into();
            assert_eq!(of(&from_json(container.clone())), expected, "{container}");
        }
    }
}
