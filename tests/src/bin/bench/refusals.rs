//! Times.

pub fn run() -> anyhow::Result<()> {
    anyhow::bail!("not written")
}
