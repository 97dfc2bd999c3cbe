//! A scratch folder that holds the sample, and shell commands run in it.

use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};

/// Runs test bodies, which take the device's name, on each device. A body that needs a tool gives each device's needs
/// as scripts/select-tests reads them: `on_both_devices!(name, cpu: "needs bwa", gpu: "needs a GPU, bwa")`.
macro_rules! on_both_devices {
    ($name:ident, $(cpu: $cpu_needs:literal,)? gpu: $gpu_needs:literal $(,)?) => {
        mod $name {
            #[test]
            $(#[ignore = $cpu_needs])?
            fn cpu() {
                super::$name("cpu");
            }

            #[test]
            #[ignore = $gpu_needs]
            fn gpu() {
                super::$name("gpu");
            }
        }
    };
    ($($name:ident),+ $(,)?) => {
        $($crate::common::on_both_devices!($name, gpu: "needs a GPU");)+
    };
}
pub(crate) use on_both_devices;

pub fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// The folder of the binaries. BWTSW_TEST_BINARIES names it on a machine other than the one that built them.
pub fn binaries() -> PathBuf {
    let built = || Path::new(env!("CARGO_BIN_EXE_bwtsw-gpu")).parent().unwrap().into();
    std::env::var_os("BWTSW_TEST_BINARIES").map_or_else(built, PathBuf::from).canonicalize().unwrap()
}

pub struct Outcome {
    pub code: Option<i32>,
    pub output: Vec<u8>,
    pub log: String,
}

pub struct Scratch {
    folder: tempfile::TempDir,
    device: &'static str,
}

impl Scratch {
    /// Holds the sample as ref.fa, 1.fq.gz and 2.fq.gz.
    pub fn new(device: &'static str) -> Scratch {
        let scratch = Scratch { folder: tempfile::tempdir().unwrap(), device };
        for (from, to) in [("bee_viruses.fa", "ref.fa"), ("reads_1.fq.gz", "1.fq.gz"), ("reads_2.fq.gz", "2.fq.gz")] {
            scratch.write(to, std::fs::read(Path::new("data").join(from)).unwrap());
        }
        scratch
    }

    /// The same with a bwa index on ref.fa.
    pub fn indexed(device: &'static str) -> Scratch {
        let scratch = Scratch::new(device);
        scratch.run("bwtsw-gpu index ref.fa");
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Leaves the folder for a look after a failure.
    pub fn keep(&mut self) -> &Path {
        self.folder.disable_cleanup(true);
        self.folder.path()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn report(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// The prefix that runs ./bwtsw-gpu as an ordinary user, since file modes and limits do not bind root.
    pub fn unprivileged(&self) -> &'static str {
        self.run("cp $(command -v bwtsw-gpu) .; chmod -R a+rwX .");
        if self.text("id -u") == "0\n" { "setpriv --reuid 65534 --regid 65534 --clear-groups" } else { "" }
    }

    /// A pipe fails if any part does, so no reader may stop early, as `grep -q` and `head -n 1` do.
    pub fn command(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["-e", "-o", "pipefail", "-c", script])
            .current_dir(self.folder.path())
            .env("BWTSW_DEVICE", self.device);
        command.env("PATH", format!("{}:{}", binaries().display(), std::env::var("PATH").unwrap()));
        command
    }

    pub fn attempt(&self, script: &str) -> Outcome {
        let output = self.command(script).output().unwrap();
        Outcome {
            code: output.status.code(),
            output: output.stdout,
            log: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> Vec<u8> {
        let outcome = self.attempt(script);
        assert_eq!(outcome.code, Some(0), "{script}\n{}", outcome.log);
        outcome.output
    }

    #[track_caller]
    pub fn text(&self, script: &str) -> String {
        String::from_utf8(self.run(script)).unwrap()
    }

    /// SAM without the lines that name the program and its version.
    #[track_caller]
    pub fn sam(&self, script: &str) -> String {
        self.text(script)
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("@PG\t") && !line.starts_with("@HD\t"))
            .collect()
    }

    /// Checks that a script fails with one error that holds each of `words`.
    #[track_caller]
    pub fn refuses(&self, script: &str, words: &[&str]) {
        let Outcome { code, log, .. } = self.attempt(script);
        assert!(matches!(code, Some(1 | 2)) && log.matches("error: ").count() == 1, "{script}: exit {code:?}\n{log}");
        words.iter().for_each(|word| assert!(log.contains(word), "{script}: no {word:?} in\n{log}"));
    }
}

/// A repeatable stretch of random bases.
pub fn random_bases(seed: u64, length: usize) -> String {
    let mut state = seed;
    let base = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        char::from(b"ACGT"[(state >> 62) as usize])
    };
    (0..length).map(base).collect()
}
