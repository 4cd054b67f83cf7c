//! Reads and rewrites one compiler command line. It knows nothing of CMake or Cargo.

mod clang;
mod command;
mod compiler;
mod gencode;
mod mirror;
mod options_file;
mod rewrite;
pub mod stand_in;

pub use command::{CommandLine, Dialect, Lines, Phase};
pub use compiler::Compiler;
pub use gencode::{Gencode, Output, arch_set, image_for};
pub use mirror::{APPEND_FLAGS, Mirror, Record, Settings};
pub use options_file::expand;
pub use rewrite::{Injection, rewrite};
