//! A real Prometheus in the balancer's namespace, with the shipped rules.

use std::process::Stdio;

use weir_lab::{
    Lab, Value, eventually, json,
    process::{Process, output},
};

use super::{LISTENER, RULES};

const ADDRESS: &str = "127.0.0.1:9090";

pub struct Prometheus<'a> {
    lab: &'a Lab,
    _process: Process,
}

impl<'a> Prometheus<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "200ms"},
            "rule_files": [RULES],
            "scrape_configs": [{"job_name": "weir", "static_configs": [{"targets": [LISTENER]}]}],
        });
        let mut command = lab.balancer().command("prometheus");
        command.arg("--config.file").arg(lab.file("prometheus.yml", &config.to_string()));
        command.arg("--storage.tsdb.path").arg(lab.weir.folder().join("prometheus"));
        command.args(["--web.listen-address", ADDRESS, "--log.level=error"]).stdout(Stdio::null());
        let mut process = Process::spawn(&mut command);
        eventually("Prometheus is ready", || {
            assert!(!process.has_exited(), "{command:?} has exited");
            let mut curl = lab.balancer().command("curl");
            curl.args(["-f", &format!("http://{ADDRESS}/-/ready")])
                .output()
                .unwrap()
                .status
                .success()
        });
        Self { lab, _process: process }
    }

    fn get(&self, path: &str, parameter: &str) -> Value {
        let mut curl = self.lab.balancer().command("curl");
        curl.args(["-sSG", "--fail-with-body", "--data-urlencode", parameter]);
        let answer = output(curl.arg(format!("http://{ADDRESS}/api/v1/{path}")));
        serde_json::from_str::<Value>(&answer).unwrap()["data"].take()
    }

    pub fn values(&self, query: &str) -> Vec<f64> {
        let answer = self.get("query", &format!("query={query}"));
        let series = answer["result"].as_array().unwrap().iter();
        series.map(|it| it["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }

    /// What Grafana offers for a variable whose query is `label_values(SERIES, LABEL)`.
    pub fn choices(&self, query: &str) -> Value {
        let arguments = query.strip_prefix("label_values(").and_then(|it| it.strip_suffix(')'));
        let (series, label) = arguments.and_then(|it| it.rsplit_once(", ")).unwrap();
        self.get(&format!("label/{label}/values"), &format!("match[]={series}"))
    }

    /// The summaries of the alerts that are pending or firing.
    pub fn alerts(&self) -> Vec<String> {
        let answer = self.get("alerts", "");
        let alerts = answer["alerts"].as_array().unwrap().iter();
        alerts.map(|it| it["annotations"]["summary"].as_str().unwrap().to_owned()).collect()
    }
}
