//! `lattice-agent cache` by hand, against a hub that misbehaves.

use std::{
    fs,
    os::unix::fs::{FileExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use lattice_lab::{Finished, Hub, Process, eventually, program, run, scratch_folder, weights};

use crate::support::assert_mentions;

const MIB: usize = 1 << 20;

pub(crate) struct Cache {
    pub(crate) hub: Hub,
    folder: tempfile::TempDir,
    large: Vec<u8>,
}

pub(crate) fn damage(file: &Path) {
    fs::set_permissions(file, fs::Permissions::from_mode(0o644)).unwrap();
    fs::File::options().write(true).open(file).unwrap().write_all_at(b"rot", 100).unwrap();
}

impl Cache {
    /// With `org/model`: a file of three chunks, and a listing of two pages.
    pub(crate) fn new() -> Self {
        let cache =
            Self { hub: Hub::start(), folder: scratch_folder(), large: weights(1, 20 * MIB) };
        cache.publish("main", b"{}");
        cache
    }

    fn publish(&self, revision: &str, config: &[u8]) -> String {
        let files = [
            ("config.json", config),
            ("empty", b""),
            ("sub dir/notes.txt", b"n"),
            ("model.safetensors", &self.large),
            ("pytorch_model.bin", b"old"),
        ];
        self.hub.publish("org/model", revision, &files)
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join("cache").join(path)
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = program("lattice-agent");
        command
            .env("HF_ENDPOINT", &self.hub.endpoint)
            .arg("cache")
            .args(arguments.split_whitespace())
            .arg("--dir")
            .arg(self.path(""));
        command
    }

    fn run(&self, arguments: &str) -> Finished {
        run(&mut self.command(arguments))
    }

    #[track_caller]
    fn assert_whole(&self) {
        assert!(fs::read(self.path("org/model/model.safetensors")).unwrap() == self.large);
        assert_eq!(
            ["empty", "sub dir/notes.txt"]
                .map(|name| fs::read_to_string(self.path("org/model").join(name)).unwrap()),
            ["", "n"]
        );
    }

    #[track_caller]
    fn assert_refused(&self, result: Finished, parts: &[&str]) {
        assert_eq!(
            (result.code, self.path("org/model").symlink_metadata().is_ok()),
            (2, false),
            "{result:?}"
        );
        assert_mentions(result.stderr, parts);
    }

    fn sent_since_asked(&self) -> u64 {
        std::mem::take(&mut self.hub.state().bytes_sent)
    }
}

const PULL: &str = "pull hf://org/model";

#[test]
fn one_format_is_fetched_and_what_is_cached_needs_no_network() {
    let cache = Cache::new();
    let commit = cache.publish("main", b"{}");
    assert_mentions(
        cache.run(PULL).success(),
        &[&commit, "4 files", "Skipped", "pytorch_model.bin"],
    );
    cache.assert_whole();
    let requests = std::mem::take(&mut cache.hub.state().requests);
    assert_eq!(
        requests.iter().filter(|(_, path, _)| path.ends_with("model.safetensors")).count(),
        1,
        "ranges share one redirect"
    );

    cache.run(&format!("{PULL}@{commit}")).success();
    assert_eq!(cache.hub.state().requests, []);
    assert_mentions(
        run(cache.command(PULL).env("HF_ENDPOINT", "http://127.0.0.1:1")).stderr,
        &["using the cached commit"],
    );
    assert_mentions(cache.run(&format!("{PULL}@nope")).stderr, &["revision was not found"]);
    cache.run(&format!("{PULL} --include *.bin")).success();
    assert_eq!(fs::read_dir(cache.path("org/model")).unwrap().count(), 1);
}

#[test]
fn cuts_stalls_expiry_rate_limits_and_ignored_ranges_are_ridden_out() {
    for ignores_ranges in [false, true] {
        let cache = Cache::new();
        let faults = &mut lattice_lab::Faults {
            cuts: 4,
            stalls: 6,
            expired_addresses: 1,
            rate_limits: 1,
            ignores_ranges,
            ..Default::default()
        };
        std::mem::swap(&mut cache.hub.state().faults, faults);
        let result = cache.run(&format!("{PULL} --stall-timeout 1s"));
        assert_eq!(result.code, 0, "{result:?}");
        assert_mentions(result.stderr, &["limits our rate"]);
        cache.assert_whole();
        assert!(
            ignores_ranges || cache.sent_since_asked() < 21 * MIB as u64,
            "a cut transfer goes on where it stopped"
        );
    }
}

#[test]
fn a_wrong_hash_is_fetched_again_and_fails_by_name_the_third_time() {
    let cache = Cache::new();
    cache.hub.state().faults.corruptions = 10;
    cache.assert_refused(cache.run(PULL), &["model.safetensors", "wrong 3 times"]);
    assert_eq!(cache.hub.state().faults.corruptions, 1);
    cache.run(PULL).success();
    cache.assert_whole();
}

#[test]
fn a_kill_at_any_point_exposes_nothing_and_loses_little() {
    let cache = Cache::new();
    let mut dice = lattice_lab::Dice(1);
    for _ in 0..6 {
        cache.hub.state().faults.allowance = Some(1 + dice.below(3 * MIB) as u64);
        let pull = Process::start(cache.command(PULL), &cache.folder.path().join("log"));
        eventually("the hub to stop sending", || cache.hub.state().faults.allowance == Some(0));
        drop(pull);
        assert!(cache.path("org/model").symlink_metadata().is_err());
    }
    cache.hub.state().faults.allowance = Some(12 * MIB as u64);
    let pull = Process::start(cache.command(PULL), &cache.folder.path().join("log"));
    let on_disk = || {
        fs::read_dir(cache.path(".lattice/partial"))
            .unwrap()
            .flatten()
            .map(|file| {
                file.metadata()
                    .map_or(0, |found| std::os::unix::fs::MetadataExt::blocks(&found) * 512)
            })
            .sum::<u64>()
    };
    eventually("half of it to be written", || {
        // What the hub sent to the pulls that were killed came out of the allowance too.
        if let Some(left @ 0) = &mut cache.hub.state().faults.allowance {
            *left = 64 << 10;
        }
        on_disk() >= 10 * MIB as u64 || cache.path("org/model").exists()
    });
    drop(pull);
    cache.hub.state().faults.allowance = None;
    cache.sent_since_asked();
    let both = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| cache.run(PULL).code)).map(|pull| pull.join().unwrap())
    });
    assert_eq!(both, [0, 0]);
    cache.assert_whole();
    let ranged = |(role, ..): &&(&str, String, bool)| *role == "cdn";
    assert!(
        cache.hub.state().requests.iter().filter(ranged).count() > 0
            && cache.sent_since_asked() < 20 * MIB as u64
    );
}

