//! Finds source files that import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use petgraph::graphmap::DiGraphMap;
use syn::visit::Visit;

const ROOTS: [&str; 7] = [
    "plot/src/lib.rs",
    "replay/src/lib.rs",
    "src/cli/main.rs",
    "src/lib.rs",
    "tracer/src/lib.rs",
    "traces/src/lib.rs",
    "xtask/src/main.rs",
];

/// A path such as `crate::plan::Plan`, by its parts.
type Name = Vec<String>;

/// One file.
#[derive(Default)]
struct Module {
    file: PathBuf,
    children: Vec<String>,
    /// What each `use` calls a thing, and where it takes it from.
    imports: BTreeMap<String, Name>,
    /// Every path that its code mentions. To re-export a thing is not to depend on it.
    mentions: BTreeSet<Name>,
}

impl Module {
    fn import(&mut self, mut prefix: Name, tree: &syn::UseTree) {
        let (name, alias) = match tree {
            syn::UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.import(prefix, &path.tree);
            }
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.import(prefix.clone(), item);
                }
                return;
            }
            syn::UseTree::Glob(_) => return,
            syn::UseTree::Name(name) => (&name.ident, &name.ident),
            syn::UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        if name != "self" {
            prefix.push(name.to_string());
        }
        let alias = if alias == "self" { prefix.last().cloned() } else { Some(alias.to_string()) };
        self.imports.extend(alias.map(|alias| (alias, prefix)));
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        // One with a path of its own is borrowed from another crate, and is checked there.
        let is_borrowed = module.attrs.iter().any(|attribute| attribute.path().is_ident("path"));
        if module.content.is_none() && module.ident != "tests" && !is_borrowed {
            self.children.push(module.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, import: &syn::ItemUse) {
        let mut own = Self::default();
        own.import(Vec::new(), &import.tree);
        if matches!(import.vis, syn::Visibility::Inherited) {
            self.mentions.extend(own.imports.values().cloned());
        }
        self.imports.append(&mut own.imports);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.insert(path.segments.iter().map(|part| part.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn load(&mut self, name: Name, file: &Path) -> Result<()> {
        let mut module = Module { file: file.into(), ..Module::default() };
        module.visit_file(&syn::parse_file(&std::fs::read_to_string(file)?)?);
        for child in &module.children {
            let beside = file.with_file_name(format!("{child}.rs"));
            let within = file.with_file_name(child).join("mod.rs");
            let name = [name.as_slice(), std::slice::from_ref(child)].concat();
            self.load(name, if beside.exists() { &beside } else { &within })?;
        }
        self.0.insert(name, module);
        Ok(())
    }

    /// The module that defines what `path` means in `from`. Foreign names resolve to `from`.
    fn resolve(&self, from: &[String], path: &[String]) -> Name {
        let Some((first, rest)) = path.split_first() else { return from.to_vec() };
        let module = &self.0[from];
        match (first.as_str(), module.imports.get(first)) {
            ("crate", _) => self.resolve(&[], rest),
            ("super", _) => self.resolve(&from[..from.len() - 1], rest),
            ("self", _) => self.resolve(from, rest),
            _ if module.children.contains(first) => {
                self.resolve(&[from, &path[..1]].concat(), rest)
            }
            (_, Some(source)) if source[0] != *first => {
                self.resolve(from, &[source, rest].concat())
            }
            _ => from.to_vec(),
        }
    }

    fn circles(&self) -> Vec<String> {
        let mut graph = DiGraphMap::<&Path, ()>::new();
        for (name, module) in &self.0 {
            for path in &module.mentions {
                graph.add_edge(&module.file, &self.0[&self.resolve(name, path)].file, ());
            }
        }
        let mut lines = Vec::new();
        for circle in petgraph::algo::tarjan_scc(&graph) {
            for &file in &circle {
                let within = graph.neighbors(file).filter(|to| *to != file && circle.contains(to));
                lines.extend(within.map(|to| format!("{} uses {}", file.display(), to.display())));
            }
        }
        lines
    }
}

pub fn check() -> Result<()> {
    let mut lines = Vec::new();
    for root in ROOTS {
        let mut package = Crate::default();
        package.load(Vec::new(), root.as_ref())?;
        lines.extend(package.circles());
    }
    ensure!(lines.is_empty(), "these imports go in circles:\n{}", lines.join("\n"));
    Ok(())
}
