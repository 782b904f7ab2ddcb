//! Generates the descriptor, the messages and services, and the JSON names of the enums.

use std::{env, error::Error, fmt::Write, fs, path::PathBuf};

use heck::{ToSnakeCase, ToUpperCamelCase};
use protox::prost_reflect::{DescriptorPool, EnumDescriptor};

const PROTO_FILES: [&str; 4] = [
    "dsheval/v1/dsh_eval.proto",
    "dsheval/v1/lab.proto",
    "dsheval/v1/reasons.proto",
    "toolgateway/v1/tool_gateway.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=dsheval");
    println!("cargo::rerun-if-changed=toolgateway");
    let output_directory = PathBuf::from(env::var("OUT_DIR")?);

    // Tool descriptions and the reference of error reasons come from the comments, which are
    // part of the source info.
    let mut compiler = protox::Compiler::new(["."])?;
    compiler
        .include_source_info(true)
        .include_imports(true)
        .open_files(PROTO_FILES)?;
    fs::write(
        output_directory.join("descriptor.bin"),
        compiler.encode_file_descriptor_set(),
    )?;

    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names().btree_map(["."]);
    tonic_prost_build::configure()
        .compile_fds_with_config(compiler.file_descriptor_set(), config)?;

    fs::write(
        output_directory.join("json_enums.rs"),
        generate_json_enums(&compiler.descriptor_pool())?,
    )?;
    Ok(())
}

/// Generates an invocation of `impl_json_enum!` (see `src/json/enums.rs`) for each enum.
fn generate_json_enums(pool: &DescriptorPool) -> Result<String, Box<dyn Error>> {
    let mut source = String::new();
    for descriptor in pool.all_enums() {
        if descriptor.package_name() == "google.protobuf" {
            continue;
        }

        let zero_value = descriptor.default_value();
        let Some(prefix) = zero_value.name().strip_suffix("UNSPECIFIED") else {
            let name = zero_value.full_name();
            return Err(format!("the zero value {name} must end with UNSPECIFIED").into());
        };

        writeln!(source, "impl_json_enum!({},", get_rust_path(&descriptor)?)?;
        for value in descriptor.values().filter(|value| value.number() != 0) {
            let short_name = value.name().trim_prefix(prefix);
            let variant = short_name.to_upper_camel_case();
            let json_name = short_name.to_ascii_lowercase().replace('_', "-");
            writeln!(source, "    {variant} => {json_name:?},")?;
        }
        writeln!(source, ");")?;
    }
    Ok(source)
}

/// Returns the path of the type that prost generates, such as `crate::v1::review::Severity`.
fn get_rust_path(descriptor: &EnumDescriptor) -> Result<String, Box<dyn Error>> {
    let package = descriptor.package_name();
    let package_module = match package {
        "dsheval.v1" => "crate::v1",
        "toolgateway.v1" => "crate::gateway",
        _ => return Err(format!("package {package} has no module in src/lib.rs").into()),
    };

    let mut path = descriptor.name().to_upper_camel_case();
    let mut parent = descriptor.parent_message();
    while let Some(message) = parent {
        path = format!("{}::{path}", message.name().to_snake_case());
        parent = message.parent_message();
    }
    Ok(format!("{package_module}::{path}"))
}
