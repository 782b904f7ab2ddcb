fn main() -> std::process::ExitCode {
    dsh_eval::main(dsh_eval::Program::Gateway)
}
