//! The cache against a real S3 server, and beside `hf download` on the Hugging Face hub.

use std::{fs, process::Command};

use lattice_lab::{Process, binaries::Places, eventually, run, scratch_folder, weights};
use serde_json::json;

use crate::{cache::Cache, support::assert_mentions};

#[test]
#[ignore = "needs SeaweedFS and curl"]
fn a_model_is_pulled_from_a_real_s3_server() {
    let weed = Places::of_this_machine().conda_packages(&["seaweedfs"]).unwrap().join("weed");
    let (folder, cache) = (scratch_folder(), Cache::new());
    let identity = json!({"name": "lab", "credentials": [{"accessKey": "id", "secretKey": "key"}], "actions": ["Admin", "Read", "List", "Write"]});
    fs::write(folder.path().join("s3.json"), json!({"identities": [identity]}).to_string())
        .unwrap();
    let mut server = Command::new(weed);
    server.env_clear().current_dir(folder.path()).args("server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.config=s3.json -master.volumeSizeLimitMB=64".split(' '));
    let ports = ["master", "volume", "filer", "s3"].map(|part| {
        let port = lattice_lab::free_port();
        server.args([
            format!("-{part}.port={port}"),
            format!("-{part}.port.grpc={}", lattice_lab::free_port()),
        ]);
        port
    });
    let (_server, endpoint) = (
        Process::start(server, &folder.path().join("weed.log")),
        format!("http://127.0.0.1:{}", ports[3]),
    );
    let put = |path: &str, content: &[u8]| {
        let body = folder.path().join("body");
        fs::write(&body, content).unwrap();
        let mut curl = Command::new("curl");
        curl.args("-fsS -m 20 --noproxy * -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -u id:key -H x-amz-content-sha256:UNSIGNED-PAYLOAD -H content-type:application/octet-stream".split(' '));
        run(curl
            .arg("--data-binary")
            .arg(format!("@{}", body.display()))
            .arg(format!("{endpoint}/{path}")))
        .code
            == 0
    };
    eventually("the bucket", || put("models", b""));
    let large = weights(7, 20 << 20);
    eventually("the upload", || put("models/custom/tuned/m.safetensors", &large));
    assert!(
        put("models/custom/tuned/sub/config.json", b"{}")
            && put("models/custom/tuned-other/x", b"x")
    );

    let pull = |key: &str| {
        let access = [
            ("AWS_ENDPOINT_URL", endpoint.as_str()),
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", key),
        ];
        run(cache.command("pull s3://models/custom/tuned/").envs(access))
    };
    assert_mentions(pull("wrong").stderr, &["access was denied"]);
    assert_mentions(pull("key").success(), &["2 files"]);
    assert!(fs::read(cache.path("custom/tuned/m.safetensors")).unwrap() == large);
    assert!(put("models/custom/tuned/sub/config.json", b"{\"v\": 2}"));
    pull("key").success();
    assert_eq!(
        fs::read_to_string(cache.path("custom/tuned/sub/config.json")).unwrap(),
        "{\"v\": 2}"
    );
}

#[test]
#[ignore = "needs the Hugging Face hub"]
fn a_real_model_matches_hf_download_byte_for_byte() {
    const MODEL: &str = "timm/resnet18.a1_in1k";
    let hf = Places::of_this_machine().conda_packages(&["huggingface_hub"]).unwrap().join("hf");
    let (cache, theirs) = (Cache::new(), scratch_folder());
    let mut pull = cache.command(&format!("pull hf://{MODEL}"));
    let for_the_network = |(name, _): &(String, String)| {
        name.starts_with("SSL_CERT") || name.to_lowercase().ends_with("_proxy")
    };
    run(pull.env_remove("HF_ENDPOINT").envs(std::env::vars().filter(for_the_network))).success();

    let names: Vec<_> =
        fs::read_dir(cache.path(MODEL)).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert!(names.iter().any(|name| name == "model.safetensors"));
    let mut download = Command::new(hf);
    download
        .env("HF_HOME", theirs.path().join("home"))
        .env("HF_HUB_DISABLE_UPDATE_CHECK", "1")
        .env_remove("HF_TOKEN");
    run(download.args(["download", MODEL]).args(&names).arg("--local-dir").arg(theirs.path()))
        .success();
    for name in names {
        assert!(
            fs::read(cache.path(MODEL).join(&name)).unwrap()
                == fs::read(theirs.path().join(&name)).unwrap(),
            "{} differs",
            name.display()
        );
    }
}
