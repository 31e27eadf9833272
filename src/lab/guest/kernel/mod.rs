//! A kernel image and its modules, however they were packed.

mod contents;
mod image;
mod package;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use iotape_traces::import::decompress;

use self::contents::Contents;
use self::image::Image;
use super::processor::Processor;
use crate::lab::{Error, Result, cannot};

const LONGEST_CHAIN: u32 = 16;

/// A kernel that a guest can boot.
#[derive(Debug)]
pub struct Kernel {
    image: Image,
    contents: Contents,
}

/// Each value of a field of a module's `.modinfo`.
fn module_info<'a>(code: &'a [u8], field: &'a str) -> impl Iterator<Item = &'a str> {
    let strings = code.split(|&byte| byte == 0);
    let values =
        strings.filter_map(move |text| text.strip_prefix(field.as_bytes())?.strip_prefix(b"="));
    values.filter_map(|value| std::str::from_utf8(value).ok())
}

/// The image of an installed release, if `name` is one and no file.
fn installed(name: &Path) -> Option<PathBuf> {
    let release = name.to_str().filter(|release| !release.contains('/') && !name.exists())?;
    let places = [format!("/boot/vmlinuz-{release}"), format!("/lib/modules/{release}/vmlinuz")];
    places.into_iter().map(PathBuf::from).find(|image| image.exists())
}

/// Where an installed image has its modules: around it, or under the root whose `boot` it is in.
fn installed_modules(image: &Image) -> Option<PathBuf> {
    let (folder, release) = (image.path.parent()?, image.release.as_ref()?);
    if folder.ends_with(Path::new("modules").join(release)) {
        return Some(folder.into());
    }
    let root = folder.parent().filter(|_| folder.ends_with("boot"))?;
    let places = ["lib/modules", "usr/lib/modules"].map(|own| root.join(own).join(release));
    places.into_iter().find(|modules| modules.is_dir())
}

fn only_image(path: &Path, images: &[Image]) -> Result<Image> {
    let releases = BTreeSet::from_iter(images.iter().filter_map(|image| image.release.as_deref()));
    if releases.len() > 1 {
        return Err(Error::SeveralKernels(
            path.into(),
            releases.into_iter().map(Into::into).collect(),
        ));
    }
    images.first().cloned().ok_or_else(|| Error::NoImage(path.into()))
}

impl Kernel {
    /// Opens a kernel whose modules may be in several packages or folders. Nothing is installed.
    ///
    /// `path` is an image, a Debian package, an rpm, a tarball, a folder or an installed release.
    pub fn open(path: &Path, modules: &[PathBuf]) -> Result<Self> {
        let path = &installed(path).unwrap_or_else(|| path.into());
        let mut contents = Contents::default();
        if !contents.add(path).map_err(cannot(format_args!("read the kernel {path:?}")))? {
            return Err(Error::NotKernel(path.clone()));
        }
        let image = only_image(path, &contents.images)?;
        let own = installed_modules(&image).filter(|_| contents.modules.is_empty());
        for part in own.as_deref().into_iter().chain(modules.iter().map(PathBuf::as_path)) {
            if !contents.add(part).map_err(cannot(format_args!("read the modules in {part:?}")))? {
                return Err(Error::NoModules(part.into()));
            }
        }
        Ok(Self { image, contents })
    }

    /// What QEMU is given to boot.
    pub fn image(&self) -> io::Result<impl Read> {
        image::unpacked(&self.image.path)
    }

    pub(super) fn processor(&self) -> Processor {
        self.image.processor
    }

    /// A module's code: the last of that name that was built for this release. Failing that the last of all, since a
    /// kernel with symbol versions accepts other releases' modules.
    pub fn module(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let mut foreign = None;
        for path in self.contents.modules.get(name).into_iter().flatten().rev() {
            let mut code = Vec::new();
            let read = File::open(path).and_then(|file| decompress(file)?.read_to_end(&mut code));
            read.map_err(cannot(format_args!("read the module {name} in {path:?}")))?;
            if module_info(&code, "vermagic").flat_map(|magic| magic.split(' ')).next()
                == self.image.release.as_deref()
            {
                return Ok(Some(code));
            }
            foreign.get_or_insert(code);
        }
        Ok(foreign)
    }

    /// Whether a driver is known to be neither built in nor among its modules.
    pub(crate) fn lacks(&self, driver: &str) -> bool {
        !self.contents.modules.contains_key(driver) && self.image.mentions(driver) == Some(false)
    }

    /// The accelerators that udev would load, each with the patterns of the CPUs that it is for.
    pub(super) fn cpu_modules(&self) -> Result<Vec<(&str, Vec<String>)>> {
        let mut found = Vec::new();
        for name in &self.contents.accelerators {
            let code = self.module(name)?.unwrap_or_default();
            let aliases = module_info(&code, "alias").filter(|alias| alias.starts_with("cpu:"));
            let aliases = Vec::from_iter(aliases.map(String::from));
            if !aliases.is_empty() {
                found.push((name.as_str(), aliases));
            }
        }
        Ok(found)
    }

    /// Adds a module to `list`, after those that it needs. One that is not there is taken to be built in.
    pub(super) fn add_module(
        &self,
        name: &str,
        list: &mut Vec<(String, Vec<u8>)>,
        depth: u32,
    ) -> Result<()> {
        let name = name.replace('-', "_");
        if depth == LONGEST_CHAIN || list.iter().any(|(listed, _)| *listed == name) {
            return Ok(());
        }
        let Some(code) = self.module(&name)? else { return Ok(()) };
        // A package has no modules.dep until it is installed, but each module says what it needs.
        for needed in module_info(&code, "depends").flat_map(|names| names.split(',')) {
            self.add_module(needed, list, depth + 1)?;
        }
        list.push((name, code));
        Ok(())
    }
}
