//! What the first release wrote.

use std::path::{Path, PathBuf};

use serde_json::Value;

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(name)
}

pub fn text(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

/// Asserts that `actual` has every key that the release's output had, with the same type.
pub fn assert_shape(command: &str, actual: &Value) {
    let shape = serde_json::from_str(&text(&format!("shapes/{command}.json"))).unwrap();
    assert!(actual.is_object());
    assert_fits(&shape, actual, command);
}

fn assert_fits(shape: &Value, actual: &Value, place: &str) {
    match (shape, actual) {
        (Value::Null, _) | (_, Value::Null) => {}
        (Value::Object(keys), Value::Object(actual)) => {
            for (key, shape) in keys {
                let place = format!("{place}.{key}");
                assert_fits(
                    shape,
                    actual.get(key).unwrap_or_else(|| panic!("{place} is gone")),
                    &place,
                );
            }
        }
        (Value::Array(shapes), Value::Array(items)) => {
            for (shape, item) in shapes.iter().cycle().zip(items) {
                assert_fits(shape, item, place);
            }
        }
        _ => assert_eq!(std::mem::discriminant(shape), std::mem::discriminant(actual), "{place}"),
    }
}
