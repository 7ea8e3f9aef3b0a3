//! Model servers whose images we know: where they listen, and how they say that they are ready.

use lattice_common::api::ContainerSpec;

struct Server {
    /// A part of the image's name.
    image: &'static str,
    port: u16,
    /// A variable that moves the port.
    variable: Option<&'static str>,
}

const SERVERS: [Server; 2] = [
    Server { image: "vllm-openai", port: 8000, variable: None },
    Server { image: "text-generation-inference", port: 80, variable: Some("PORT") },
];

fn server(image: &str) -> Option<&'static Server> {
    SERVERS.iter().find(|server| image.contains(server.image))
}

pub(super) fn health_path(image: &str) -> Option<&'static str> {
    server(image).map(|_| "/health")
}

/// `None` if it is no known server, or if its port is given in a way that we cannot read.
pub(super) fn port(container: &ContainerSpec) -> Option<u16> {
    let parts = container.command.iter().chain(&container.args);
    let words: Vec<_> = parts.flat_map(|part| part.split([' ', '\n', '='])).collect();
    let starts_vllm = words.windows(2).any(|pair| pair == ["vllm", "serve"]);
    let server = server(&container.image).or(starts_vllm.then_some(&SERVERS[0]))?;
    if let Some(flag) = words.windows(2).find(|pair| pair[0] == "--port") {
        return flag[1].parse().ok();
    }
    match container.env.iter().find(|found| Some(found.name.as_str()) == server.variable) {
        Some(variable) => variable.value.as_ref()?.parse().ok(),
        None => Some(server.port),
    }
}
