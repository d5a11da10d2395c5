//! `allow`, `deny` and `rate_limit`.

use aya_ebpf::maps::lpm_trie::Key;
use lb_common::{
    counters::Reason,
    memo::Memo,
    rate::Allowance,
    service::{Service, Subject},
    settings::Features,
};

use crate::{
    case::Case,
    maps::{self, ACCESS},
    verdict::Step,
};

#[inline(always)]
pub fn permits(service: &Service, case: &Case) -> bool {
    !(maps::uses(Features::FILTERS) && service.filtered) || {
        let key = Key::new(
            Subject::prefix(128),
            Subject::new(case.service.index(case.key.family), case.key.client),
        );
        ACCESS.get(&key).is_some_and(|&allowed| allowed != 0)
    }
}

/// Charges a new connection to its client.
#[inline(always)]
pub fn charge(service: &Service, case: &Case) -> Step {
    if !maps::uses(Features::RATE_LIMITS) || service.rate_limit == 0 {
        return Ok(());
    }
    let secret = &maps::settings().secret;
    let client = secret.hash(secret.fold(case.key.client, case.key.family), case.service.0.into());
    let page = maps::page(Memo::RATES, client, case.now).ok_or(Reason::RateLimited)?;
    let allowance = page.read().map(Allowance).unwrap_or_default();
    page.write(
        allowance.spend(service.rate_limit, case.now).ok_or(Reason::RateLimited)?.0.content(),
    );
    Ok(())
}
