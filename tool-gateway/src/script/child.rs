//! The inside of a plugin's process. QuickJS has no API for files, the network or the environment,
//! and the process also drops its own access to them.

use std::{
    cell::RefCell,
    collections::{HashMap, hash_map::Entry},
    io::{self, BufRead, Write},
    process::ExitCode,
};

use anyhow::{Context as _, Result, anyhow};
use jsonschema::Validator;
use rquickjs::{
    CatchResultExt, Context, Ctx, Function, Module, Object, Runtime,
    loader::{BuiltinLoader, BuiltinResolver},
};
use rustix::process::{Resource, Rlimit, getppid, setrlimit};
use serde_json::{Value, json};

use super::{
    compile::{self, TOOLS_MODULE},
    protocol::{Completion, ErrorKind, Source, Turn},
};

/// A program that loads scripts must call [`main`] when it is started under this name.
pub const PROGRAM_NAME: &str = "dsh-eval-script";

/// The limit on QuickJS's heap.
pub(super) const MEMORY_LIMIT_BYTES: usize = 64 << 20;

const STACK_LIMIT_BYTES: usize = 1 << 20;
/// The limit on the entire process, with room for the address space that the allocator reserves.
#[cfg(target_os = "linux")]
const DATA_LIMIT_BYTES: u64 = 2 << 30;
const MAX_LISTED_VIOLATIONS: usize = 5;
/// The name under which `host.js` imports the plugin.
const PLUGIN_MODULE: &str = "plugin";
/// Part of QuickJS's message for an exhausted heap.
const OUT_OF_MEMORY: &str = "out of memory";

/// Serves the gateway's messages on stdin until it is closed.
pub fn main() -> ExitCode {
    let Err(error) = serve_messages() else {
        return ExitCode::SUCCESS;
    };

    let message = format!("{error:#}");
    let kind = if message.contains(OUT_OF_MEMORY) {
        ErrorKind::OutOfMemory
    } else {
        ErrorKind::Exception
    };
    let turn = Turn {
        completion: Some(Completion::Failed { kind, message }),
        ..Turn::default()
    };
    let _ = writeln!(io::stdout(), "{}", json!(turn));
    ExitCode::FAILURE
}

fn serve_messages() -> Result<()> {
    confine_process()?;

    let mut lines = io::stdin().lock().lines();
    let first_line = lines
        .next()
        .context("stdin closed before a load message")??;
    let mut first_message: Value = serde_json::from_str(&first_line)?;
    let source: Source = serde_json::from_value(first_message["load"].take())?;

    let runtime = create_runtime(compile::compile_plugin(&source)?)?;
    let load_message = json!({"load": {"config": source.config, "isStrict": source.is_strict}});
    Context::full(&runtime)?.with(|context| {
        let host = Host::new(&context)
            .catch(&context)
            .map_err(|error| anyhow!("{error}"))?;

        host.handle_message(load_message.to_string())?;
        for line in lines {
            host.handle_message(line?)?;
        }
        Ok(())
    })
}

fn create_runtime(plugin_code: String) -> Result<Runtime> {
    let runtime = Runtime::new()?;
    runtime.set_memory_limit(MEMORY_LIMIT_BYTES);
    runtime.set_max_stack_size(STACK_LIMIT_BYTES);

    // The gateway kills a plugin that loops. This stops one that outlives the gateway.
    let parent_pid = getppid();
    runtime.set_interrupt_handler(Some(Box::new(move || getppid() != parent_pid)));

    let resolver = BuiltinResolver::default()
        .with_module(TOOLS_MODULE)
        .with_module(PLUGIN_MODULE);
    let loader = BuiltinLoader::default()
        .with_module(TOOLS_MODULE, include_str!("js/tools.js"))
        .with_module(PLUGIN_MODULE, plugin_code);
    runtime.set_loader(resolver, loader);
    Ok(runtime)
}

/// The functions of `host.js`, which runs the plugin.
struct Host<'js> {
    context: Ctx<'js>,
    receive_message: Function<'js>,
    take_turn: Function<'js>,
}

impl<'js> Host<'js> {
    fn new(context: &Ctx<'js>) -> rquickjs::Result<Self> {
        let module = Module::declare(context.clone(), "host", include_str!("js/host.js"))?;
        let (module, evaluation) = module.eval()?;
        evaluation.finish::<()>()?;

        let validators = RefCell::default();
        let validate = move |schema_json: String, value_json: Option<String>| {
            describe_violations(&mut validators.borrow_mut(), schema_json, value_json)
                .unwrap_or_else(|error| error.to_string())
        };
        let validate = Function::new(context.clone(), validate)?;

        let start_host: Function = module.get("startHost")?;
        let host: Object = start_host.call((validate,))?;
        Ok(Self {
            context: context.clone(),
            receive_message: host.get("receiveMessage")?,
            take_turn: host.get("takeTurn")?,
        })
    }

    /// Passes `line` to the plugin, and writes the resulting turn to stdout.
    fn handle_message(&self, line: String) -> Result<()> {
        // `host.js` catches all that a plugin throws, so it fails only when memory is exhausted.
        let turn = self.run_turn(line).context(OUT_OF_MEMORY)?;
        writeln!(io::stdout(), "{turn}")?;
        Ok(())
    }

    fn run_turn(&self, line: String) -> Option<String> {
        self.receive_message.call::<_, ()>((line,)).ok()?;
        self.context.drain_jobs().ok()?;
        self.take_turn.call(()).ok()
    }
}

/// Describes how `value_json` violates `schema_json`, or returns an empty string if it does not.
/// Without a value, only the schema is checked. `validators` caches the compiled schemas.
fn describe_violations(
    validators: &mut HashMap<String, Validator>,
    schema_json: String,
    value_json: Option<String>,
) -> Result<String> {
    let validator = match validators.entry(schema_json) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            let schema = serde_json::from_str(entry.key())?;
            let validator =
                jsonschema::validator_for(&schema).map_err(|error| anyhow!("{error}"))?;
            entry.insert(validator)
        }
    };
    let Some(value_json) = value_json else {
        return Ok(String::new());
    };

    let value: Value = serde_json::from_str(&value_json)?;
    let mut violations = Vec::new();
    for error in validator.iter_errors(&value).take(MAX_LISTED_VIOLATIONS) {
        match error.instance_path().as_str().strip_prefix('/') {
            Some(path) => violations.push(format!("{path}: {}", error.masked())),
            None => violations.push(error.masked().to_string()),
        }
    }
    Ok(violations.join("; "))
}

/// Defence in depth against a bug in the engine. With a limit of zero descriptors, no file or
/// socket can be opened.
fn confine_process() -> Result<()> {
    #[cfg(target_os = "linux")]
    {
        use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, Scope};
        Ruleset::default()
            .handle_access(AccessFs::from_all(ABI::V6))?
            .handle_access(AccessNet::from_all(ABI::V6))?
            .scope(Scope::from_all(ABI::V6))?
            .create()?
            .restrict_self()?;
        // This fails if the inherited limit is already lower.
        let _ = set_resource_limit(Resource::Data, DATA_LIMIT_BYTES);
    }

    for resource in [
        Resource::Nofile,
        Resource::Nproc,
        Resource::Fsize,
        Resource::Core,
    ] {
        set_resource_limit(resource, 0)?;
    }
    Ok(())
}

fn set_resource_limit(resource: Resource, limit: u64) -> rustix::io::Result<()> {
    let soft_and_hard_limit = Rlimit {
        current: Some(limit),
        maximum: Some(limit),
    };
    setrlimit(resource, soft_and_hard_limit)
}
