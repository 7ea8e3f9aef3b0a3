//! The programs that start a distributed job's processes: torchrun, Accelerate and DeepSpeed.
//!
//! With flags that disagree with `workers`, each would wait for ever or train alone, and the job
//! would look healthy.

use k8s_openapi::api::core::v1::Container;
use lattice_common::api::{ContainerSpec, LatticeJobSpec};

use super::check::{Checked, require};

/// The variables that a launcher's flags may refer to.
const VARIABLES: [&str; 10] = [
    "WORLD_SIZE",
    "RANK",
    "NODE_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
    "PET_NNODES",
    "PET_NPROC_PER_NODE",
    "PET_NODE_RANK",
    "PET_MASTER_ADDR",
    "PET_MASTER_PORT",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Launcher {
    Torchrun,
    Accelerate,
    DeepSpeed,
}

/// One start of a launcher, with the words between its name and its script.
struct Invocation<'a> {
    launcher: Launcher,
    words: &'a [&'a str],
}

impl Launcher {
    fn named(word: &str) -> Option<Self> {
        match word.rsplit('/').next()? {
            "torchrun" | "torch.distributed.run" | "torch.distributed.launch" => {
                Some(Self::Torchrun)
            }
            "accelerate" => Some(Self::Accelerate),
            "deepspeed" => Some(Self::DeepSpeed),
            _ => None,
        }
    }

    /// Its flags for the number of nodes, this node's rank, and rank 0's address.
    fn flags(self) -> [&'static str; 3] {
        match self {
            Self::Torchrun => ["--nnodes", "--node_rank", "--master_addr"],
            Self::Accelerate => ["--num_machines", "--machine_rank", "--main_process_ip"],
            Self::DeepSpeed => ["--num_nodes", "--node_rank", "--master_addr"],
        }
    }
}

impl<'a> Invocation<'a> {
    /// The launcher that `words` begin with. A package of its name, as after `pip install`, is none.
    fn at(words: &'a [&'a str]) -> Option<Self> {
        let (name, rest) = words.split_first()?;
        let launcher = Launcher::named(name)?;
        let is_end = |word: &&str| is_script(word) || ["&&", "||", "|", ";"].contains(word);
        let end = rest.iter().position(is_end).unwrap_or(rest.len());
        let is_started = match launcher {
            Launcher::Torchrun => true,
            Launcher::Accelerate => rest.first() == Some(&"launch"),
            Launcher::DeepSpeed => rest.get(end).is_some_and(|word| is_script(word)),
        };
        is_started.then_some(Self { launcher, words: &rest[..end] })
    }

    /// Dashes and underscores in a flag's name are alike.
    fn position(&self, flag: &str) -> Option<usize> {
        self.words.iter().position(|word| word.replace('_', "-") == flag.replace('_', "-"))
    }

    fn has(&self, flag: &str) -> bool {
        self.position(flag).is_some()
    }

    fn value(&self, flag: &str) -> Option<&str> {
        self.words.get(self.position(flag)? + 1).copied()
    }

    /// Why these flags cannot make one run of so many workers.
    fn problem(&self, workers: u32) -> Option<String> {
        let [count, rank, address] = self.launcher.flags();
        if let Some(nodes) = self.value(count).filter(|nodes| excludes(nodes, workers)) {
            return Some(format!(
                "{count} is {nodes}, but workers is {workers}; make them agree, or give $WORLD_SIZE"
            ));
        }
        if workers == 1 {
            return None;
        }
        if self.has("--standalone") {
            return Some(format!(
                "--standalone keeps each of the {workers} workers to itself; leave it out"
            ));
        }
        let ranks_itself = self.value("--rdzv_backend").is_some_and(|backend| backend != "static");
        if let Some(fixed) = self.value(rank).and_then(|text| text.parse::<u32>().ok())
            && !ranks_itself
        {
            return Some(format!("{rank} is {fixed} on all {workers} workers; give $NODE_RANK"));
        }
        for flag in [address, "--rdzv_endpoint"] {
            if let Some(host) = self.value(flag).filter(|host| is_loopback(host)) {
                return Some(format!(
                    "{flag} is {host}, where no other worker is; give $MASTER_ADDR"
                ));
            }
        }
        self.missing_flags(ranks_itself)
    }

    /// Only torchrun takes them from the environment.
    fn missing_flags(&self, ranks_itself: bool) -> Option<String> {
        let (program, flags) = match self.launcher {
            Launcher::Accelerate
                if !self.has("--machine_rank") && !self.has("--config_file") && !ranks_itself =>
            {
                (
                    "accelerate",
                    "--num_machines $WORLD_SIZE --machine_rank $NODE_RANK \
                     --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT",
                )
            }
            Launcher::DeepSpeed
                if !["--no_ssh", "--hostfile", "-H"].iter().any(|flag| self.has(flag)) =>
            {
                (
                    "deepspeed",
                    "--hostfile FILE --no_ssh --node_rank $NODE_RANK --master_addr $MASTER_ADDR",
                )
            }
            _ => return None,
        };
        Some(format!(
            "{program} would train on each worker alone; start the script with torchrun, or give {flags}"
        ))
    }
}

fn is_script(word: &str) -> bool {
    std::path::Path::new(word).extension().is_some_and(|extension| extension == "py")
}

