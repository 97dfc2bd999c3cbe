//! Parses the command line. Help and errors use the name that the program was called by.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgMatches, CommandFactory};

use super::arguments::Arguments;
use super::process;
use super::real_tool::LinkCall;

/// Lets a numeric flag take a value such as -3, so that the error names the value and not an unknown flag.
fn with_negative_values(argument: Arg) -> Arg {
    let is_number = argument
        .get_value_names()
        .is_some_and(|names| ["INT", "INT[,INT]", "NUM", "N", "FLOAT", "SIZE"].contains(&names[0].as_str()));
    if is_number { argument.allow_negative_numbers(true) } else { argument }
}

pub fn parser() -> clap::Command {
    Arguments::command()
        .bin_name("bwtsw-gpu")
        .mut_args(with_negative_values)
        .mut_subcommands(|command| command.mut_args(with_negative_values))
}

/// The flag that someone who is used to `bwa mem` or samtools probably meant.
fn meant_flag(error: &clap::Error, command: &clap::Command) -> Option<&'static str> {
    let has = |flag, id: &str| {
        command.get_arguments().any(|argument| argument.get_short() == Some(flag) && argument.get_id() == id)
    };
    let given = error.get(ContextKind::InvalidArg)?.to_string();
    let is_a_name = error.get(ContextKind::InvalidValue).is_none_or(|value| value.to_string().parse::<f64>().is_err());
    match given.split(' ').next()? {
        "-o" | "--max-occurrences" if is_a_name && has('f', "output") => Some("-f names the output here"),
        "-R" if is_a_name && has('r', "read_group") => Some("-r gives the read group here"),
        _ => None,
    }
}

/// Prints `text`, which is help or an error, and exits. A link first tries to hand on a command line that it cannot read.
pub fn exit_with(error: &clap::Error, text: String, link: Option<&LinkCall>) -> ! {
    if !error.use_stderr() {
        let _ = std::io::stdout().write_all(text.as_bytes());
        std::process::exit(0);
    }
    let reason = error.render().to_string();
    let reason = reason.lines().next().unwrap_or_default().trim_start_matches("error: ");
    let may_suit_real_tool = error.kind() != ErrorKind::MissingRequiredArgument;
    if let Some(failure) = link.filter(|_| may_suit_real_tool).and_then(|link| link.try_hand_on(reason)) {
        process::exit(1, &failure.to_string());
    }
    let _ = std::io::stderr().write_all(text.as_bytes());
    // The real tools exit with 1 after their usage.
    std::process::exit(if link.is_some() { 1 } else { error.exit_code() })
}

/// `called` is how the user spelt the program and the command, if that was not as `words` have them.
pub fn parse(words: &[OsString], called: Option<String>, link: Option<&LinkCall>) -> ArgMatches {
    parser().try_get_matches_from(words).unwrap_or_else(|error| {
        let is_terminal =
            if error.use_stderr() { std::io::stderr().is_terminal() } else { std::io::stdout().is_terminal() };
        let coloured = is_terminal && std::env::var_os("NO_COLOR").is_none();
        let mut text = if coloured { error.render().ansi().to_string() } else { error.render().to_string() };
        let parser = parser();
        if let Some((word, command)) = words.iter().skip(1).find_map(|word| Some((word, parser.find_subcommand(word)?)))
        {
            let called = called.unwrap_or_else(|| format!("bwtsw-gpu {}", word.display()));
            text = text.replace(&format!("bwtsw-gpu {}", command.get_name()), &called);
            if let Some(tip) = meant_flag(&error, command) {
                text = text.replacen('\n', &format!("\n\n  tip: {tip}\n"), 1);
            }
        }
        exit_with(&error, text, link)
    })
}
