//! Numbers and names as people read and write them.

use std::borrow::Cow;
use std::fmt::Write;

/// `value` to three significant digits, or whole if it is larger.
pub fn number(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 99.95 || size == 0.0 => 0,
        size if size >= 9.995 => 1,
        size if size >= 0.0995 => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

/// Nanoseconds in the unit that suits them: `84.2 µs`, `1.50 s`.
pub fn duration(ns: u64) -> String {
    const UNITS: [(f64, f64, &str); 6] = [
        (1e3, 999.5, "µs"),
        (1e6, 999.5, "ms"),
        (1e9, 120.0, "s"),
        (60e9, 120.0, "min"),
        (3600e9, 48.0, "h"),
        (86400e9, f64::INFINITY, "days"),
    ];
    let unit = UNITS.iter().find(|(size, most, _)| ns as f64 / size < *most);
    match unit {
        Some((size, _, name)) if ns >= 1000 => format!("{} {name}", number(ns as f64 / size)),
        _ => format!("{ns} ns"),
    }
}

/// Nanoseconds since 1970 as a date in UTC: `2026-03-01T14:05:09.120Z`.
pub fn date(unix_ns: u64) -> String {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_nanos(unix_ns);
    humantime::format_rfc3339_millis(time).to_string()
}

/// Bytes in binary units: `512 B`, `4 KiB`, `1.50 GiB`.
pub fn bytes(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = bytes.max(1).ilog2() / 10;
    let (size, name) = (1 << (10 * power), UNITS[power as usize]);
    if bytes.is_multiple_of(size) {
        format!("{} {name}", bytes / size)
    } else {
        format!("{} {name}", number(bytes as f64 / size as f64))
    }
}

/// Reads a duration with its unit, such as `1.5ms` or `84.2 µs`.
pub fn parse_duration(text: &str) -> Option<std::time::Duration> {
    // humantime would join `1 5ms` into 15 ms.
    let words = Vec::from_iter(text.split_whitespace());
    let is_numeral = |own: char| own.is_ascii_digit() || own == '.';
    if words.windows(2).any(|pair| pair[0].ends_with(is_numeral) && pair[1].starts_with(is_numeral))
    {
        return None;
    }
    let parsed = humantime::parse_duration(&text.replace(['µ', 'μ'], "u")).ok();
    parsed.filter(|duration| duration.as_secs() < 1 << 30)
}

/// Reads a size. `K`, `M`, `G` and `T` are binary, as in fio, unless spelled `kB`, `MB`, `GB` or `TB`.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) =
        lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let power = |prefix: &str| {
        ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix).map(|power| power as i32)
    };
    let multiple = match unit.strip_suffix("ib").or(power(unit).map(|_| unit)) {
        Some(prefix) => 1024_f64.powi(power(prefix)?),
        None => 1000_f64.powi(power(unit.strip_suffix('b')?)?),
    };
    let bytes = number.trim().parse::<f64>().ok()? * multiple;
    (1.0..9e18).contains(&bytes).then_some(bytes as u64)
}

/// A whole number with its thousands apart: `1,234,567`.
pub fn count(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// A rate: whole from 100 up, with three significant digits below that.
pub fn rate(per_second: f64) -> String {
    if per_second < 100.0 { number(per_second) } else { count(per_second.round() as u64) }
}

/// A count and its noun: `1 request`, `2 requests`.
pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `text` with every character that could steer a terminal, or reorder what is around it,
/// written as `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_unicode()) } else { safe.push(c) }
    }
    safe.into()
}

/// Whether [`printable`] escapes this character.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// A name from the kernel or a file, with bytes that are not UTF-8 written as `\xNN`.
pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::new();
    for part in bytes.utf8_chunks() {
        text.push_str(part.valid());
        for byte in part.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// [`printable`] text of at most `most` characters, with its middle left out if need be.
pub fn shortened(text: &str, most: usize) -> String {
    let chars: Vec<char> = printable(text).chars().collect();
    if chars.len() <= most {
        return chars.into_iter().collect();
    }
    let head = most / 3;
    let tail = most.saturating_sub(head + 1);
    chars[..head].iter().chain(&['…']).chain(&chars[chars.len() - tail..]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_change_where_rounding_would_show_a_thousand() {
        let shown = [0, 999, 1000, 84_210, 999_600, 1_500_000_000, 604_800_000_000_000];
        let expected = ["0 ns", "999 ns", "1.00 µs", "84.2 µs", "1.00 ms", "1.50 s", "7.00 days"];
        assert_eq!(shown.map(duration), expected);
        assert_eq!([0, 512, 4096, 3 << 29].map(bytes), ["0 B", "512 B", "4 KiB", "1.50 GiB"]);
        assert_eq!(count(1_002_003), "1,002,003");
    }

    #[test]
    fn hostile_names_become_plain_text() {
        assert_eq!(printable("a\x1b[2J\u{202e}é\n"), "a\\u{1b}[2J\\u{202e}é\\u{a}");
        assert_eq!(from_bytes(b"caf\xe9"), "caf\\xe9");
        assert_eq!(shortened("/var/lib/mysql/ibdata1", 12), "/var…ibdata1");
    }
}
