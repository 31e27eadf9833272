//! A kernel image and its modules, from a Debian package or a build tree.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::lab::{Error, Result, cannot};

/// A kernel that a guest can boot.
#[derive(Debug)]
pub struct Kernel {
    pub(super) image: PathBuf,
    /// By name, with dashes as underscores.
    modules: BTreeMap<String, PathBuf>,
    _unpacked: Option<tempfile::TempDir>,
}

fn decompressed<'a>(name: &[u8], stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match name.rsplit(|&byte| byte == b'.').next() {
        Some(b"xz") => Box::new(liblzma::read::XzDecoder::new(stream)),
        Some(b"zst") => Box::new(zstd::Decoder::new(stream)?),
        Some(b"gz") => Box::new(flate2::read::GzDecoder::new(stream)),
        _ => Box::new(stream),
    })
}

fn module_name(path: &Path) -> Option<String> {
    let (name, ending) = path.file_name()?.to_str()?.split_once(".ko")?;
    ["", ".xz", ".zst", ".gz"].contains(&ending).then(|| name.replace('-', "_"))
}

/// Copies the image and the modules into one flat folder, so that no path in the package matters.
fn unpack(package: &Path, into: &Path) -> io::Result<()> {
    let mut members = ar::Archive::new(File::open(package)?);
    while let Some(member) = members.next_entry().transpose()? {
        let name = member.header().identifier().to_vec();
        if !name.starts_with(b"data.tar") {
            continue;
        }
        for entry in tar::Archive::new(decompressed(&name, member)?).entries()? {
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
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            find_modules(&entry.path(), found)?;
        } else {
            found.extend(module_name(&entry.path()).map(|name| (name, entry.path())));
        }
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
            (kernel.image, kernel._unpacked) = (unpacked.path().join("vmlinuz"), Some(unpacked));
            if !kernel.image.exists() {
                return Err(Error::Invalid(format!(
                    "{path:?} holds no vmlinuz; if it is a metapackage, download the package that it depends on"
                )));
            }
        }
        modules.into_iter().try_for_each(|folder| {
            find_modules(folder, &mut kernel.modules)
                .map_err(cannot(format_args!("read the modules in {folder:?}")))
        })?;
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
        let read = File::open(path).and_then(|file| {
            decompressed(path.as_os_str().as_encoded_bytes(), file)?.read_to_end(&mut code)
        });
        read.map_err(cannot(format_args!("read {path:?}")))?;
        // A package has no modules.dep until it is installed, but each module says what it needs.
        let needs = code
            .split(|&byte| byte == 0)
            .find_map(|text| text.strip_prefix(b"depends="))
            .unwrap_or_default();
        String::from_utf8_lossy(needs)
            .split(',')
            .try_for_each(|needed| self.add_module(needed, list, depth + 1))?;
        list.push((name, code));
        Ok(())
    }
}
