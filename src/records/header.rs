//! The SAM header and the read group.

use std::io::Write;

use anyhow::{Context, Result, ensure};

use crate::formats::bwa::annotations::Annotations;
use crate::support::on_one_line;

#[derive(Clone)]
pub struct ReadGroup {
    line: String,
    pub id: String,
}

impl ReadGroup {
    /// Parses `-r`, in which `\t` stands for a tab.
    pub fn parse(text: &str) -> Result<ReadGroup> {
        ensure!(!text.contains('\t'), r"a read group cannot hold a real tab; write \t, in single quotes");
        let mut line = String::new();
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            line.push(match (character == '\\').then(|| characters.next()) {
                None => character,
                Some(Some('t')) => '\t',
                Some(Some('\\')) => '\\',
                Some(Some('n' | 'r')) => '\n',
                // bwa drops an escape that it does not know.
                Some(_) => continue,
            });
        }
        ensure!(
            line.chars().all(|character| character == '\t' || !character.is_control()),
            "a read group cannot hold a line break or another control character"
        );
        let fields = line
            .strip_prefix("@RG\t")
            .context(r"a read group starts with '@RG\t', as in '@RG\tID:lane1\tSM:sample'")?;
        let id =
            fields.split('\t').find_map(|field| field.strip_prefix("ID:")).filter(|id| (1..256).contains(&id.len()));
        let id = id.context("a read group needs an ID field of 1 to 255 bytes")?.into();
        Ok(ReadGroup { line, id })
    }
}

pub fn header_text(annotations: &Annotations, read_group: Option<&ReadGroup>, command_line: &str) -> Result<Vec<u8>> {
    let mut text = b"@HD\tVN:1.5\tSO:unsorted\tGO:query\n".to_vec();
    for contig in annotations.contigs.iter() {
        text.extend_from_slice(b"@SQ\tSN:");
        text.extend_from_slice(contig.title);
        writeln!(
            text,
            "\tLN:{}{}",
            contig.length,
            if annotations.alternates.contains(contig.title) { "\tAH:*" } else { "" }
        )?;
    }
    if let Some(read_group) = read_group {
        writeln!(text, "{}", read_group.line)?;
    }
    let command_line = on_one_line(command_line);
    writeln!(text, "@PG\tID:bwtsw-gpu\tPN:bwtsw-gpu\tVN:{}\tCL:{command_line}", env!("CARGO_PKG_VERSION"))?;
    Ok(text)
}
