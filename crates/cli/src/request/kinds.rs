//! The kinds of value that a group's fields have.

use std::time::Duration;

use serde_json::json;
use stook_api::v1;
use stook_core::Invalid;

use crate::{
    files::Value,
    flags::{self, OrNone, Pairs},
    render,
};

/// Implemented by the type that holds a field's flag.
pub trait Kind {
    /// The field's type in the API. Its default stands for a key that is left out.
    type Wire: Default;

    fn read(value: &Value) -> Result<Self::Wire, Invalid>;

    /// Overrides the file's value, if the flag was given.
    fn amend(self, wire: &mut Self::Wire) -> Result<(), Invalid>;

    /// What `read` takes back.
    fn write(wire: &Self::Wire) -> serde_json::Value;
}

/// A kind whose flag, if given, replaces the file's value.
pub trait Single {
    type Wire: Default;

    fn read(value: &Value) -> Result<Self::Wire, Invalid>;
    fn into_wire(self) -> Self::Wire;
    fn write(wire: &Self::Wire) -> serde_json::Value;
}

impl<T: Single> Kind for Option<T> {
    type Wire = T::Wire;

    fn read(value: &Value) -> Result<T::Wire, Invalid> {
        T::read(value)
    }

    fn amend(self, wire: &mut T::Wire) -> Result<(), Invalid> {
        if let Some(flag) = self {
            *wire = flag.into_wire();
        }
        Ok(())
    }

    fn write(wire: &T::Wire) -> serde_json::Value {
        T::write(wire)
    }
}

impl Single for String {
    type Wire = Self;

    fn read(value: &Value) -> Result<Self, Invalid> {
        value.string()
    }

    fn into_wire(self) -> Self {
        self
    }

    fn write(wire: &Self) -> serde_json::Value {
        json!(wire)
    }
}

impl Single for i32 {
    type Wire = Self;

    fn read(value: &Value) -> Result<Self, Invalid> {
        value.integer(Self::MIN, Self::MAX)
    }

    fn into_wire(self) -> Self {
        self
    }

    fn write(wire: &Self) -> serde_json::Value {
        json!(wire)
    }
}

impl Single for u32 {
    type Wire = Option<Self>;

    fn read(value: &Value) -> Result<Option<Self>, Invalid> {
        value.integer(1, Self::MAX).map(Some)
    }

    fn into_wire(self) -> Option<Self> {
        Some(self)
    }

    fn write(wire: &Option<Self>) -> serde_json::Value {
        json!(wire)
    }
}

impl Single for v1::Strategy {
    type Wire = i32;

    fn read(value: &Value) -> Result<i32, Invalid> {
        flags::strategy(value.text()?).map(Into::into)
    }

    fn into_wire(self) -> i32 {
        self.into()
    }

    fn write(wire: &i32) -> serde_json::Value {
        json!(render::strategy(Self::try_from(*wire).unwrap_or_default()))
    }
}

impl Single for v1::LossPolicy {
    type Wire = i32;

    fn read(value: &Value) -> Result<i32, Invalid> {
        flags::loss_policy(value.text()?).map(Into::into)
    }

    fn into_wire(self) -> i32 {
        self.into()
    }

    fn write(wire: &i32) -> serde_json::Value {
        json!(render::loss_policy(Self::try_from(*wire).unwrap_or_default()))
    }
}

pub type TimeLimit = OrNone<Duration>;

pub fn time_limit(text: &str) -> Result<TimeLimit, Invalid> {
    flags::or_none(text, flags::duration)
}

impl Single for TimeLimit {
    type Wire = Option<stook_api::Duration>;

    fn read(value: &Value) -> Result<Self::Wire, Invalid> {
        time_limit(value.text()?).map(Self::into_wire)
    }

    fn into_wire(self) -> Self::Wire {
        self.0.map(Into::into)
    }

    fn write(wire: &Self::Wire) -> serde_json::Value {
        json!(wire.map(|span| stook_client::duration(Some(span)).as_secs_f64()))
    }
}

impl Kind for bool {
    type Wire = Self;

    fn read(value: &Value) -> Result<Self, Invalid> {
        value.boolean()
    }

    fn amend(self, wire: &mut Self) -> Result<(), Invalid> {
        *wire |= self;
        Ok(())
    }

    fn write(wire: &Self) -> serde_json::Value {
        json!(wire)
    }
}

impl Kind for Vec<String> {
    type Wire = Self;

    fn read(value: &Value) -> Result<Self, Invalid> {
        value.one_or_more(Value::string)
    }

    fn amend(self, wire: &mut Self) -> Result<(), Invalid> {
        if !self.is_empty() {
            *wire = self;
        }
        Ok(())
    }

    fn write(wire: &Self) -> serde_json::Value {
        json!(wire)
    }
}

/// Flags override the keys that they name, and leave the file's others.
impl Kind for Vec<Pairs> {
    type Wire = Pairs;

    fn read(value: &Value) -> Result<Pairs, Invalid> {
        value.pairs()
    }

    fn amend(self, wire: &mut Pairs) -> Result<(), Invalid> {
        wire.extend(flags::merged(self)?);
        Ok(())
    }

    fn write(wire: &Pairs) -> serde_json::Value {
        json!(wire)
    }
}