#[test]
fn a_token_goes_to_the_hub_alone_and_refusals_are_told_apart() {
    let cache = Cache::new();
    cache.hub.state().faults.gated = true;
    let with = |token: &str| {
        run(cache.command(&format!("{PULL} --log-level debug")).env("HF_TOKEN", token))
    };
    cache.assert_refused(with(""), &["no token was given"]);
    cache.assert_refused(with("unlicensed"), &["not accepted its licence"]);
    let refused = with("hf_mistyped");
    assert!(!refused.stderr.contains("hf_mistyped"));
    cache.assert_refused(refused, &["refused as invalid"]);
    let pulled = with("licensed");
    assert!(pulled.code == 0 && !pulled.stderr.contains("signature"));
    assert!(
        cache.hub.state().requests.iter().all(|(role, _, has_token)| *role == "hub" || !has_token)
    );
}

#[test]
fn a_listing_cannot_write_outside_the_cache_nor_replace_a_users_folder() {
    let cache = Cache::new();
    for path in ["../../escaped", "/tmp/escaped", "a/../../b"] {
        cache.hub.publish("org/model", "evil", &[(path, b"x")]);
        cache.assert_refused(cache.run(&format!("{PULL}@evil")), &["unsafe"]);
    }
    fs::create_dir_all(cache.path("org/model/mine")).unwrap();
    assert_mentions(cache.run(PULL).stderr, &["is not the cache's own"]);
    fs::write(cache.path(".lattice/format"), "2").unwrap();
    assert_mentions(cache.run("list").stderr, &["cache format 2"]);
}

