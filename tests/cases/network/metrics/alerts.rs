//! The shipped rules, under promtool's clock.

use std::{fs, process::Command};

use weir_lab::{Value, json, process::output};

use super::{MANUAL, RULES};

/// A series, and its value each minute in promtool's notation: `0+5x70` rises by 5, 70 times.
type Series = (&'static str, &'static str);

const ON: &str = "1x70";
const OFF: &str = "0x70";
const RISING: &str = "0+5x70";
const A_UP: &str = r#"weir_backend_up{service="web",backend="A"}"#;
const B_UP: &str = r#"weir_backend_up{service="web",backend="B"}"#;
const A_ENABLED: Series = (r#"weir_backend_enabled{service="web",backend="A"}"#, ON);
const B_ENABLED: Series = (r#"weir_backend_enabled{service="web",backend="B"}"#, ON);
const LIMIT: Series = ("weir_table_limit_flows", "100x70");

/// What happens, and every alert that fires during it.
const STORIES: &[(&[Series], &[&str])] = &[
    (&[(r#"up{job="weir"}"#, OFF)], &["WeirDown"]),
    (&[(r#"up{job="weir"}"#, "1 0 1x68"), (r#"up{job="other"}"#, OFF)], &[]),
    (&[("weir_service_up", OFF)], &["WeirServiceDown"]),
    (&[(A_UP, OFF), (B_UP, ON), A_ENABLED, B_ENABLED], &["WeirBackendDown"]),
    (
        &[(A_UP, OFF), (B_UP, OFF), A_ENABLED, B_ENABLED],
        &["WeirBackendDown", "WeirServiceDegraded"],
    ),
    (&[(A_UP, OFF), (A_ENABLED.0, OFF)], &[]),
    (&[(A_UP, "1 0 1 0 1 0 1x64"), A_ENABLED], &["WeirBackendFlapping"]),
    (&[(r#"weir_drops_total{reason="flows_full"}"#, RISING)], &["WeirDroppingPackets"]),
    (&[(r#"weir_drops_total{reason="no_next_hop"}"#, "0x9 3x60")], &[]),
    (&[(r#"weir_drops_total{reason="unserved"}"#, RISING)], &[]),
    (&[("weir_table_confirmed_flows", "81x70"), LIMIT], &["WeirFlowTableFilling"]),
    (&[("weir_table_confirmed_flows", "79x70"), LIMIT], &[]),
    (&[(r#"weir_pressure_total{sign="untracked"}"#, RISING)], &["WeirFlowsUntracked"]),
    (&[("weir_last_reload_successful", OFF)], &["WeirReloadFailed"]),
    (&[(r#"weir_interface_xdp{mode="none"}"#, ON)], &["WeirInterfaceMissing"]),
    (&[(r#"weir_interface_xdp{mode="generic"}"#, ON)], &["WeirGenericXdp"]),
    (&[(r#"weir_presence{state="joined"}"#, OFF)], &["WeirNotJoined"]),
];

fn story((series, alerts): &(&[Series], &[&str])) -> Value {
    let series = series.iter().map(|(series, values)| json!({"series": series, "values": values}));
    let alerts =
        alerts.iter().map(|it| json!({"labels": format!("{{alertname={it:?}}}"), "value": 1}));
    json!({
        "interval": "1m",
        "input_series": series.collect::<Value>(),
        "promql_expr_test": [{
            "expr": r#"group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[70m]))"#,
            "eval_time": "70m",
            "exp_samples": alerts.collect::<Value>(),
        }],
    })
}

#[test]
fn each_alert_fires_for_its_fault_and_not_for_a_blip() {
    output(Command::new("promtool").args(["check", "rules", "--lint-fatal", RULES]));
    let rules = fs::read_to_string(RULES).unwrap();
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(STORIES.iter().any(|(_, alerts)| alerts.contains(&alert)), "{alert} has no story");
        assert!(MANUAL.contains(alert), "{alert} is not in the manual");
    }

    let tests =
        json!({"rule_files": [RULES], "tests": STORIES.iter().map(story).collect::<Value>()});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, tests.to_string()).unwrap();
    output(Command::new("promtool").args(["test", "rules"]).arg(file.path()));
}