fn is_loopback(address: &str) -> bool {
    let host = address.split(':').next().unwrap_or_default();
    host == "localhost" || host.starts_with("127.")
}

/// Whether `nodes` is a number, or torchrun's `MIN:MAX`, that `workers` does not match.
fn excludes(nodes: &str, workers: u32) -> bool {
    let (least, most) = nodes.split_once(':').unwrap_or((nodes, nodes));
    match (least.parse(), most.parse()) {
        (Ok(least), Ok(most)) => !(least..=most).contains(&workers),
        _ => false,
    }
}

fn problem(container: &ContainerSpec, workers: u32) -> Option<String> {
    let parts = container.command.iter().chain(&container.args);
    let lines = parts.flat_map(|part| part.lines());
    let words: Vec<_> = lines
        .filter(|line| !line.trim_start().starts_with('#'))
        .flat_map(|line| line.split([' ', '\t', '=', '"', '\'']))
        .filter(|word| !word.is_empty())
        .collect();
    let invocations: Vec<_> =
        (0..words.len()).filter_map(|start| Invocation::at(&words[start..])).take(16).collect();
    if invocations.is_empty() {
        // The image's own entry point may be torchrun.
        let unnamed = Invocation { launcher: Launcher::Torchrun, words: &words };
        return unnamed.has("--nnodes").then(|| unnamed.problem(workers)).flatten();
    }
    // A script may branch by rank, or prepare its data alone first.
    let problems: Option<Vec<_>> = invocations.iter().map(|found| found.problem(workers)).collect();
    let is_per_rank = invocations.len() > 1
        && invocations.iter().all(|found| found.has(found.launcher.flags()[1]));
    problems.filter(|_| !is_per_rank)?.pop()
}

pub(super) fn check(spec: &LatticeJobSpec) -> Checked {
    for (name, container) in &spec.containers {
        if let Some(why) = problem(container, spec.workers) {
            let has_flags = container.args.iter().any(|part| part.contains("--"));
            let field = if has_flags { "args" } else { "command" };
            require(false, &format!("spec.containers.{name}.{field}"), why)?;
        }
    }
    Ok(())
}

/// No shell runs, so `torchrun --nnodes=$WORLD_SIZE` needs Kubernetes' own `$(WORLD_SIZE)`.
pub(super) fn expand_variables(container: &mut Container) {
    let program = container.command.as_ref().and_then(|words| words.first());
    if program.is_some_and(|program| Launcher::named(program).is_some()) {
        for word in container.command.iter_mut().chain(&mut container.args).flatten() {
            *word = with_references(word);
        }
    }
}

fn with_references(word: &str) -> String {
    let mut parts = word.split('$');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        let is_past_name = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
        let braced = part.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let bare = part.split_at(part.find(is_past_name).unwrap_or(part.len()));
        let (name, rest) = braced.unwrap_or(bare);
        if VARIABLES.contains(&name) {
            format!("{text}$({name}){rest}")
        } else {
            format!("{text}${part}")
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_of_rank_variables_become_references() {
        assert_eq!(
            with_references("$MASTER_ADDR:${MASTER_PORT}0 $RANK_FILE $(RANK) $NODE_RANK $"),
            "$(MASTER_ADDR):$(MASTER_PORT)0 $RANK_FILE $(RANK) $(NODE_RANK) $"
        );
    }

    #[test]
    fn flags_that_cannot_make_one_run_are_refused() {
        for (workers, script, expected) in [
            (2, "torchrun train.py", None),
            (1, "torchrun --standalone train.py", None),
            (2, "torchrun --standalone train.py", Some("--standalone")),
            (2, "python -m torch.distributed.run --standalone t.py", Some("--standalone")),
            (2, "torchrun train.py --standalone", None),
            (2, "torchrun --standalone prepare.py && torchrun train.py", None),
            (2, "# torchrun --standalone\npython train.py", None),
            (2, "--nnodes 3 train.py", Some("--nnodes is 3, but workers is 2")),
            (2, "torchrun --nnodes=1:4 t.py", None),
            (8, "torchrun --nnodes=1:4 t.py", Some("--nnodes is 1:4")),
            (2, "torchrun --node-rank=0 t.py", Some("--node_rank is 0 on all 2")),
            (2, "torchrun --node_rank 0 --rdzv-backend c10d t.py", None),
            (
                2,
                "[ $RANK = 0 ] && torchrun --node_rank 0 t.py || torchrun --node_rank 1 t.py",
                None,
            ),
            (2, "torchrun --rdzv_endpoint localhost:1 t.py", Some("give $MASTER_ADDR")),
            (2, "pip install deepspeed accelerate && python t.py", None),
            (2, "accelerate launch t.py", Some("--machine_rank $NODE_RANK")),
            (2, "accelerate launch --num_machines 1 t.py", Some("--num_machines is 1")),
            (2, "accelerate launch --machine_rank $NODE_RANK t.py", None),
            (2, "deepspeed --num_gpus 8 t.py", Some("--no_ssh")),
            (2, "deepspeed --no_ssh --node_rank $NODE_RANK t.py", None),
        ] {
            let container = ContainerSpec { args: vec![script.to_owned()], ..Default::default() };
            match (problem(&container, workers), expected) {
                (Some(why), Some(part)) => assert!(why.contains(part), "{script}: {why}"),
                (found, expected) => assert_eq!(found.as_deref(), expected, "{script}"),
            }
        }
    }
}
