//! The link named `bwameth.py`, whose command lines become those of `meth` and `build`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};

use super::real_tool::{LinkCall, RealTool, print_and_exit};

pub const SCRIPT: RealTool = RealTool { name: "bwameth.py", version: "0.2.9" };

const USAGE: &str = "usage: bwameth.py index REF
       bwameth.py --reference REF [-t THREADS] [--read-group GROUP] [--set-as-failed {f,r}] [-p]
                  [--do-not-penalize-chimeras] READS [READS2] [flags of bwa mem]

bwtsw-gpu serves these; see `bwtsw-gpu meth --help`.";

/// The script takes any start of one of these that no other has.
const LONG_FLAGS: [&str; 8] = [
    "--reference",
    "--threads",
    "--read-group",
    "--set-as-failed",
    "--interleaved",
    "--do-not-penalize-chimeras",
    "--version",
    "--help",
];

/// The script's flag that a word names, and the value after its '='.
fn long_flag(word: &OsStr) -> Option<(&'static str, Option<&OsStr>)> {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = parts.next().filter(|name| name.len() > 2)?;
    let mut flags = LONG_FLAGS.into_iter().filter(|flag| flag.as_bytes().starts_with(name));
    Some((flags.next().filter(|_| flags.next().is_none())?, parts.next().map(OsStr::from_bytes)))
}

fn alignment_words(call: &LinkCall) -> Result<Vec<OsString>> {
    let mut reference = None;
    let mut others = Vec::new();
    let mut words = call.arguments.iter();
    while let Some(word) = words.next() {
        match long_flag(if word == "-h" { "--help".as_ref() } else { word }) {
            Some(("--help", _)) => return Err(call.answer_probe(USAGE)),
            Some(("--version", _)) => print_and_exit(&format!("bwa-meth.py {}", SCRIPT.version)),
            Some(("--reference", value)) => reference = value.or_else(|| words.next().map(OsString::as_os_str)),
            Some((flag, value)) => others.extend([flag.as_ref()].into_iter().chain(value).map(OsString::from)),
            None => others.push(word.clone()),
        }
    }
    let reference =
        reference.with_context(|| format!("the reference is missing; name it with --reference\n{USAGE}"))?;
    Ok(["meth".into(), "--as-real-script".into(), reference.into()].into_iter().chain(others).collect())
}

/// Our own command line, if `program` is the script's name.
pub fn translate(program: &str, arguments: &[OsString]) -> Option<Result<(Vec<OsString>, LinkCall)>> {
    if program != SCRIPT.name {
        return None;
    }
    let call = LinkCall { real: SCRIPT, arguments: arguments.into() };
    let words = match arguments.first().and_then(|word| word.to_str()) {
        Some("index") => {
            let own = ["build", "--format", "bwa-meth", "--as-real-builder"].map(OsString::from);
            Ok(own.into_iter().chain(arguments[1..].iter().cloned()).collect())
        }
        Some(command @ ("index-mem2" | "c2t" | "cnvs")) => Err(call.hand_on(command)),
        _ => alignment_words(&call),
    };
    Some(words.map(|words| ([SCRIPT.name.into()].into_iter().chain(words).collect(), call)))
}
