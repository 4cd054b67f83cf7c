mod shell;
mod tools;
fn main() -> anyhow::Result<()> { tools::install_all() }
