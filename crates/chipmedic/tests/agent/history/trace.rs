//! The production trace as saved files.
//!
//! The trace has only nodes, times and kinds. The replay invents the rest: eight GPUs a node, a code for each kind,
//! and which GPU a fault of the class `GPU` hits. Any other fault is the node's, and keeps all eight out.

use std::collections::BTreeMap;

use super::*;
use crate::support::reference_data;

const NODES: usize = 400;

fn events() -> Vec<Value> {
    serde_json::from_slice(&fs::read(reference_data("fault-trace/fault_trace.json")).unwrap()).unwrap()
}

fn is_of_gpu(event: &Value) -> bool {
    event["fault_type"]["Class"] == "GPU"
}

/// What so many nodes would have saved on that day. Beyond the trace's 400, nodes repeat it 30 and 60 days later.
pub fn replay(nodes: usize, saved: f64) -> Vec<Value> {
    let name = |number: usize| format!("node-{number:04}");
    let mut records: Vec<Value> = (0..nodes).map(|number| status(&name(number), 0.0)).collect();
    let (mut numbers, mut open) = (BTreeMap::new(), BTreeMap::<String, Vec<f64>>::new());
    for (serial, event) in events().iter().enumerate() {
        let (next, kind, time) = (numbers.len(), &event["fault_type"], event["event_time"].as_f64().unwrap());
        let first = *numbers.entry(event["node_id"].to_string()).or_insert(next);
        let starts = open.entry(format!("{first} {kind}")).or_default();
        if event["event_type"] == "fault_start" {
            starts.push(time);
            continue;
        }
        let (start, meaning) = (starts.remove(0), kind["Desc"].as_str().unwrap());
        let words: Vec<&str> =
            meaning.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
        let (code, gpu) = (format!("trace:{}", words.join("_")), (first + meaning.len()) % 8);
        for (number, late) in (first..nodes).step_by(NODES).zip([0.0, 30.0, 60.0]) {
            let days = [start + late, time + late];
            let on = |gpu| fault(&name(number), &format!("gpu{gpu}"), &code, days, saved);
            let (mut incident, mut hit) =
                (with(on(gpu), json!({"id": serial, "meaning": meaning})), gpu..gpu + 1);
            if !is_of_gpu(event) {
                let outages: Vec<Value> = (0..8).map(|gpu| on(gpu)["outages"][0].clone()).collect();
                incident = with(
                    incident,
                    json!({"device": null, "device_id": null, "board": null, "outages": outages}),
                );
                hit = 0..8;
            }
            for device in &mut records[number]["devices"].as_array_mut().unwrap()[hit] {
                if (days[0]..days[1]).contains(&saved) {
                    device["schedulable"] = json!(false);
                    device["state"] = json!(if is_of_gpu(event) { "faulty" } else { "healthy" });
                }
            }
            records.extend((days[0] <= saved).then_some(incident));
        }
    }
    records
}

#[track_caller]
fn assert_near(figure: &Value, expected: f64, within: f64) {
    assert!((figure.as_f64().unwrap() - expected).abs() <= within, "{figure} is not {expected}");
}

/// The expected figures come from a sweep over the raw events, which pairs no start with its end.
#[test]
#[ignore = "reads ../shared"]
fn reference_the_figures_of_a_production_trace_agree_with_a_sweep_over_its_events() {
    for (since, until) in [(0.0, 349.0), (100.0, 130.0), (250.5, 257.5)] {
        let (mut out, mut clock, mut lost_days) = (0.0, since, 0.0);
        let (mut began, mut ended, mut open) = (0, 0, 0);
        for event in events().iter().filter(|it| it["event_time"].as_f64().unwrap() <= until) {
            let time = event["event_time"].as_f64().unwrap();
            lost_days += out * (time.max(since) - clock);
            clock = time.max(since);
            let (width, counts) = (if is_of_gpu(event) { 1.0 } else { 8.0 }, i32::from(time >= since));
            match event["event_type"] == "fault_start" {
                true => (out, open, began) = (out + width, open + 1, began + counts),
                false => (out, open, ended) = (out - width, open - 1, ended + counts),
            }
        }
        lost_days += out * (until - clock);

        let history = Folder::with(&replay(NODES, until)).json(since, "saved.json");
        let repair = &history["time_to_repair"];
        assert_eq!([&history["faults"], &repair["ended"], &repair["open"]], [began, ended, open]);
        assert_near(&history["lost_gpu_hours"], lost_days * 24.0, 0.001);
        assert_near(&history["faults_per_1000_gpu_days"], f64::from(began) / 3.2 / (until - since), 0.001);
        for list in ["causes", "offenders"] {
            let hours =
                history[list].as_array().unwrap().iter().map(|it| it["lost_gpu_hours"].as_f64().unwrap());
            assert_near(&json!(hours.sum::<f64>()), lost_days * 24.0, 0.5);
        }
        if since == 0.0 {
            // The count is the publishers'. The times are from Python's `statistics.quantiles`, inclusive.
            assert_eq!(history["faults"], 584);
            assert_near(&repair["median_seconds"], 73_401.1, 2.0);
            assert_near(&repair["p90_seconds"], 1_120_830.9, 2.0);
        }
    }
}
