//! A kernel's functions, from `/proc/kallsyms`.

use super::subsystem::Subsystem;

/// A function that its name does not place is put with most of this many neighbours on each side.
const NEIGHBOURS: usize = 12;

#[derive(Debug)]
pub struct Symbol<'a> {
    pub address: u64,
    /// Without what the compiler added for a copy or a part of it, or allocation profiling did.
    pub name: &'a str,
    module: Option<&'a str>,
}

/// In the order of their addresses.
pub struct Symbols<'a>(Vec<Symbol<'a>>);

fn symbol(line: &str) -> Option<Symbol<'_>> {
    let mut words = line.split_whitespace();
    let address = u64::from_str_radix(words.next()?, 16).ok()?;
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

impl<'a> Symbols<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut symbols = Vec::from_iter(text.lines().filter_map(symbol));
        // Of several names for one address, each kernel is to get the same.
        symbols.sort_by_key(|symbol| (symbol.address, symbol.name.len(), symbol.name));
        symbols.dedup_by_key(|symbol| symbol.address);
        Self(symbols)
    }

    fn place(&self, address: u64) -> Option<usize> {
        self.0.partition_point(|symbol| symbol.address <= address).checked_sub(1)
    }

    /// The function that holds `address`.
    pub fn at(&self, address: u64) -> Option<&Symbol<'a>> {
        self.0.get(self.place(address)?)
    }

    /// The linker keeps a source file's functions together, and a folder's files.
    pub fn subsystem(&self, address: u64) -> Subsystem {
        let Some(place) = self.place(address) else { return Subsystem::Other };
        let own = &self.0[place];
        if let Some(known) = own.module.and_then(Subsystem::of_module).or(Subsystem::of(own.name)) {
            return known;
        }
        let near = &self.0[place.saturating_sub(NEIGHBOURS)..self.0.len().min(place + NEIGHBOURS)];
        let votes = Vec::from_iter(near.iter().filter_map(|other| Subsystem::of(other.name)));
        let count = |subsystem: &&Subsystem| votes.iter().filter(|vote| vote == subsystem).count();
        let winner = votes.iter().max_by_key(count).filter(|winner| count(winner) > 1);
        winner.copied().unwrap_or(Subsystem::Other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_finds_its_function_and_its_neighbours_place_it() {
        let symbols = Symbols::parse(
            "100 T blk_rq_init\n110 t __pfx_helper.isra.0\n120 t helper.isra.0\n140 T bio_put\n\
             150 d some_data\n200 T kmalloc_noprof\n900 t unheard_of\t[xfs]\n",
        );
        let found = [0x115, 0x130, 0x160, 0x210, 0x910].map(|at| symbols.at(at).unwrap().name);
        assert_eq!(found, ["blk_rq_init", "helper", "bio_put", "kmalloc", "unheard_of"]);
        assert!(symbols.at(0).is_none());
        assert_eq!(
            [0x130, 0x910].map(|address| symbols.subsystem(address)),
            [Subsystem::Block, Subsystem::FileSystem]
        );
    }
}
