//! Weir's lookup table beside classic Maglev's.

use weir_lab::maglev::{Figures, classic, evaluate, race};

use super::{print, strings};

type Measure = fn(&Figures) -> String;

pub fn run() {
    const POOLS: u64 = 124;
    let columns = [10, 100, 1000]
        .map(|backends| [classic, race].map(|build| evaluate(build, backends, POOLS)));
    let measures: [(&str, Measure); 8] = [
        ("One removed", |it| format!("{:.0}", it.one_removed)),
        ("A tenth removed", |it| format!("{:.0}", it.tenth_removed)),
        ("One weight up 10%", |it| format!("{:.0}", it.one_heavier)),
        ("One fails", |it| format!("{:.0}", it.one_fails)),
        ("A tenth fail", |it| format!("{:.0}", it.tenth_fail)),
        ("One more fails", |it| format!("{:.0}", it.another_fails)),
        ("Worst share error", |it| format!("{:.1}%", it.worst_share_error)),
        ("Build, ms", |it| format!("{:.1}", it.build_milliseconds)),
    ];
    let row = |(name, show): (&str, Measure)| {
        [name.to_owned()]
            .into_iter()
            .chain(columns.iter().map(|[old, new]| format!("{} → {}", show(old), show(new))))
            .collect()
    };
    let title = format!("Slots that move needlessly, Maglev → Weir, as the mean of {POOLS} pools.");
    print(&title, &strings(["", "10 backends", "100", "1,000"]), 1, measures.map(row).to_vec());
}
