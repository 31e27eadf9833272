//! Opens a path as a trace, importing it first if need be.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use super::{Input, Options, Report, import, siblings};
use crate::{Error, Privacy, Result, Trace, text};

/// Opens a trace, or anything that can be imported as one.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Opener {
    /// Passes over a trace's damaged chunks.
    pub salvage: bool,
    /// How to import what is not a trace.
    pub import: Options,
}

/// A trace, and how it came to be one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Opened {
    /// If it was imported, it lies in a temporary file.
    pub trace: Trace,
    /// What the import did, if there was one.
    pub imported: Option<Report>,
}

impl Opener {
    /// `-` is standard input. Errors name the path.
    pub fn open(&self, path: &Path) -> Result<Opened> {
        let opened = self.read(path)?;
        Ok(Opened { trace: opened.trace.with_privacy(privacy_of(path)), ..opened })
    }

    fn read(&self, path: &Path) -> Result<Opened> {
        let name = text::printable(&path.to_string_lossy()).into_owned();
        if !path.is_file() && !siblings(path).is_empty() {
            return self.imported(Input::open_all(&[path.into()])?);
        }
        let file = rereadable(path, &name)?;
        let opened = match self.salvage {
            true => Trace::salvage_file(file.try_clone()?),
            false => Trace::from_file(file.try_clone()?),
        };
        let has_siblings = siblings(path).len() > 1;
        let inputs = match opened {
            Ok(trace) => return Ok(Opened { trace, imported: None }),
            // A CPU that saw no I/O leaves blktrace an empty file.
            Err(Error::Foreign | Error::Empty) if has_siblings => Input::open_all(&[path.into()])?,
            Err(Error::Foreign) => vec![Input::new(&name, file)],
            Err(error) => return Err(error.at(name)),
        };
        self.imported(inputs)
    }

    fn imported(&self, inputs: Vec<Input>) -> Result<Opened> {
        let converted = tempfile::tempfile()?;
        let report = import(inputs, &self.import, &converted)?;
        Ok(Opened { trace: Trace::from_file(converted)?, imported: Some(report) })
    }
}

/// That of an input, with the other CPUs' files that it brings in. `-` is standard input.
pub fn privacy_of(path: &Path) -> Privacy {
    let siblings = siblings(path);
    let own = if path.as_os_str() == "-" { "/dev/stdin".as_ref() } else { path };
    let own = (siblings.is_empty() || own.exists()).then(|| own.to_owned());
    Privacy::of_paths(siblings.into_iter().chain(own))
}

/// A trace is read more than once, so what comes through a pipe is kept.
fn rereadable(path: &Path, name: &str) -> Result<File> {
    if path.is_dir() {
        return Err(Error::Folder(name.to_string()));
    }
    let mut file = File::open(if name == "-" { "/dev/stdin".as_ref() } else { path })
        .map_err(|cause| Error::Open { name: name.to_string(), cause })?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut kept = tempfile::tempfile()?;
    io::copy(&mut file, &mut kept)
        .map_err(|error| Error::from(error).at(format!("cannot read {name}")))?;
    kept.rewind()?;
    Ok(kept)
}
