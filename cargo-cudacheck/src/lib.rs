//! The implementation of `cargo cudacheck`.
//!
//! **This library is not a public API.** It exists for the project's own tests, fuzzers and benchmarks, and may
//! change in any release. The stable interface is the command line; `docs/architecture.md` maps the modules.
#![doc(hidden)]

pub mod arch;
mod archive;
mod audit;
mod build_system;
mod cargo;
pub mod cli;
mod cmake;
mod config;
pub mod device_code;
pub mod diagnostic;
mod edit;
mod explain;
mod files;
mod finding;
mod init;
mod linker;
pub mod log;
pub mod nvcc;
mod os;
mod process;
mod project;
mod rebuild;
mod report;
mod results;
mod run;
mod suite;
mod symbolize;
mod text;
mod toolkit;
mod ui;
mod work_dir;
