//! What files of one kind have in common, and threads of one role.

/// Fewer than this are no group, and keep their own names.
pub const LEAST_GROUP: usize = 4;

fn without_numbers(text: &str) -> String {
    let mut pattern = String::new();
    for character in text.chars() {
        if !character.is_ascii_digit() {
            pattern.push(character);
        } else if !pattern.ends_with('*') {
            pattern.push('*');
        }
    }
    pattern
}

fn name_pattern(name: &str) -> String {
    let is_number = name.chars().all(|own| own.is_ascii_hexdigit() || "-_.".contains(own))
        && name.chars().any(|own| own.is_ascii_digit());
    if is_number { "*".into() } else { without_numbers(name) }
}

/// `.sst`, of a name that ends in a short word after a dot.
pub fn suffix(path: &str) -> Option<&str> {
    let name = path.rsplit('/').next()?;
    let suffix = &name[name.rfind('.').filter(|&dot| dot > 0)?..];
    let word = &suffix[1..];
    let is_word = word.starts_with(|own: char| own.is_ascii_alphabetic())
        && word.chars().all(|own| own.is_ascii_alphanumeric());
    (is_word && word.len() <= 8).then_some(suffix)
}

/// `/db/*.sst`, `/db/pg_wal/*`, `/db/ib_logfile*`.
pub fn file(path: &str) -> String {
    let mut parts = Vec::from_iter(path.split('/').map(String::from));
    // Numbers higher up are more likely to be a volume's or an instance's.
    for part in parts.iter_mut().rev().take(2) {
        *part = name_pattern(part);
    }
    if let Some((suffix, name)) = suffix(path).zip(parts.last_mut()) {
        *name = format!("*{suffix}");
    }
    parts.join("/")
}

/// `rocksdb:low*`.
pub fn role(thread_name: &str) -> String {
    without_numbers(thread_name)
}

#[test]
fn files_of_a_kind_share_a_pattern() {
    for (path, pattern) in [
        ("/mnt/disk2/db/000123.sst", "/mnt/disk2/db/*.sst"),
        ("/db/shop/orders.ibd", "/db/shop/*.ibd"),
        ("/db/pg_wal/00000001000000000000000A", "/db/pg_wal/*"),
        ("/db/base/16384/2619.1", "/db/base/*/*"),
        ("/db/ib_logfile0", "/db/ib_logfile*"),
        ("/db/.hidden", "/db/.hidden"),
    ] {
        assert_eq!(file(path), pattern);
    }
    assert_eq!(role("rocksdb:low12"), "rocksdb:low*");
}
