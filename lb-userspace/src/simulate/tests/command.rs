//! What the user types and gets.

use serde_json::Value;

use super::{options, scenario};
use crate::simulate::{Scenario, chart, run, schedulers};

/// Tests run in their crate's directory.
const CONFIG: &str = "-c ../config/nat.yaml";

fn output(line: &str) -> anyhow::Result<String> {
    run(&options(line)?)
}

#[test]
fn a_service_brings_its_weights_and_leaves_out_its_backups() {
    let text = output(&format!("{CONFIG} --service web --requests 1000 --json")).unwrap();
    let json: Value = serde_json::from_str(&text).unwrap();
    let backends = json["scenario"]["backends"].as_array().unwrap();
    let mut weights: Vec<_> = backends.iter().map(|it| it["weight"].as_u64().unwrap()).collect();
    weights.sort_unstable();
    assert_eq!(weights, [1, 2]);
    assert_eq!(json["schedulers"][8]["scheduler"], "idle-first");
    assert!(json["schedulers"][8]["p99"].as_f64() > json["schedulers"][8]["mean"].as_f64());
}

#[test]
fn the_seed_decides_the_figures() {
    let [first, again, other] = [1, 1, 2]
        .map(|seed| output(&format!("--backends 1 --requests 1000 --seed {seed}")).unwrap());
    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
fn silly_inputs_are_refused_with_their_cause() {
    for (line, cause) in [
        ("--load 1", "from 0.01 to 0.99"),
        ("--load NaN", "from 0.01 to 0.99"),
        ("--speeds 1,0", "from 0.01 to 100"),
        ("--stale -1", "from 0 to 1000"),
        ("--backends 0", "--backends"),
        ("--balancers 0", "--balancers"),
        ("--requests 99999999999", "--requests"),
        ("--backends 2 --speeds 1,2,3", "only 2 backends"),
        ("--zipf 2", "--hash source-ip"),
        ("--service web", "--config"),
        ("--subsets --load 0.5", "cannot be used with"),
        ("--subset-size 5", "--subsets"),
        (&format!("{CONFIG} --backends 3"), "cannot be used with"),
        (&format!("{CONFIG} --service mail"), "no service mail, only web"),
    ] {
        let error = output(line).expect_err(line).to_string();
        assert!(error.contains(cause), "{line}: {error}");
    }
}

#[test]
fn the_chart_has_a_bar_for_each_figure_and_escapes_names() {
    let named = Scenario { service: Some("<a&b>".to_owned()), ..scenario("--requests 1000") };
    let svg = chart::draw(&schedulers::compare(named).sheet());
    assert!(svg.contains("&lt;a&amp;b&gt;") && !svg.contains("<a&b>"));
    assert_eq!(svg.matches("height=\"16\"").count(), 9 * 4);
}
