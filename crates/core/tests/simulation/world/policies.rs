//! The eviction policies that pods have, and what each is owed.

use std::time::Duration;

use chipmedic_core::{EvictionPolicy, EvictionRules, Protection};

use super::context::Time;

const BY_NAMESPACE: Time = 9000;
const LIMIT: Time = 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Terms {
    None,
    Asks(Time),
    AsksNever,
    /// Its namespace gives a notice.
    Inherits,
    /// It asks never to be evicted, where the administrator allows only a notice.
    AsksTooMuch,
    DoNotDisrupt,
}

fn after(length: Time) -> EvictionPolicy {
    EvictionPolicy::AfterNotice(Duration::from_millis(length))
}

pub fn rules() -> EvictionRules {
    EvictionRules {
        policies: [("patient".to_owned(), after(BY_NAMESPACE))].into(),
        limits: [("limited".to_owned(), after(LIMIT))].into(),
    }
}

impl Terms {
    pub const ALL: [Terms; 7] = [
        Terms::Asks(2000),
        Terms::Asks(5000),
        Terms::Asks(3_600_000),
        Terms::AsksNever,
        Terms::Inherits,
        Terms::AsksTooMuch,
        Terms::DoNotDisrupt,
    ];

    pub fn protection(self) -> Protection {
        let (namespace, asked) = match self {
            Terms::None | Terms::DoNotDisrupt => ("plain", None),
            Terms::Asks(length) => ("plain", Some(after(length))),
            Terms::AsksNever => ("plain", Some(EvictionPolicy::Never)),
            Terms::Inherits => ("patient", None),
            Terms::AsksTooMuch => ("limited", Some(EvictionPolicy::Never)),
        };
        let if_sound =
            if self == Terms::DoNotDisrupt { EvictionPolicy::Never } else { EvictionPolicy::AtOnce };
        Protection { namespace: Some(namespace.to_owned()), asked, if_sound }
    }

    pub fn of(protection: &Protection) -> Self {
        Self::ALL.into_iter().find(|it| it.protection() == *protection).unwrap_or(Terms::None)
    }

    pub fn notice(self) -> Option<Time> {
        match self {
            Terms::Asks(length) => Some(length),
            Terms::Inherits => Some(BY_NAMESPACE),
            Terms::AsksTooMuch => Some(LIMIT),
            Terms::None | Terms::AsksNever | Terms::DoNotDisrupt => None,
        }
    }
}
