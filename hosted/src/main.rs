//! The `perfmon` command.

fn main() -> std::process::ExitCode {
    perfmon_hosted::run_command_line(std::env::args_os())
}