#[test]
fn a_new_revision_shares_its_files_and_leaves_the_old_one_whole_for_its_readers() {
    let cache = Cache::new();
    cache.run(PULL).success();
    let old = fs::canonicalize(cache.path("org/model")).unwrap();
    cache.publish("release/2", b"{\"v\": 2}");
    cache.sent_since_asked();
    cache.run(&format!("{PULL}@release/2")).success();
    assert_eq!(cache.sent_since_asked(), 8);
    assert_eq!(
        [old.join("config.json"), cache.path("org/model/config.json")]
            .map(|path| fs::read_to_string(path).unwrap()),
        ["{}", "{\"v\": 2}"]
    );

    damage(&cache.path("org/model/model.safetensors"));
    let withdrawn = cache.run("verify --no-repair");
    assert_eq!(
        (withdrawn.code, cache.path("org/model").exists(), old.join("model.safetensors").exists()),
        (1, false, false)
    );
    assert_mentions(cache.run("verify").success(), &["model.safetensors; repaired"]);
    assert_eq!(
        (cache.sent_since_asked(), fs::read(cache.path("org/model/config.json")).unwrap().len()),
        (20 * MIB as u64, 8)
    );
    cache.assert_whole();
    assert_mentions(cache.run("list").success(), &["Ready", "Superseded"]);
    cache.run("remove org/model").success();
    assert_eq!(fs::read_dir(cache.path(".lattice/blobs")).unwrap().count(), 0);
}

#[test]
fn a_model_that_is_mounted_while_remove_waits_its_turn_stays() {
    let cache = Cache::new();
    cache.run(PULL).success();
    let another_command = fs::File::open(cache.path(".lattice")).unwrap();
    another_command.lock().unwrap();
    let mut remove =
        Process::start(cache.command("remove org/model"), &cache.folder.path().join("log"));
    eventually("it to wait", || remove.log().contains("waiting for another command"));
    let mounted = fs::File::open(cache.path("org/model")).unwrap();
    mounted.lock_shared().unwrap();
    another_command.unlock().unwrap();
    eventually("it to end", || remove.exit_status().is_some());
    assert_mentions(remove.log(), &["a pod has it mounted"]);
    cache.assert_whole();
}

#[test]
fn space_is_reserved_from_the_listing_and_the_least_recently_used_goes_first() {
    let cache = Cache::new();
    cache.assert_refused(
        cache.run(&format!("{PULL} --storage 1Mi")),
        &["needs 20971523 bytes", "1048576", "budget"],
    );
    cache.assert_refused(
        cache.run(&format!("{PULL} --min-free 1Pi")),
        &["not enough space", "on the disk"],
    );
    assert_eq!(cache.sent_since_asked(), 0);
    for (seed, name) in [(1, "a"), (2, "b"), (1, "a"), (3, "c")] {
        cache.hub.publish(&format!("x/{name}"), "main", &[("m.safetensors", &weights(seed, MIB))]);
        cache.run(&format!("pull hf://x/{name} --storage 2500Ki")).success();
    }
    assert_eq!(cache.run(&format!("{PULL} --storage 2500Ki")).code, 2);
    assert_eq!(
        ["a", "b", "c"].map(|name| cache.path("x").join(name).exists()),
        [true, false, true]
    );
}

#[test]
fn a_folder_is_imported_and_s3_asks_for_no_credentials_unbidden() {
    let cache = Cache::new();
    cache.run(PULL).success();
    cache.run(&format!("import {} --name site/copy", cache.path("org/model").display())).success();
    assert!(fs::read(cache.path("site/copy/model.safetensors")).unwrap() == cache.large);
    let other = Cache::new();
    other.run(&format!("import {} --name org/model", cache.path("org/model").display())).success();
    other.assert_whole();
    assert_mentions(
        run(cache
            .command("pull s3://bucket/org/name/")
            .env("AWS_ENDPOINT_URL", &cache.hub.endpoint))
        .stderr,
        &["no S3 credentials"],
    );
}

/// Released agents wrote this layout. It must open whole for good.
#[test]
fn format_1_opens_whole() {
    let (cache, commit) = (Cache::new(), "a".repeat(40));
    let sha256 = "2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881";
    let pin = serde_json::json!({"name": "o/m", "address": {"hub": "o/m"}, "revision": "main", "commit": commit, "selection": {"include": [], "exclude": []}});
    let manifest = serde_json::json!({"pin": pin, "leftOut": [], "files": [{"path": "f", "size": 1, "checksum": {"sha256": sha256}, "sha256": sha256}]});
    let version = "aaaaaaaaaaaa-f5e17040";
    for (path, content) in [
        ("format".to_owned(), "1\n".to_owned()),
        (format!("manifests/{version}.json"), manifest.to_string()),
        (format!("snapshots/{version}/f"), "x".to_owned()),
    ] {
        let path = cache.path(".lattice").join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
    }
    cache.run(&format!("pull hf://o/m@{commit}")).success();
    assert_eq!(fs::read_to_string(cache.path("o/m/f")).unwrap(), "x");
    assert_mentions(cache.run("verify").success(), &["sound"]);
}

