//! Builds a classifier's index.

use std::sync::Arc;

use anyhow::Result;

use super::request::{BuildRequest, BuildTarget};
use super::steps::{begin_unless_done, finish, listed_index};
use crate::formats::Format;
use crate::formats::format::DatabaseFormat;
use crate::formats::manifest::Manifest;
use crate::machine::Machine;
use crate::support::paths::{NewFolders, is_same_file};
use crate::support::staging::{Staging, require_space};

/// `format` is the request's only one, and `builder` is that format.
pub fn build_database(
    machine: &Arc<Machine>,
    request: &BuildRequest,
    format: Format,
    builder: &dyn DatabaseFormat,
) -> Result<()> {
    let targets = request.targets(None)?;
    let mut folders = NewFolders::default();
    let Some(replacements) = begin_unless_done(machine, request, &targets, &mut folders)? else { return Ok(()) };
    let BuildTarget { place, .. } = &targets[0];
    let fingerprint = format.fingerprint(&request.settings);
    let build = builder.read(&request.settings, machine)?;
    let source = build.source();
    let mut files = Staging::new(place, &machine.monitor);
    build.claim(&mut files)?;
    require_space(files.files.iter())?;
    build.write(machine, &files)?;

    let is_beside_source = matches!(&request.settings.sources[..], [only] if is_same_file(only, place.path()));
    let listed = listed_index(format, fingerprint, source, is_beside_source.then_some(source.checksum), &files);
    let manifest = Manifest { indexes: vec![listed], companions: Vec::new() };
    finish(&targets, replacements, vec![(manifest, files)], &machine.monitor)
}
