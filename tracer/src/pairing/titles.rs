//! Chooses between a thread's name and its process's title.

/// `first_argument` is a title if the program has written words over it, as PostgreSQL and nginx do.
pub fn best_name<'a>(name: &'a [u8], first_argument: &'a [u8]) -> &'a [u8] {
    // Some titles are the whole command line, whose options may hold a password.
    let options = first_argument.windows(2).position(|pair| pair == b" -");
    let title = first_argument[..options.unwrap_or(first_argument.len())].trim_ascii();
    let is_path = title.starts_with(b"/") || title.starts_with(b".");
    if title.contains(&b' ') && !is_path { title } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_is_taken_and_a_path_is_not() {
        for (name, argument, expected) in [
            ("postgres", "postgres: checkpointer ", "postgres: checkpointer"),
            ("nginx", "nginx: worker process", "nginx: worker process"),
            ("postgres", "/usr/lib/postgresql/15/bin/postgres", "postgres"),
            ("server", "/opt/my tools/server", "server"),
            ("perl", "backup job --password=secret", "backup job"),
            ("mysql", "mysql -psecret", "mysql"),
            ("bash", "-bash", "bash"),
            ("dd", "", "dd"),
        ] {
            assert_eq!(best_name(name.as_bytes(), argument.as_bytes()), expected.as_bytes());
        }
    }
}
