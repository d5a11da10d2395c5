//! Carrying captured packets from the program to whoever asked for them.

use std::{mem::offset_of, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use aya::maps::RingBuf;
use lb_common::tap::Tap;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::mpsc,
};

use super::{Clock, mapped::Mapped};
use crate::task::{self, Task};

/// A burst of some 5,000 packets of full size.
const RING: usize = 16 << 20;
/// Reports go to the reader in batches of about this many bytes.
const BATCH: usize = 256 << 10;
const RENEWAL: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct Reports {
    /// Each is a [`Report`](lb_common::tap::Report) and its bytes.
    pub each: Vec<Box<[u8]>>,
    /// How many have found no room since the last batch.
    pub missed: u64,
}

#[derive(Clone, Debug)]
pub struct Tapping {
    pub tap: Tap,
    pub reader: mpsc::Sender<Reports>,
}

impl PartialEq for Tapping {
    fn eq(&self, other: &Self) -> bool {
        self.tap == other.tap && self.reader.same_channel(&other.reader)
    }
}

/// The sizes of the tap's maps, which cannot be empty even when there is none.
pub fn sizes(tapping: Option<&Tapping>, cpus: usize) -> [(&'static str, usize); 2] {
    // aya rounds a ring up to a page.
    let (drafts, ring) = if tapping.is_some() { (cpus, RING) } else { (1, 1) };
    [("DRAFTS", drafts), ("REPORTS", ring)]
}

/// Opens the tap, and keeps it open until the result is dropped or the reader goes.
pub fn relay(
    object: &mut aya::Ebpf,
    Tapping { tap, reader }: Tapping,
    clock: Clock,
) -> Result<Task> {
    let settings = Arc::new(Mapped::take(object, "TAP")?);
    settings.write(0, &[Tap { renewed: clock.now().bits().into(), ..tap }]);
    let ring = RingBuf::try_from(object.take_map("REPORTS").context("REPORTS")?)?;
    // SAFETY: the ring owns its descriptor, and never swaps it for another.
    let mut ring = unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }
        .map_err(std::io::Error::from)?;

    let lease = settings.clone();
    let renew = async move {
        loop {
            tokio::time::sleep(RENEWAL).await;
            lease.words()[offset_of!(Tap, renewed) / 8].set(clock.now().bits().into());
        }
    };
    let carry = async move {
        let mut told = 0;
        while let Ok(mut ready) = ring.readable_mut().await {
            let (mut reports, mut size) = (Reports::default(), 0);
            while size < BATCH {
                let Some(report) = ready.get_inner_mut().next().map(|it| Box::from(&*it)) else {
                    ready.clear_ready();
                    break;
                };
                size += <[u8]>::len(&report);
                reports.each.push(report);
            }
            let missed = settings.words()[offset_of!(Tap, missed) / 8].get();
            reports.missed = missed - std::mem::replace(&mut told, missed);
            if reader.send(reports).await.is_err() {
                break;
            }
        }
    };
    Ok(task::spawn(async {
        tokio::select! { () = renew => {}, () = carry => {} }
    }))
}
