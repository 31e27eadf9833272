//! What the releases wrote.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// The commit of each, which names its folder.
pub const RELEASES: [&str; 2] = ["b81d83b", "4acb792"];

pub fn path(release: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(release).join(name)
}

pub fn text(release: &str, name: &str) -> String {
    std::fs::read_to_string(path(release, name)).unwrap()
}

/// Asserts that `actual` has every key that a release's output had, with the same type. Only the
/// keys in `unknown` may be `null` where the release had a value.
pub fn assert_shape(command: &str, actual: &Value, unknown: &[&str]) {
    let name = format!("shapes/{command}.json");
    let releases = Vec::from_iter(RELEASES.iter().filter(|release| path(release, &name).exists()));
    assert!(actual.is_object() && !releases.is_empty());
    for release in releases {
        assert_shape_in(release, command, actual, unknown);
    }
}

/// The same, for one release.
pub fn assert_shape_in(release: &str, command: &str, actual: &Value, unknown: &[&str]) {
    let shape = serde_json::from_str(&text(release, &format!("shapes/{command}.json"))).unwrap();
    assert_fits(&shape, actual, unknown, command);
}

fn assert_fits(shape: &Value, actual: &Value, unknown: &[&str], place: &str) {
    match (shape, actual) {
        (Value::Null, _) => {}
        (Value::Object(keys), Value::Object(actual)) => {
            for (key, shape) in keys {
                let place = format!("{place}.{key}");
                let value = actual.get(key).unwrap_or_else(|| panic!("{place} is gone"));
                if !value.is_null() || !unknown.contains(&key.as_str()) {
                    assert_fits(shape, value, unknown, &place);
                }
            }
        }
        (Value::Array(shapes), Value::Array(items)) => {
            for (shape, item) in shapes.iter().cycle().zip(items) {
                assert_fits(shape, item, unknown, place);
            }
        }
        _ => assert!(
            std::mem::discriminant(shape) == std::mem::discriminant(actual),
            "{place} was like {shape}, and is {actual}"
        ),
    }
}
