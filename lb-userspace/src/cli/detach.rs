//! `weir detach`.

use std::time::Duration;

use anyhow::{Result, bail};

use crate::{announce, control::Client, kernel, state_dir::StateDir};

pub async fn detach(state: &StateDir, client: &Client) -> Result<()> {
    kernel::check_privileges()?;
    let mut asked = None;
    for _ in 0..500 {
        if let Some(_lock) = state.lock()? {
            announce::withdraw(state).await;
            let found = kernel::detach(state)? || matches!(asked, Some(Ok(())));
            state.remove();
            return super::print(if found {
                "Forwarding has stopped."
            } else {
                "Nothing was attached."
            });
        }
        // A daemon that has only just started may not listen yet.
        if !matches!(asked, Some(Ok(()))) {
            asked = Some(client.post("detach", &()).await);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    asked.transpose()?;
    bail!("the daemon does not exit")
}
