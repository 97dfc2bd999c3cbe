//! The links named after the classifiers' builders, whose command lines become those of `build`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::{Arg, ArgAction, Command, value_parser};

use super::builder_links::{build_words, joined, parse_or_hand_on};
use super::real_tool::{LinkCall, RealTool, print_and_exit};
use crate::support::paths::with_suffix;

type Translation = fn(&LinkCall) -> Result<Vec<OsString>>;

const LINKS: [(RealTool, Translation); 3] = [
    (RealTool { name: "centrifuger-build", version: "1.1.3" }, centrifuger_build),
    (RealTool { name: "kaiju-mkbwt", version: "1.10.1" }, kaiju_mkbwt),
    (RealTool { name: "kaiju-mkfmi", version: "1.10.1" }, kaiju_mkfmi),
];

/// The flags that `build` has under the same names.
const CENTRIFUGER_OPTIONS: [&str; 7] =
    ["taxonomy-tree", "name-table", "conversion-table", "offrate", "ftabchars", "rbbwt-b", "subset-tax"];
const CENTRIFUGER_SWITCHES: [&str; 2] = ["concat-tax-genome", "ignore-uncategorized-genome"];

pub fn names() -> impl Iterator<Item = &'static str> {
    LINKS.into_iter().map(|link| link.0.name)
}

fn about(real: RealTool) -> String {
    let RealTool { name, version } = real;
    format!(
        "{name} {version}, served by bwtsw-gpu. Any other flag runs the real one, from {} or the PATH.",
        real.variable()
    )
}

fn centrifuger_parser(real: RealTool) -> Command {
    let option = |name: &'static str| Arg::new(name).value_parser(value_parser!(OsString));
    let switch = |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue);
    let as_build = "As in `bwtsw-gpu build`";
    let tuning = ["build-mem", "bmax", "dcv"].map(|name| option(name).long(name));
    let repeatable = [
        option("PREFIX").short('o').default_value("centrifuger").help("The prefix of the index"),
        option("THREADS").short('t').help("The number of threads"),
    ];
    let repeatable = (repeatable.into_iter())
        .chain(CENTRIFUGER_OPTIONS.map(|name| option(name).long(name).help(as_build)))
        .chain(CENTRIFUGER_SWITCHES.map(|name| switch(name).help(as_build)))
        .chain(tuning.into_iter().chain([switch("checkpoint")]).map(|flag| flag.help("Has no effect here")));
    Command::new(real.name)
        .about(about(real))
        .infer_long_args(true)
        .arg(option("FASTA").short('r').action(ArgAction::Append).required_unless_present("LIST").help("A FASTA file"))
        .arg(option("LIST").short('l').conflicts_with("FASTA").help("A list of FASTA files, which taxa may follow"))
        .args(repeatable.map(|flag| flag.clone().overrides_with(flag.get_id())))
}

fn centrifuger_build(call: &LinkCall) -> Result<Vec<OsString>> {
    let matches = parse_or_hand_on(centrifuger_parser(call.real), call)?;
    let value = |id| matches.get_one::<OsString>(id);
    let files: Vec<&OsString> = matches.get_many("FASTA").into_iter().flatten().collect();
    // The real builder expands patterns itself.
    if let Some(pattern) = files.iter().find(|file| file.as_encoded_bytes().contains(&b'*')) {
        bail!(call.hand_on(format_args!("-r '{}'", pattern.display())));
    }
    let mut words = build_words("centrifuger");
    let options = [("PREFIX", "prefix"), ("THREADS", "threads"), ("LIST", "list")];
    for (id, flag) in options.into_iter().chain(CENTRIFUGER_OPTIONS.map(|name| (name, name))) {
        words.extend(value(id).map(|value| joined(&format!("--{flag}"), value)));
    }
    words.extend(
        CENTRIFUGER_SWITCHES.iter().filter(|name| matches.get_flag(name)).map(|name| format!("--{name}").into()),
    );
    words.push("--".into());
    words.extend(files.into_iter().cloned());
    Ok(words)
}

/// The values of Kaiju's `options` and then its one operand. Each option has a letter and a long name, both after a
/// single dash.
fn parse_kaiju<'a, const N: usize>(
    call: &'a LinkCall,
    options: [[&str; 2]; N],
    usage: &str,
) -> Result<([Option<&'a OsStr>; N], Option<&'a OsStr>)> {
    let (mut values, mut operand) = ([None; N], None);
    let mut words = call.arguments.iter();
    while let Some(word) = words.next() {
        let name = word.as_encoded_bytes().strip_prefix(b"-");
        match options.iter().position(|names| names.iter().any(|own| Some(own.as_bytes()) == name)) {
            Some(option) => {
                values[option] = Some(&**words.next().with_context(|| format!("{} needs a value", word.display()))?);
            }
            None if matches!(name, Some(b"h" | b"help" | b"-help")) => {
                print_and_exit(&format!("{}\n\nUsage: {} {usage}", about(call.real), call.real.name))
            }
            None if name.is_none() && operand.is_none() => operand = Some(&**word),
            None => bail!(call.hand_on(word.display())),
        }
    }
    Ok((values, operand))
}

fn kaiju_mkbwt(call: &LinkCall) -> Result<Vec<OsString>> {
    let options = [["o", "outfilename"], ["a", "Alphabet"], ["e", "checkpoint"], ["n", "nThreads"], ["l", "length"]];
    let usage = "[-o PREFIX] [-a ALPHABET] [-e EXPONENT] [-n THREADS] [-l MILLIONS] [FASTA]";
    let (values, fasta) = parse_kaiju(call, options, usage)?;
    let [.., length] = values;
    let fasta = fasta.or(length.map(|_| "-".as_ref())).context("give the FASTA file, or -l to read standard input")?;
    let mut words = build_words("kaiju-bwt");
    let flags = ["--prefix", "--alphabet", "--sa-exponent", "--threads"].into_iter().zip(values);
    words.extend(flags.filter_map(|(flag, value)| Some(joined(flag, value?))));
    words.extend(["--".into(), fasta.into()]);
    Ok(words)
}

fn kaiju_mkfmi(call: &LinkCall) -> Result<Vec<OsString>> {
    let prefix = parse_kaiju(call, [], "PREFIX")?.1.context("give the prefix of the .bwt and the .sa file")?;
    let mut words = build_words("kaiju");
    words.extend(["--from-bwt".into(), "--device=cpu".into(), joined("--prefix", prefix), "--".into()]);
    words.extend(["bwt", "sa"].map(|ending| with_suffix(Path::new(prefix), ending).into()));
    Ok(words)
}

/// Our own command line, if `program` is the name of a classifier's builder.
pub fn translate(program: &str, arguments: &[OsString]) -> Option<Result<(Vec<OsString>, LinkCall)>> {
    let (real, translation) = LINKS.into_iter().find(|link| link.0.name == program)?;
    let call = LinkCall { real, arguments: arguments.into() };
    Some(translation(&call).map(|words| (words, call)))
}
