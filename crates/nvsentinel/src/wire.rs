//! The messages of `datamodels.PlatformConnector`, with the fields that we set.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const AGENT: &str = "gpu-health-monitor";
pub const METHOD: &str = "/datamodels.PlatformConnector/HealthEventOccurredV1";

#[derive(Clone, PartialEq, prost::Message)]
pub struct HealthEvents {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(message, repeated, tag = "2")]
    pub events: Vec<HealthEvent>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct HealthEvent {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(string, tag = "2")]
    pub agent: String,
    #[prost(string, tag = "3")]
    pub component_class: String,
    #[prost(string, tag = "4")]
    pub check_name: String,
    #[prost(bool, tag = "5")]
    pub is_fatal: bool,
    #[prost(bool, tag = "6")]
    pub is_healthy: bool,
    #[prost(string, tag = "7")]
    pub message: String,
    #[prost(enumeration = "Action", tag = "8")]
    pub recommended_action: i32,
    #[prost(string, repeated, tag = "9")]
    pub error_code: Vec<String>,
    #[prost(message, repeated, tag = "10")]
    pub entities_impacted: Vec<Entity>,
    #[prost(btree_map = "string, string", tag = "11")]
    pub metadata: BTreeMap<String, String>,
    #[prost(message, optional, tag = "12")]
    pub generated_timestamp: Option<prost_types::Timestamp>,
    #[prost(string, tag = "13")]
    pub node_name: String,
    #[prost(enumeration = "Strategy", tag = "16")]
    pub processing_strategy: i32,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, prost::Message)]
pub struct Entity {
    #[prost(string, tag = "1")]
    pub entity_type: String,
    #[prost(string, tag = "2")]
    pub entity_value: String,
}

macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $number:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, prost::Enumeration)]
        #[repr(i32)]
        pub enum $name {
            $(#[serde(rename = $text)] $variant = $number,)*
        }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant),*];

            /// As the protobuf definition spells it.
            pub fn name(self) -> &'static str {
                match self {
                    $($name::$variant => $text,)*
                }
            }

            /// In any letter case.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name().eq_ignore_ascii_case(name.trim()))
            }
        }
    };
}

named_enum! {
    /// `RecommendedAction`.
    Action {
        None = 0 "NONE",
        ComponentReset = 2 "COMPONENT_RESET",
        ContactSupport = 5 "CONTACT_SUPPORT",
        RunFieldDiag = 6 "RUN_FIELDDIAG",
        RestartVm = 15 "RESTART_VM",
        RestartBm = 24 "RESTART_BM",
        ReplaceVm = 25 "REPLACE_VM",
        RunDcgmEud = 26 "RUN_DCGMEUD",
        Custom = 27 "CUSTOM",
        Unknown = 99 "UNKNOWN",
    }
}

named_enum! {
    /// `ProcessingStrategy`.
    Strategy {
        Unspecified = 0 "UNSPECIFIED",
        ExecuteRemediation = 1 "EXECUTE_REMEDIATION",
        StoreOnly = 2 "STORE_ONLY",
        StoreAndAnalyse = 3 "STORE_AND_ANALYSE",
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn the_bytes_are_those_of_nvsentinels_own_protobuf_code() {
        let event = HealthEvent {
            version: 1,
            agent: "a".into(),
            component_class: "c".into(),
            check_name: "k".into(),
            is_fatal: true,
            is_healthy: true,
            message: "m".into(),
            recommended_action: Action::RestartBm.into(),
            error_code: vec!["e".into()],
            entities_impacted: vec![Entity { entity_type: "GPU".into(), entity_value: "3".into() }],
            metadata: [("x".into(), "y".into())].into(),
            generated_timestamp: Some(prost_types::Timestamp { seconds: 5, nanos: 6 }),
            node_name: "n".into(),
            processing_strategy: Strategy::StoreOnly.into(),
        };
        let bytes = HealthEvents { version: 1, events: vec![event] }.encode_to_vec();
        assert_eq!(
            bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>(),
            "0801123508011201611a016322016b280130013a016d40184a016552080a034750551201335a060a01781201796204080510066a016e800102"
        );
    }
}
