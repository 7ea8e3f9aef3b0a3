//! The shape of the code: no import circles, and the controller's layers.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use lattice_lab::workspace;

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    let is_test = |path: &Path| {
        path.iter().rev().take(2).any(|part| part.to_string_lossy().starts_with("test"))
    };
    files.filter(|path| path.extension().is_some_and(|end| end == "rs") && !is_test(path)).collect()
}

/// The paths that a `use` tree at the start of `text` stands for. `text` is moved past it.
fn paths(text: &mut &str) -> Vec<String> {
    *text = text.trim_start();
    let end = text.find(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter));
    let (start, rest) = text.split_at(end.unwrap_or(text.len()));
    *text = rest;
    if !(rest.starts_with('{') && (start.is_empty() || start.ends_with("::"))) {
        return vec![start.to_owned()];
    }
    let mut found = Vec::new();
    while !text.starts_with('}') {
        *text = &text[1..];
        found.extend(paths(text).iter().map(|end| format!("{start}{end}")));
        *text = &text[text.find([',', '}']).unwrap()..];
    }
    *text = &text[1..];
    found
}

/// By each file's path in its crate: what it names under `crate::`, outside its tests.
fn imports(package: &str) -> BTreeMap<String, Vec<String>> {
    let root = workspace().join(package).join("src");
    let of_file = |path: PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let named = product
            .match_indices("crate::")
            .flat_map(|(at, word)| paths(&mut &product[at + word.len()..]));
        let file = path.strip_prefix(&root).unwrap().with_extension("");
        (file.to_string_lossy().replace('/', "::"), named.collect())
    };
    sources(&root).into_iter().map(of_file).collect()
}

fn top(path: &str) -> &str {
    path.split("::").next().unwrap()
}

#[test]
fn no_crate_has_an_import_circle() {
    for package in ["common", "agent", "controller", "cli"] {
        let imports = imports(package);
        let mut uses: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (file, named) in &imports {
            let others = named.iter().map(|path| top(path)).filter(|other| *other != top(file));
            uses.entry(top(file)).or_default().extend(others);
        }
        assert!(uses.values().any(|used| !used.is_empty()), "nothing was read of {package}");
        let leaf = |uses: &BTreeMap<_, BTreeSet<_>>| {
            let is_leaf = |used: &BTreeSet<_>| !used.iter().any(|other| uses.contains_key(other));
            uses.iter().find(|(_, used)| is_leaf(used)).map(|(module, _)| *module)
        };
        while let Some(module) = leaf(&uses) {
            uses.remove(module);
        }
        assert!(uses.is_empty(), "{package} has a circle among {uses:?}");
    }
}

#[test]
fn the_controllers_layers_use_only_those_below_and_no_reconciler_uses_another() {
    let layer = |path: &str| {
        let above_pure = ["cache", "writer", "reconcile", "manager", "lib"];
        above_pure.iter().position(|name| *name == top(path))
    };
    let manager = &imports("controller")["manager::pass"];
    let reconciler = |path: &str| {
        let name = top(path.strip_prefix("reconcile::")?).to_owned();
        let is_one = name.starts_with(char::is_lowercase)
            && manager.iter().any(|used| used.starts_with(&format!("reconcile::{name}")));
        is_one.then_some(name)
    };
    assert_eq!(reconciler("reconcile::node").as_deref(), Some("node"));
    for (file, named) in &imports("controller") {
        for path in named {
            assert!(layer(path) <= layer(file), "{file} uses {path}");
            let other = reconciler(path);
            assert!(
                other.is_none() || top(file) == "manager" || other == reconciler(file),
                "{file} uses {path}"
            );
        }
    }
}
