//! The variables that make a job record its step times. Their ConfigMap is watched, so no Allocate
//! waits for it.

use std::{collections::BTreeMap, time::Duration};

use futures_util::StreamExt;
use tokio::{sync::watch, time::timeout};
use tracing::warn;

use crate::{
    NAMESPACE, Options, config_map,
    go_json::{self, Json, Problem},
};

const CONFIG_MAP: &str = "steptime-dtpgroup";
const FIELDS: [&str; 2] = ["PerfDumpPath", "PerfDumpConfig"];
const VARIABLES: [&str; 2] = ["PERF_DUMP_PATH", "PERF_DUMP_CONFIG"];
/// An API server that is away must not keep the kubelet waiting.
const FIRST_ANSWER_WITHIN: Duration = Duration::from_secs(3);

type Variables = BTreeMap<String, String>;

pub struct SlowNode {
    /// None if the feature is off.
    client: Option<kube::Client>,
    /// None until the API server has answered.
    variables: watch::Sender<Option<Variables>>,
}

impl SlowNode {
    pub fn new(options: &Options, client: Option<kube::Client>) -> Self {
        if options.slow_node && client.is_none() {
            warn!("-enableSlowNode has no effect without a Kubernetes API");
        }
        Self { client: client.filter(|_| options.slow_node), variables: watch::Sender::new(None) }
    }

    pub fn variables(&self) -> Variables {
        self.variables.borrow().clone().unwrap_or_default()
    }

    /// Waits for the ConfigMap, so that the first pods after a start get the variables.
    pub async fn first_answer(&self) {
        if self.client.is_some() {
            let _ = timeout(FIRST_ANSWER_WITHIN, self.variables.subscribe().wait_for(Option::is_some)).await;
        }
    }

    pub async fn follow(&self) {
        let Some(client) = self.client.clone() else { return };
        let mut states = config_map::watch(client, NAMESPACE, CONFIG_MAP);
        while let Some(state) = states.next().await {
            let read = state.map_or_else(|| Ok(Variables::new()), |map| parse(&config_map::values(map)));
            let variables = read.unwrap_or_else(|problem| {
                warn!(
                    "ConfigMap {NAMESPACE}/{CONFIG_MAP}, {problem}; the slow-node variables stay as they were"
                );
                self.variables()
            });
            self.variables.send_replace(Some(variables));
        }
    }
}

/// Every key holds JSON, whatever its name. Of two that set a field, the later wins.
fn parse(values: &BTreeMap<String, Vec<u8>>) -> Result<Variables, String> {
    let mut variables = VARIABLES.map(|name| (name.to_owned(), String::new())).into();
    for (key, bytes) in values {
        merge(bytes, &mut variables).map_err(|problem| format!("key {key}: {problem}"))?;
    }
    Ok(variables)
}

fn merge(bytes: &[u8], variables: &mut Variables) -> Result<(), Problem> {
    // The other fields are for other readers.
    let unknown = &mut Vec::new();
    let text = go_json::decode(bytes)?;
    let data = Json::parse(&text)?.object(&["data"], unknown)?.get("data").object(&FIELDS, unknown)?;
    for (field, name) in FIELDS.into_iter().zip(VARIABLES).filter(|(field, _)| !data.get(field).is_null()) {
        let value = data.get(field).string()?;
        if value.contains('\0') {
            return Err(data.get(field).problem(format!("{field} holds a NUL, which no variable can")));
        }
        variables.insert(name.to_owned(), value);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(values: &[&str]) -> Result<String, String> {
        let values = values.iter().enumerate().map(|(key, text)| (key.to_string(), text.as_bytes().to_vec()));
        parse(&values.collect()).map(|variables| VARIABLES.map(|name| variables[name].clone()).join("|"))
    }

    #[test]
    fn all_keys_are_merged_and_a_bad_one_is_named_with_its_line() {
        let both =
            "\u{feff}{\"other\": 1,\r\n\"Data\": {\"PerfDumpPath\": \"/a\", \"perfdumpconfig\": \"on\"}}";
        assert_eq!(parsed(&[both]).unwrap(), "/a|on");
        assert_eq!(parsed(&[both, r#"{"data": {"PerfDumpPath": "/b"}}"#]).unwrap(), "/b|on");
        assert_eq!(parsed(&["{}"]).unwrap(), "|");
        for (text, message) in [
            ("{\n\"data\": {\"PerfDumpPath\": 1}}", "key 1: line 2: expected text in double quotes"),
            (r#"{"data": {"PerfDumpConfig": "\u0000"}}"#, "key 1: line 1: PerfDumpConfig holds a NUL"),
            ("on", "key 1: line 1: not valid JSON"),
        ] {
            let problem = parsed(&[both, text]).unwrap_err();
            assert!(problem.starts_with(message), "{problem}");
        }
    }

    #[test]
    fn fuzz_a_value_is_fit_for_a_variable_or_is_refused() {
        let sample = r#"{"data": {"PerfDumpPath": "/a/b/c/d", "PerfDumpConfig": "enable:true"}}"#;
        chipmedic_fuzz::text_mutations(&[sample], |text| match parsed(&[text]) {
            Ok(values) => assert!(!values.contains('\0')),
            Err(cause) => chipmedic_fuzz::assert_plain(&cause),
        });
    }
}