#[test]
fn pointers_and_truncated_weights_are_refused_by_name_from_any_source() {
    let pointer = "version https://git-lfs.github.com/spec/v1\r\noid sha256:ab\r\nsize 9\r\n";
    let header = br#"{"__metadata__":{"format":"pt"},"w":{"dtype":"F32","data_offsets":[0,4000]}}"#;
    let tensors = [&(header.len() as u64).to_le_bytes(), &header[..], &[7; 4000]].concat();
    let zip = [&b"PK\x03\x04"[..], &[7; 4000], b"PK\x05\x06", &[0; 18]].concat();
    let [one, thousand] = [1, 1000].map(u64::to_le_bytes);
    // One tensor of a thousand floats, and no metadata.
    let gguf: [&[u8]; 9] =
        [b"GGUF\x03\0\0\0", &one, &[0; 8], &one, b"w", &one[..4], &thousand, &[0; 12], &[7; 4007]];
    let gguf = gguf.concat();
    let index = br#"{"weight_map": {"a": "w.safetensors", "b": "x.safetensors"}}"#;
    let sound: [(&str, &[u8]); 3] =
        [("w.safetensors", &tensors), ("p.bin", &zip), ("g.gguf", &gguf)];

    let cache = Cache::new();
    let clone = cache.folder.path().join("clone");
    for (name, content, cause) in [
        ("w.safetensors", pointer.as_bytes(), "git-lfs"),
        ("tokenizer.model", pointer.as_bytes(), "git-lfs"),
        ("w.safetensors", &tensors[..tensors.len() - 1], "truncated"),
        ("w.safetensors", &tensors[..20], "truncated"),
        ("w.safetensors", b"", "truncated"),
        ("p.bin", &zip[..3000], "truncated"),
        ("g.gguf", &gguf[..3000], "truncated"),
        ("g.gguf", &gguf[..30], "truncated"),
        ("w.safetensors.index.json", index, "x.safetensors"),
    ] {
        let mut files: Vec<_> = sound.into_iter().filter(|(other, _)| *other != name).collect();
        files.push((name, content));
        cache.hub.publish("org/model", "main", &files);
        cache.assert_refused(cache.run(PULL), &[name, cause]);
        fs::create_dir(&clone).unwrap();
        for (name, content) in files {
            fs::write(clone.join(name), content).unwrap();
        }
        let import = format!("import {} --name org/model", clone.display());
        cache.assert_refused(cache.run(&import), &[name, cause]);
        fs::remove_dir_all(&clone).unwrap();
    }
    cache.hub.publish("org/model", "main", &sound);
    cache.run(PULL).success();
}

#[test]
fn a_damaged_model_is_withdrawn_while_another_command_downloads() {
    let cache = Cache::new();
    cache.run(PULL).success();
    let downloading = fs::File::open(cache.path(".lattice")).unwrap();
    downloading.lock().unwrap();
    damage(&cache.path("org/model/model.safetensors"));
    let mut verify =
        Process::start(cache.command("verify --no-repair"), &cache.folder.path().join("log"));
    eventually("it to end", || verify.exit_status().is_some());
    assert!(!cache.path("org/model").exists(), "{}", verify.log());
}

#[test]
fn a_view_shows_the_ready_models_as_a_hugging_face_cache_and_spares_other_folders() {
    let cache = Cache::new();
    let (commit, to) = (cache.publish("v2", b"{}"), cache.folder.path().join("hub"));
    let (view, model) = (format!("view --to {}", to.display()), to.join("models--org--model"));
    cache.run(&format!("{PULL}@v2")).success();
    fs::create_dir_all(&model).unwrap();
    assert_mentions(cache.run(&view).stderr, &["is not a view's"]);
    fs::rename(&model, to.join("models--their--own")).unwrap();
    for _ in 0..2 {
        assert_mentions(cache.run(&view).success(), &["1 model", "HF_HUB_CACHE"]);
    }
    let refs =
        ["main", "v2"].map(|name| fs::read_to_string(model.join("refs").join(name)).unwrap());
    assert_eq!(refs, [commit.as_str(); 2]);
    let weights = model.join("snapshots").join(&commit).join("model.safetensors");
    assert!(fs::read(weights).unwrap() == cache.large);
    cache.run("remove org/model").success();
    cache.run(&view).success();
    assert_eq!([model.exists(), to.join("models--their--own").exists()], [false, true]);
}
