//! The import rules of `ARCHITECTURE.md`, checked against the source of every crate.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const SOURCE_DIRECTORIES: [&str; 10] = [
    "cli",
    "document/src",
    "eval-service/core/src",
    "eval-service/engines/src",
    "eval-service/sandbox/src",
    "eval-service/src",
    "eval-service/view/src",
    "proto/src",
    "tool-gateway/src",
    "transport/src",
];

/// From the top down. A module may import only from the layers below its own.
const SERVICE_LAYERS: [&[&str]; 7] = [
    &["server"],
    &["api"],
    &["projection", "transfer", "maintenance"],
    &["runner"],
    &["ledger", "design", "scoring"],
    &["harness", "dataset"],
    &["store", "metrics"],
];

/// The service's modules that may name proto messages.
const OUTER_MODULES: [&str; 5] = ["server", "api", "projection", "transfer", "maintenance"];

/// Stands for the items of a `mod.rs` or `lib.rs` among its child modules.
const PARENT_NODE: &str = "(parent)";

/// The names of a module and its ancestors, from the crate root.
type ModulePath = Vec<String>;

/// For each node, the nodes that it imports from.
type Graph = BTreeMap<String, BTreeSet<String>>;

struct Import {
    source: ModulePath,
    target: ModulePath,
}

#[test]
fn no_crate_has_an_import_cycle() {
    let mut cycles = Vec::new();
    for directory in SOURCE_DIRECTORIES {
        for cycle in find_cycles(&list_imports(&read_modules(directory))) {
            cycles.push(format!("{directory}: {cycle}"));
        }
    }
    assert!(cycles.is_empty(), "\n{}", cycles.join("\n"));
}

