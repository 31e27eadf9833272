//! A kernel image and its modules, from a Debian package or a build tree.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use iotape_traces::import::decompress;

use crate::lab::{Error, Result, cannot};

/// A kernel that a guest can boot.
#[derive(Debug)]
pub struct Kernel {
    pub(super) image: PathBuf,
    /// By name, with dashes as underscores.
    modules: BTreeMap<String, PathBuf>,
    _unpacked: Option<tempfile::TempDir>,
}

fn module_name(path: &Path) -> Option<String> {
    let (name, ending) = path.file_name()?.to_str()?.split_once(".ko")?;
    ["", ".xz", ".zst", ".gz"].contains(&ending).then(|| name.replace('-', "_"))
}

/// Copies the image and the modules into one flat folder, so that no path in the package matters.
fn unpack(package: &Path, into: &Path) -> io::Result<()> {
    let mut members = ar::Archive::new(File::open(package)?);
    while let Some(member) = members.next_entry().transpose()? {
        if !member.header().identifier().starts_with(b"data.tar") {
            continue;
        }
        for entry in tar::Archive::new(decompress(member)?).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            let name = path.file_name().unwrap_or_default();
            let kept = if name.as_encoded_bytes().starts_with(b"vmlinuz") {
                Some("vmlinuz".as_ref())
            } else {
                module_name(&path).map(|_| name)
            };
            if let Some(kept) = kept.filter(|_| entry.header().entry_type().is_file()) {
                io::copy(&mut entry, &mut File::create(into.join(kept))?)?;
            }
        }
    }
    Ok(())
}

fn find_modules(folder: &Path, found: &mut BTreeMap<String, PathBuf>) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(folder) {
        let path = entry?.into_path();
        found.extend(module_name(&path).map(|name| (name, path)));
    }
    Ok(())
}

impl Kernel {
    /// Opens a Debian package, or a kernel image with perhaps a folder of its modules. Nothing is installed.
    pub fn open(path: &Path, modules: Option<&Path>) -> Result<Self> {
        let mut magic = Vec::new();
        File::open(path)
            .and_then(|file| file.take(8).read_to_end(&mut magic))
            .map_err(cannot(format_args!("read the kernel {path:?}")))?;
        let mut kernel = Self {
            image: path.canonicalize().unwrap_or_else(|_| path.into()),
            modules: BTreeMap::new(),
            _unpacked: None,
        };
        if magic == b"!<arch>\n" {
            let unpacked = tempfile::Builder::new()
                .prefix("iotape-kernel-")
                .tempdir()
                .map_err(cannot("make a temporary folder"))?;
            unpack(path, unpacked.path())
                .and_then(|()| find_modules(unpacked.path(), &mut kernel.modules))
                .map_err(cannot(format_args!("unpack {path:?}")))?;
            kernel.image = unpacked.path().join("vmlinuz");
            kernel._unpacked = Some(unpacked);
            if !kernel.image.exists() {
                return Err(Error::Invalid(format!(
                    "{path:?} holds no vmlinuz; if it is a metapackage, download the package that it depends on"
                )));
            }
        }
        if let Some(folder) = modules {
            find_modules(folder, &mut kernel.modules)
                .map_err(cannot(format_args!("read the modules in {folder:?}")))?;
        }
        Ok(kernel)
    }

    /// Adds a module to `list`, after those that it needs. One that is not there is taken to be built in.
    pub(super) fn add_module(
        &self,
        name: &str,
        list: &mut Vec<(String, Vec<u8>)>,
        depth: u32,
    ) -> Result<()> {
        let name = name.replace('-', "_");
        let Some(path) = self
            .modules
            .get(&name)
            .filter(|_| depth < 16 && list.iter().all(|(listed, _)| *listed != name))
        else {
            return Ok(());
        };
        let mut code = Vec::new();
        let read = File::open(path).and_then(|file| decompress(file)?.read_to_end(&mut code));
        read.map_err(cannot(format_args!("read {path:?}")))?;
        // A package has no modules.dep until it is installed, but each module says what it needs.
        let needs = code
            .split(|&byte| byte == 0)
            .find_map(|text| text.strip_prefix(b"depends="))
            .unwrap_or_default();
        for needed in String::from_utf8_lossy(needs).split(',') {
            self.add_module(needed, list, depth + 1)?;
        }
        list.push((name, code));
        Ok(())
    }
}
