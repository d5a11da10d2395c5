//! Telling the network which VIPs this balancer can serve.
//!
//! Each change, and a timer, compare the kernel's claims with the [`Wish`], and write the difference.

mod herald;
mod wish;

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use futures_util::{FutureExt, StreamExt, stream};
use herald::{Herald, News};
use wish::Wish;

use crate::{
    daemon::{Presence, Snapshot},
    kernel::Pins,
    network::{Claim, Claims, Venue},
    plan::Plan,
    state_dir::StateDir,
};

/// The pin that lists every venue which may hold a claim of ours.
const VENUES: &str = "venues";
/// How often drift is mended, a failure is tried again, and news is repeated.
const REVIEW_PERIOD: Duration = Duration::from_secs(2);
/// Few enough that their answers fit in the socket's buffer.
const REQUESTS_AT_ONCE: usize = 32;

pub struct Announcer {
    claims: Claims,
    herald: Herald,
    /// As they are pinned.
    venues: BTreeSet<Venue>,
    wish: Wish,
    /// What the wish was made of.
    basis: (Weak<Plan>, Presence),
    next_review: Instant,
    /// Why the kernel lags behind the wish, if it does.
    trouble: Option<String>,
}

impl Announcer {
    /// Takes over the claims of the daemon that ran before, and changes none yet.
    pub fn adopt(pins: &Pins) -> Result<Self> {
        Ok(Self {
            claims: Claims::open()?,
            herald: Herald::default(),
            venues: pins.load(VENUES)?.unwrap_or_default(),
            wish: Wish::default(),
            basis: (Weak::new(), Presence::Left),
            next_review: Instant::now(),
            trouble: None,
        })
    }

    /// Announces what can serve, and withdraws the rest. It logs a failure, and will try again.
    pub async fn follow(&mut self, snapshot: &Snapshot, pins: &Pins) -> Result<()> {
        let is_off = !snapshot.config.announce.is_on();
        if is_off && self.venues.is_empty() && self.wish.venues.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        let is_review = began >= self.next_review;
        if self.reconsider(snapshot) || is_review {
            let outcome = self.reconcile(pins).await.and(self.herald.proclaim(is_review));
            let trouble = outcome.err().map(|error| format!("{error:#}"));
            if let Some(new) = trouble.as_ref().filter(|_| trouble != self.trouble) {
                log::error!("{new}. Weir will keep trying");
            }
            self.trouble = trouble;
        }
        if is_review {
            // With very many VIPs, reviews would otherwise take much of the loop's time.
            let rest = (began.elapsed() * 20).clamp(REVIEW_PERIOD, REVIEW_PERIOD * 5);
            self.next_review = Instant::now() + rest;
        }
        self.trouble.clone().map_or(Ok(()), |trouble| Err(anyhow!(trouble)))
    }

    /// Returns whether the wish has changed.
    fn reconsider(&mut self, snapshot: &Snapshot) -> bool {
        let (plan, presence) = &self.basis;
        if plan.as_ptr() == Arc::as_ptr(&snapshot.plan) && *presence == snapshot.presence {
            return false;
        }
        self.basis = (Arc::downgrade(&snapshot.plan), snapshot.presence);
        let before = std::mem::replace(&mut self.wish, Wish::new(snapshot));
        if let Some(vip) = self.wish.stranded.difference(&before.stranded).next() {
            log::warn!(
                "`announce.arp` cannot announce {vip}, which is in no subnet of `interfaces`; \
                 route it to this host, or give an interface an address in its subnet"
            );
        }
        self.wish != before
    }

    async fn reconcile(&mut self, pins: &Pins) -> Result<()> {
        // A venue is pinned before its first claim and until after its last, so a crash loses none.
        self.remember(&self.venues | &self.wish.venues, pins)?;

        let (claims, wish) = (&self.claims, &self.wish);
        let held = claims.held(&self.venues).await?;
        let missing = wish.claims.difference(&held).filter(|_| wish.may_add);
        let (added, adding) = change(wish, "announce", missing, |it| claims.add(it)).await;
        let stale = held.difference(&wish.claims);
        let (removed, removing) = change(wish, "withdraw", stale, |it| claims.remove(it)).await;
        for (deed, claims) in [("announced", &added), ("withdrew", &removed)] {
            if !claims.is_empty() {
                log::info!("{deed} {}", wish.describe(claims));
            }
        }

        let kept = held.intersection(&wish.claims).map(|claim| (claim, false));
        let standing = kept.chain(added.iter().map(|claim| (claim, true)));
        self.herald.learn(standing.filter_map(|(&Claim { venue, vip }, is_fresh)| {
            let Venue::Segment(ifindex) = venue else { return None };
            let (_, link) = wish.links.get(&ifindex)?;
            Some((News { ifindex, mac: link.mac, vip }, is_fresh))
        }));
        removing?;
        self.remember(self.wish.venues.clone(), pins).and(adding)
    }

    fn remember(&mut self, venues: BTreeSet<Venue>, pins: &Pins) -> Result<()> {
        if venues != self.venues {
            pins.save(VENUES, &venues)?;
            self.venues = venues;
        }
        Ok(())
    }
}

/// Tries every claim, so that one failure holds up no other. Returns those that succeeded too.
async fn change<Done: Future<Output = Result<()>>>(
    wish: &Wish,
    verb: &str,
    claims: impl Iterator<Item = &Claim>,
    request: impl Fn(Claim) -> Done,
) -> (Vec<Claim>, Result<()>) {
    let requests = claims.map(|&claim| request(claim).map(move |outcome| (claim, outcome)));
    let mut answers = stream::iter(requests).buffered(REQUESTS_AT_ONCE);
    let (mut done, mut failed, mut cause) = (Vec::new(), Vec::new(), Ok(()));
    while let Some((claim, outcome)) = answers.next().await {
        if outcome.is_ok() { &mut done } else { &mut failed }.push(claim);
        cause = cause.and(outcome);
    }
    (
        done,
        cause.map_err(|error| error.context(format!("cannot {verb} {}", wish.describe(&failed)))),
    )
}

/// Takes back every claim, for `detach`, which goes on even if that fails.
pub async fn withdraw(state: &StateDir) {
    let Some(pins) = Pins::existing(state) else { return };
    let outcome = async { Announcer::adopt(&pins)?.reconcile(&pins).await };
    outcome.await.unwrap_or_else(|error| log::warn!("{error:#}"));
}
