//! Parsing a plugin, stripping its TypeScript types, and checking its imports and globals.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use oxc_allocator::Allocator;
use oxc_ast::ast::{Program, Statement};
use oxc_codegen::Codegen;
use oxc_diagnostics::OxcDiagnostic;
use oxc_parser::{ParseOptions, Parser};
use oxc_semantic::{Scoping, SemanticBuilder};
use oxc_span::SourceType;
use oxc_transformer::{TransformOptions, Transformer};

use super::protocol::Source;

/// The only module that a plugin may import.
pub const TOOLS_MODULE: &str = "@deepseek-ai/dsh-tools";

/// The globals that a strict plugin may not reference.
const FORBIDDEN_GLOBALS: [&str; 7] = [
    "eval",
    "Function",
    "require",
    "process",
    "fetch",
    "XMLHttpRequest",
    "WebSocket",
];

/// Checks `source`, and returns it as a JavaScript module.
pub fn compile_plugin(source: &Source) -> Result<String> {
    let allocator = Allocator::default();
    let is_typescript = source.file_name.to_lowercase().ends_with("ts");
    let source_type = SourceType::mjs().with_typescript(is_typescript);
    let options = ParseOptions {
        build_module_record: true,
        ..ParseOptions::default()
    };

    let parsed = Parser::new(&allocator, &source.text, source_type)
        .with_options(options)
        .parse();
    check_diagnostics(source, &parsed.diagnostics)?;
    let mut program = parsed.program;

    let analysis = SemanticBuilder::new()
        .with_check_syntax_error(true)
        .with_enum_eval(true)
        .build(&program);
    check_diagnostics(source, &analysis.diagnostics)?;
    let mut scoping = analysis.semantic.into_scoping();

    if is_typescript {
        let path = Path::new(&source.file_name);
        let transformer = Transformer::new(&allocator, path, &TransformOptions::default());
        let transformed = transformer.build_with_scoping(scoping, &mut program);
        check_diagnostics(source, &transformed.diagnostics)?;

        // Analysed again, so that a name which only a type declared counts as a global.
        let analysis = SemanticBuilder::new().build(&program);
        scoping = analysis.semantic.into_scoping();
    }

    check_imports(&program)?;
    if source.is_strict {
        let module_record = parsed.module_record.expect("build_module_record is set");
        ensure!(
            module_record.dynamic_imports.is_empty(),
            "it uses import(), which is forbidden"
        );
        check_globals(&scoping)?;
    }

    if is_typescript {
        return Ok(Codegen::new().build(&program).code);
    }
    Ok(source.text.clone())
}

/// Fails with the file name, line and message of the first diagnostic.
fn check_diagnostics(source: &Source, diagnostics: &[OxcDiagnostic]) -> Result<()> {
    let Some(diagnostic) = diagnostics.first() else {
        return Ok(());
    };
    let first_label = diagnostic.labels.iter().next();
    let offset = first_label.map_or(0, |label| label.offset() as usize);
    let preceding_bytes = source.text.bytes().take(offset);
    let line = 1 + preceding_bytes.filter(|byte| *byte == b'\n').count();
    bail!("{}:{line}: {}", source.file_name, diagnostic.message)
}

fn check_imports(program: &Program) -> Result<()> {
    for statement in &program.body {
        let specifier = match statement {
            Statement::ImportDeclaration(declaration) => &declaration.source,
            Statement::ExportAllDeclaration(declaration) => &declaration.source,
            _ => continue,
        };
        ensure!(
            specifier.value == TOOLS_MODULE,
            "it imports {:?}, but a plugin is one file and can import only {TOOLS_MODULE}",
            specifier.value
        );
    }
    Ok(())
}

fn check_globals(scoping: &Scoping) -> Result<()> {
    for name in scoping.root_unresolved_references().keys() {
        ensure!(
            !FORBIDDEN_GLOBALS.contains(&name.as_str()),
            "it uses {name}, which is forbidden"
        );
    }
    Ok(())
}
