//! The system's fonts, for the characters that the embedded one lacks.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use ab_glyph::{Font, FontRef, FontVec};

/// A character that no font has costs a look at them all, and a name can hold thousands.
const MOST_MISSES: usize = 64;

struct Library {
    system: fontdb::Database,
    loaded: Vec<Arc<FontVec>>,
    missing: HashSet<char>,
}

static LIBRARY: LazyLock<Mutex<Library>> = LazyLock::new(|| {
    let mut system = fontdb::Database::new();
    system.load_system_fonts();
    Mutex::new(Library { system, loaded: Vec::new(), missing: HashSet::new() })
});

fn draws(font: &impl Font, character: char) -> bool {
    let glyph = font.glyph_id(character);
    glyph.0 != 0 && font.outline(glyph).is_some()
}

/// A font that has an outline for it.
pub fn font_for(character: char) -> Option<Arc<FontVec>> {
    let mut library = LIBRARY.lock().unwrap_or_else(PoisonError::into_inner);
    let Library { system, loaded, missing } = &mut *library;
    if let Some(font) = loaded.iter().find(|font| draws(&***font, character)) {
        return Some(Arc::clone(font));
    }
    if missing.len() == MOST_MISSES || missing.contains(&character) {
        return None;
    }
    let mut faces = Vec::from_iter(system.faces());
    let slant = |face: &fontdb::FaceInfo| face.style != fontdb::Style::Normal;
    faces.sort_by_key(|&face| (slant(face), face.weight.0.abs_diff(400), &face.post_script_name));
    let load = |bytes: &[u8], index| {
        FontRef::try_from_slice_and_index(bytes, index)
            .ok()
            .filter(|font| draws(font, character))?;
        FontVec::try_from_vec_and_index(bytes.into(), index).ok().map(Arc::new)
    };
    let found = faces.iter().find_map(|face| system.with_face_data(face.id, load).flatten());
    match &found {
        Some(font) => loaded.push(Arc::clone(font)),
        None => _ = missing.insert(character),
    }
    found
}