#[test]
fn service_modules_import_only_from_lower_layers() {
    let imports = list_imports(&read_modules("eval-service/src"));
    assert!(imports.len() > 100, "only {} imports", imports.len());

    let mut violations = BTreeSet::new();
    for Import { source, target } in &imports {
        let Some(source_name) = source.first() else {
            continue;
        };
        let is_allowed = target.first().is_some_and(|target_name| {
            target_name == source_name || find_layer(target_name) > find_layer(source_name)
        });
        if !is_allowed {
            violations.insert(format!("{} -> {}", source.join("::"), target.join("::")));
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn only_outer_layers_name_proto_messages_and_only_the_store_names_sql() {
    let mut violations = Vec::new();
    for (module, source) in read_modules("eval-service/src") {
        let top_name = module.first().map_or("", String::as_str);
        let names_rpc = source.contains("dsh_eval_proto") || source.contains("tonic::");
        let names_sql = source.contains("rusqlite");
        if (names_rpc && !OUTER_MODULES.contains(&top_name)) || (names_sql && top_name != "store") {
            violations.push(module.join("::"));
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn command_line_uses_only_the_entry_point_of_the_service() {
    let mut violations = Vec::new();
    for (module, source) in read_modules("cli") {
        for (index, prefix) in source.match_indices("eval_service::") {
            let rest = &source[index + prefix.len()..];
            if !rest.starts_with("serve") && !rest.starts_with("Options") {
                violations.push(module.join("::"));
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn cycle_detection_follows_every_form_of_import() {
    let find_cycles_in = |files: &[(&str, &str)]| {
        let modules = files
            .iter()
            .map(|(file, source)| (to_module_path(Path::new(file)), (*source).to_owned()));
        find_cycles(&list_imports(&modules.collect()))
    };

    let nested_group = ("a/x.rs", "use crate::{c::C, b::{self, B}};");
    let inline_path = ("b.rs", "fn f() { println!(\"{}\", super::a::y::Y); }");
    let cycles = find_cycles_in(&[nested_group, inline_path, ("a/y.rs", "")]);
    assert_eq!(cycles, ["in the crate root: a -> b -> a"]);

    let cycles = find_cycles_in(&[
        ("a/mod.rs", "mod x; fn f() { x::g() }"),
        ("a/x.rs", "use super::f;"),
    ]);
    assert_eq!(cycles, ["in a: (parent) -> x -> (parent)"]);

    let comment = ("b.rs", "// crate::a\nconst S: &str = \"crate::a\";");
    assert!(find_cycles_in(&[nested_group, comment]).is_empty());
}

fn find_layer(module_name: &str) -> usize {
    SERVICE_LAYERS
        .iter()
        .position(|layer| layer.contains(&module_name))
        .unwrap_or_else(|| panic!("module {module_name} is in no layer"))
}

/// The source text of each module below a directory of the repository.
fn read_modules(directory: &str) -> BTreeMap<ModulePath, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(directory);
    let mut modules = BTreeMap::new();
    let mut pending: Vec<PathBuf> = vec![root.clone()];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let module = to_module_path(path.strip_prefix(&root).unwrap());
            modules.insert(module, fs::read_to_string(&path).unwrap());
        }
    }
    assert!(!modules.is_empty(), "{directory} has no modules");
    modules
}

fn to_module_path(file: &Path) -> ModulePath {
    let mut module: ModulePath = file
        .with_extension("")
        .iter()
        .map(|name| name.to_string_lossy().into_owned())
        .collect();
    module.pop_if(|name| name == "mod" || name == "lib");
    module
}

/// Every reference from one module of a crate to another, outside unit tests.
fn list_imports(modules: &BTreeMap<ModulePath, String>) -> Vec<Import> {
    let is_module = |path: &[String]| modules.keys().any(|module| module.starts_with(path));
    let mut imports = Vec::new();
    for (source, text) in modules {
        let mut paths = Vec::new();
        collect_paths(text.parse().unwrap(), &[], &mut paths);
        for path in paths {
            let mut target = resolve_path(source, &path);
            while !is_module(&target) {
                target.pop();
            }
            if target != *source {
                let source = source.clone();
                imports.push(Import { source, target });
            }
        }
    }
    imports
}

/// Collects each path of two or more segments, with the groups of `use` trees expanded.
fn collect_paths(stream: TokenStream, prefix: &[String], paths: &mut Vec<Vec<String>>) {
    let mut path = prefix.to_vec();
    let mut colon_count = 0;
    let mut is_test_module = false;
    let finish_path = |path: &mut Vec<String>, paths: &mut Vec<Vec<String>>| {
        if path.len() > prefix.len().max(1) {
            paths.push(path.clone());
        }
        path.truncate(prefix.len());
    };
    for token in stream {
        match token {
            TokenTree::Punct(punctuation) if punctuation.as_char() == ':' => {
                colon_count += 1;
                continue;
            }
            TokenTree::Ident(name) => {
                is_test_module = path == ["mod"] && name == "tests";
                if colon_count < 2 {
                    finish_path(&mut path, paths);
                }
                path.push(name.to_string());
            }
            TokenTree::Group(group) if colon_count == 2 => {
                collect_paths(group.stream(), &path, paths);
                path.truncate(prefix.len());
            }
            TokenTree::Group(group) => {
                finish_path(&mut path, paths);
                if !(is_test_module && group.delimiter() == Delimiter::Brace) {
                    collect_paths(group.stream(), &[], paths);
                }
            }
            TokenTree::Punct(_) | TokenTree::Literal(_) => finish_path(&mut path, paths),
        }
        colon_count = 0;
    }
    finish_path(&mut path, paths);
}

/// The path from the crate root. A path into another crate names no child, so it ends at `module`.
fn resolve_path(module: &[String], path: &[String]) -> ModulePath {
    let mut resolved = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "crate" => resolved.clear(),
            "super" => drop(resolved.pop()),
            "self" => {}
            _ => resolved.push(segment.clone()),
        }
    }
    resolved
}

/// Describes each cycle among sibling modules, where a module counts with all its descendants.
fn find_cycles(imports: &[Import]) -> Vec<String> {
    let mut graphs: BTreeMap<&[String], Graph> = BTreeMap::new();
    for Import { source, target } in imports {
        let depth = source
            .iter()
            .zip(target)
            .take_while(|(a, b)| a == b)
            .count();
        let get_node = |path: &ModulePath| {
            path.get(depth)
                .map_or(PARENT_NODE, String::as_str)
                .to_owned()
        };
        let graph = graphs.entry(&source[..depth]).or_default();
        graph
            .entry(get_node(source))
            .or_default()
            .insert(get_node(target));
    }

    let mut cycles = Vec::new();
    for (parent, graph) in graphs {
        let parent = if parent.is_empty() {
            "the crate root".into()
        } else {
            parent.join("::")
        };
        for start in graph.keys() {
            let mut trail = vec![start.as_str()];
            if extend_to_cycle(&graph, &mut trail, &mut BTreeSet::new()) {
                cycles.push(format!("in {parent}: {} -> {start}", trail.join(" -> ")));
            }
        }
    }
    cycles
}

/// Extends `trail` until it leads back to its first node. It visits only greater nodes, so that a
/// cycle is reported once, from its least node.
fn extend_to_cycle<'a>(
    graph: &'a Graph,
    trail: &mut Vec<&'a str>,
    visited: &mut BTreeSet<&'a str>,
) -> bool {
    let Some(targets) = graph.get(trail[trail.len() - 1]) else {
        return false;
    };
    if targets.contains(trail[0]) {
        return true;
    }
    for target in targets {
        if target.as_str() > trail[0] && visited.insert(target) {
            trail.push(target);
            if extend_to_cycle(graph, trail, visited) {
                return true;
            }
            trail.pop();
        }
    }
    false
}
