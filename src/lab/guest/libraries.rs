//! Finds the libraries that a program loads.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use object::elf::{DT_NEEDED, DT_RUNPATH};
use object::read::elf::{Dyn, ElfFile64};
use object::{LittleEndian, Object, ObjectSection};

use super::processor::Processor;

/// Each one's path in the guest, and here.
pub type Libraries = BTreeMap<PathBuf, PathBuf>;

/// `None` for a script.
pub fn processor_of(program: &Path) -> io::Result<Option<Processor>> {
    let mut head = Vec::new();
    File::open(program)?.take(64).read_to_end(&mut head)?;
    Ok(Processor::of_elf(&head))
}

pub fn of(program: &Path) -> io::Result<Libraries> {
    match processor_of(program) {
        Ok(Some(processor)) if processor != Processor::OWN => foreign(program, processor),
        _ => native(program),
    }
}

fn native(program: &Path) -> io::Result<Libraries> {
    // A static program makes ldd fail, and needs nothing.
    let listing = Command::new("ldd").arg(program).output()?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let paths = listing
        .lines()
        .filter_map(|line| line.split_once(" (0x"))
        .filter_map(|(front, _)| Some(&front[front.find('/')?..]));
    Ok(paths.map(|path| (path.into(), path.into())).collect())
}

/// What one file asks of the loader.
#[derive(Default)]
struct Needs {
    /// Names of libraries, and the path of the loader itself.
    files: Vec<String>,
    folders: Vec<String>,
}

fn needs(code: &[u8]) -> object::Result<Needs> {
    let elf = ElfFile64::<LittleEndian>::parse(code)?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned();
    let mut needs = Needs::default();
    if let Some(loader) = elf.section_by_name(".interp") {
        needs.files.push(text(loader.data()?));
    }
    let sections = elf.elf_section_table();
    let Some((entries, link)) = sections.dynamic(LittleEndian, code)? else { return Ok(needs) };
    let strings = sections.strings(LittleEndian, code, link)?;
    for entry in entries {
        let value = || entry.string(LittleEndian, strings).map(text);
        match entry.tag(LittleEndian) {
            DT_NEEDED => needs.files.push(value()?),
            DT_RUNPATH => needs.folders.extend(value()?.split(':').map(Into::into)),
            _ => {}
        }
    }
    Ok(needs)
}

/// `ldd` cannot run these. They are sought where Debian keeps another processor's, under any folder
/// above the program: so in an unpacked root, or else on this machine.
fn foreign(program: &Path, processor: Processor) -> io::Result<Libraries> {
    let (program, triple) = (program.canonicalize()?, format!("{processor}-linux-gnu"));
    let home = Path::new("/lib").join(&triple);
    let mut folders =
        vec![format!("lib/{triple}"), format!("usr/lib/{triple}"), format!("usr/{triple}/lib")];
    let (mut libraries, mut unread) = (Libraries::new(), vec![program.clone()]);
    while let Some(file) = unread.pop() {
        let needs = needs(&fs::read(file)?).map_err(io::Error::other)?;
        folders.extend(needs.folders.iter().map(|folder| folder.trim_start_matches('/').into()));
        for inside in needs.files.iter().map(|needed| home.join(needed)) {
            let name = inside.file_name().unwrap_or_default();
            let under = |root: &Path| {
                folders.iter().map(|own| root.join(own).join(name)).find(|path| path.is_file())
            };
            let found = program.ancestors().find_map(under).ok_or_else(|| {
                io::Error::other(format!(
                    "{program:?} needs {name:?} for {processor}; install it in /usr/{triple}/lib, or link statically"
                ))
            })?;
            if libraries.insert(inside, found.clone()).is_none() {
                unread.push(found);
            }
        }
    }
    Ok(libraries)
}
