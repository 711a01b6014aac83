//! A number from DCGM or NVML, or the reason why there is none.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Number(i64),
    /// This GPU, driver or DCGM never has this value.
    Unsupported,
    /// The value should be there, but could not be read.
    Missing,
}

impl Value {
    pub fn number(self) -> Option<i64> {
        match self {
            Value::Number(number) => Some(number),
            Value::Unsupported | Value::Missing => None,
        }
    }

    pub fn is_set(self) -> bool {
        self.flag() == Some(true)
    }

    pub fn flag(self) -> Option<bool> {
        self.number().map(|number| number > 0)
    }
}
