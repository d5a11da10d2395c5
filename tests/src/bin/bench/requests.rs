//! Real requests, when one backend of four is ten times slower.

use std::{thread, time::Instant};

use anyhow::Result;
use lb_common::schedule::Scheduler::{
    IdleFirst, LeastConnections, LeastTime, Maglev, TwoChoices, TwoChoicesByTime,
};
use weir_lab::{Family, Mode, Setup, json};

use super::{print, strings};

const CLIENTS: usize = 16;
const REQUESTS: usize = 60;

pub fn run() -> Result<()> {
    let schedulers = [Maglev, LeastConnections, LeastTime, TwoChoices, TwoChoicesByTime, IdleFirst];
    let mut rows = schedulers.map(|scheduler| vec![scheduler.name().to_owned()]);
    for mode in [Mode::Dsr, Mode::Nat] {
        let mut lab = Setup { backends: 4, ..Setup::new(mode, Family::V4) }.start_with(|lab| {
            lab.backends
                .iter()
                .zip([200, 20, 20, 20])
                .for_each(|(backend, milliseconds)| backend.set_delay(milliseconds));
        });
        for (scheduler, row) in schedulers.iter().zip(&mut rows) {
            let mut words = scheduler.name().split(" by ");
            lab.weir.config["services"][0]["scheduler"] = json!(words.next());
            lab.weir.edit(|config| config["services"][0]["compare"] = json!(words.next()));
            // The direct modes take their times from the probes, once a second.
            weir_lab::wait::pause(std::time::Duration::from_millis(1200));
            let request = |_| {
                let began = Instant::now();
                lab.client.get(lab.vip()).map(|_| began.elapsed().as_secs_f64() * 1e3)
            };
            let times: Result<Vec<Vec<_>>, _> = thread::scope(|scope| {
                let clients =
                    [(); CLIENTS].map(|()| scope.spawn(|| (0..REQUESTS).map(request).collect()));
                clients
                    .into_iter()
                    .map(|client| client.join().expect("the thread does not panic"))
                    .collect()
            });
            row.push(format!(
                "{:.1}",
                times?.iter().flatten().sum::<f64>() / (CLIENTS * REQUESTS) as f64
            ));
        }
    }
    let title = format!(
        "Mean milliseconds for a request, from {CLIENTS} clients. Three backends take 20 ms, and one 200."
    );
    print(&title, &strings(["Scheduler", "dsr", "nat"]), 1, rows.to_vec());
    Ok(())
}
