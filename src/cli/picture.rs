use std::path::Path;

use anyhow::{Result, bail};
use iotape::lab::Output;
use iotape_plot::Page;
use iotape_traces::Privacy;

fn is_svg(path: &Path) -> Result<bool> {
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "svg" => Ok(true),
        Some(extension) if extension != "png" => {
            bail!("cannot draw {path:?}; give -o a name that ends in .png or .svg")
        }
        _ => Ok(false),
    }
}

/// Fails early for a name that `save` would refuse.
pub fn check(path: &Path) -> Result<()> {
    is_svg(path).map(drop)
}

pub fn save(page: &Page, path: &Path, privacy: Privacy) -> Result<()> {
    let bytes = if is_svg(path)? { page.svg().into_bytes() } else { page.png()? };
    Ok(Output::write(path, &bytes, privacy)?)
}
