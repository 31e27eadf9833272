//! Finds the images and the modules in files and folders.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use iotape_replay::TemporaryFolder;

use super::image::Image;
use super::package::Package;

const BUILT_IMAGES: [&str; 2] = ["arch/x86/boot/bzImage", "arch/arm64/boot/Image"];

#[derive(Debug, Default)]
pub struct Contents {
    pub images: Vec<Image>,
    /// By name, with dashes as underscores, in the order that they were found.
    pub modules: BTreeMap<String, Vec<PathBuf>>,
    /// Those that may do a checksum or a cipher with a CPU's own instructions.
    pub accelerators: BTreeSet<String>,
    unpacked: Vec<TemporaryFolder>,
}

enum Part {
    Image,
    Module { name: String, may_accelerate: bool },
}

impl Part {
    fn named(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        // Debugging symbols go under the names of the files that they describe.
        if path.ancestors().any(|folder| folder.ends_with("lib/debug")) {
            return None;
        }
        if let Some((module, "" | ".xz" | ".zst" | ".gz")) = name.split_once(".ko") {
            let is_under = |folder: &str| path.ancestors().any(|own| own.ends_with(folder));
            let may_accelerate = module.starts_with("crc")
                || ["x86/crypto", "x86/lib", "arm64/crypto", "arm64/lib", "lib/crc", "lib/crypto"]
                    .into_iter()
                    .any(is_under);
            return Some(Self::Module { name: module.replace('-', "_"), may_accelerate });
        }
        ["vmlinuz", "bzImage", "Image"]
            .iter()
            .any(|own| name.starts_with(own))
            .then_some(Self::Image)
    }
}

impl Contents {
    /// Takes in an image, a package or a folder. `false` if it is none of those.
    pub fn add(&mut self, path: &Path) -> io::Result<bool> {
        if path.is_dir() {
            self.add_folder(path)?;
        } else if let Some(image) = Image::at(path)? {
            self.images.push(image);
        } else if let Some(package) = Package::at(path)? {
            self.unpack(package, path)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn add_part(&mut self, part: Part, path: PathBuf) -> io::Result<()> {
        match part {
            Part::Module { name, may_accelerate } => {
                self.accelerators.extend(may_accelerate.then(|| name.clone()));
                self.modules.entry(name).or_default().push(path);
            }
            Part::Image => self.images.extend(Image::at(&path)?),
        }
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path) -> io::Result<()> {
        // A build tree may also hold older images, staged for packages.
        let built =
            BUILT_IMAGES.iter().map(|image| folder.join(image)).find(|image| image.exists());
        let mut parts = Vec::from_iter(built.clone().map(|image| (Part::Image, image)));
        for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
            let entry = entry?;
            match Part::named(entry.path()) {
                Some(Part::Image) if built.is_some() || !entry.file_type().is_file() => {}
                part => parts.extend(part.map(|part| (part, entry.into_path()))),
            }
        }
        if parts.is_empty() {
            return self.add_packages_in(folder);
        }
        parts.into_iter().try_for_each(|(part, path)| self.add_part(part, path))
    }

    fn add_packages_in(&mut self, folder: &Path) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|ending| ending == "deb" || ending == "rpm") {
                self.add(&path)?;
            }
        }
        Ok(())
    }

    /// Each file is kept under a number, so that no path in the package matters.
    fn unpack(&mut self, package: Package, path: &Path) -> io::Result<()> {
        let folder = TemporaryFolder::new(&std::env::temp_dir(), "iotape-kernel-")?;
        let mut numbers = 0..;
        package.read(path, &mut |name, content| {
            let Some((part, number)) = Part::named(name).zip(numbers.next()) else { return Ok(()) };
            let kept = folder.path().join(number.to_string());
            io::copy(content, &mut File::create(&kept)?)?;
            self.add_part(part, kept)
        })?;
        self.unpacked.push(folder);
        Ok(())
    }
}
