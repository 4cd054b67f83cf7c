use std::process::ExitCode;

fn main() -> ExitCode {
    cudacheck::cli::main()
}
