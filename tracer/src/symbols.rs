//! A kernel's functions, from `/proc/kallsyms`.

use std::ops::Range;

/// No function is longer. What lies further on is code that has no symbol.
const LONGEST_BYTES: u64 = 64 << 10;

/// A function of a kernel's.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Symbol<'a> {
    /// Where it begins.
    pub address: u64,
    /// Without what the compiler added for a copy or a part of it, or allocation profiling did.
    pub name: &'a str,
    /// The module that it is in, if any.
    pub module: Option<&'a str>,
}

/// A kernel's functions, by address.
#[derive(Default)]
pub struct Symbols {
    /// Each has its name in `text`, and after a tab its module's.
    entries: Vec<(u64, Range<u32>)>,
    text: String,
}

fn symbol(line: &str) -> Option<Symbol<'_>> {
    let mut words = line.split_ascii_whitespace();
    // A reader who may not know the addresses is given zeros.
    let address = u64::from_str_radix(words.next()?, 16).ok().filter(|&address| address > 0)?;
    let is_code = matches!(words.next()?, "t" | "T" | "w" | "W");
    let name = words.next()?;
    let module = words.next().map(|module| module.trim_matches(['[', ']']));
    // These mark padding and the ends of sections.
    let is_label = name.starts_with("__pfx_")
        || name.starts_with(['.', '$'])
        || name.ends_with("_text_start")
        || name.ends_with("_text_end");
    let name = name.split('.').next()?.trim_end_matches("_noprof");
    (is_code && !is_label).then_some(Symbol { address, name, module })
}

impl Symbols {
    /// From the text of `/proc/kallsyms`.
    pub fn parse(kallsyms: &str) -> Self {
        let mut all = Vec::from_iter(kallsyms.lines().filter_map(symbol));
        // Of several names for one address, each kernel is to get the same.
        all.sort_by_key(|symbol| (symbol.address, symbol.name.len(), symbol.name));
        all.dedup_by_key(|symbol| symbol.address);
        let mut symbols = Self::default();
        for Symbol { address, name, module } in all {
            let start = symbols.text.len() as u32;
            symbols.text.push_str(name);
            symbols.text.extend(module.into_iter().flat_map(|module| ["\t", module]));
            symbols.entries.push((address, start..symbols.text.len() as u32));
        }
        symbols
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn place(&self, address: u64) -> Option<usize> {
        let place = self.entries.partition_point(|entry| entry.0 <= address).checked_sub(1)?;
        (address - self.entries[place].0 < LONGEST_BYTES).then_some(place)
    }

    fn get(&self, place: usize) -> Symbol<'_> {
        let (address, ref span) = self.entries[place];
        let mut words = self.text[span.start as usize..span.end as usize].split('\t');
        Symbol { address, name: words.next().unwrap_or_default(), module: words.next() }
    }

    /// The function that holds `address`.
    pub fn at(&self, address: u64) -> Option<Symbol<'_>> {
        Some(self.get(self.place(address)?))
    }

    /// That one, and up to `reach` on each side of it.
    pub fn around(&self, address: u64, reach: usize) -> impl Iterator<Item = Symbol<'_>> {
        let near =
            move |place: usize| place.saturating_sub(reach)..self.entries.len().min(place + reach);
        self.place(address).into_iter().flat_map(near).map(|place| self.get(place))
    }
}

#[test]
fn an_address_finds_its_function_by_its_plain_name() {
    let symbols = Symbols::parse(
        "100 T blk_rq_init\n110 t __pfx_helper.isra.0\n120 t helper.isra.0\n140 T bio_put\n\
         150 d some_data\n200 T kmalloc_noprof\n900 t unheard_of\t[xfs]\n",
    );
    let found = [0x115, 0x130, 0x160, 0x210, 0x910].map(|at| symbols.at(at).unwrap().name);
    assert_eq!(found, ["blk_rq_init", "helper", "bio_put", "kmalloc", "unheard_of"]);
    assert_eq!(symbols.at(0x910).unwrap().module, Some("xfs"));
    assert!(symbols.at(0).or(symbols.at(0x90_0000)).is_none());
    assert!(Symbols::parse("0000000000000000 T hidden\n").is_empty());
}
