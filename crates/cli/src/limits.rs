//! The limits of a namespace, as flags and as a line of a workload.

use std::time::Duration;

use serde_json::json;
use stook_api::v1;
use stook_core::{Invalid, Namespace, excerpt};

use crate::{
    files::{Body, Field, Value},
    flags::{self, OrNone, Pairs, or_none},
};

#[derive(clap::Args)]
pub struct Limits {
    name: String,
    /// The most that its groups may reserve together; GPU=none lifts one limit, and none all
    #[arg(long, value_name = "RESOURCES", value_parser = |text: &str| or_none(text, flags::pairs))]
    quota: Vec<OrNone<Pairs>>,
    /// What it can always get back, and lends to preemptible groups meanwhile; none as for --quota
    #[arg(long, value_name = "RESOURCES", value_parser = |text: &str| or_none(text, flags::pairs))]
    guarantee: Vec<OrNone<Pairs>>,
    /// Its part of the cluster beside the others', when they wait too; none means 1
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = |text: &str| or_none(text, weight))]
    weight: Option<OrNone<f64>>,
    /// Its groups run this long before they can be evicted, or none
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| or_none(text, flags::duration))]
    min_runtime: Option<OrNone<Duration>>,
    /// The highest priority that its groups may have, or none
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = |text: &str| or_none(text, priority))]
    max_priority: Option<OrNone<i32>>,
}

fn priority(text: &str) -> Result<i32, Invalid> {
    let rule = format!("is not `none` or a whole number within the limits of {} and {}", i32::MIN, i32::MAX);
    text.trim().parse().map_err(|_| Invalid::new(format!("`{}` {rule}", excerpt(text))))
}

fn weight(text: &str) -> Result<f64, Invalid> {
    let refuse = |_| Invalid::new(format!("`{}` is not a weight, such as 2 or 0.5", excerpt(text)));
    let weight = text.trim().parse().map_err(refuse)?;
    Namespace::checked_weight(weight).map(|_| weight)
}

/// The values that a flag was given. Where one was `none`, the field is added to `clear`.
fn given<T>(field: &str, values: impl IntoIterator<Item = OrNone<T>>, clear: &mut Vec<String>) -> Vec<T> {
    let values: Vec<_> = values.into_iter().map(|OrNone(value)| value).collect();
    clear.extend(values.iter().any(Option::is_none).then(|| field.into()));
    values.into_iter().flatten().collect()
}

impl Limits {
    pub fn read(value: &Value) -> Result<Self, Invalid> {
        fn one<T>(field: Field, parse: fn(&str) -> Result<T, Invalid>) -> Result<Option<OrNone<T>>, Invalid> {
            field.optional(|value| or_none(value.text()?, parse))
        }
        let amounts = |field: Field| {
            let amounts = field.optional(|value| match &value.body {
                Body::Text(text) => or_none(text, flags::pairs),
                _ => Ok(OrNone(Some(value.pairs()?))),
            });
            amounts.map(Vec::from_iter)
        };
        let [name, quota, guarantee, share, min_runtime, max_priority] =
            value.fields(["name", "quota", "guarantee", "weight", "min_runtime", "max_priority"])?;
        Ok(Self {
            name: name.required(Value::string)?,
            quota: amounts(quota)?,
            guarantee: amounts(guarantee)?,
            weight: one(share, weight)?,
            min_runtime: one(min_runtime, flags::duration)?,
            max_priority: one(max_priority, priority)?,
        })
    }

    pub fn into_request(self) -> Result<v1::UpdateNamespaceRequest, Invalid> {
        let (Self { name, quota, guarantee, weight, min_runtime, max_priority }, mut clear) = (self, Vec::new());
        let request = v1::UpdateNamespaceRequest {
            name,
            quota: flags::merged(given("quota", quota, &mut clear))?,
            guarantee: flags::merged(given("guarantee", guarantee, &mut clear))?,
            weight: given("weight", weight, &mut clear).pop(),
            min_runtime: given("min_runtime", min_runtime, &mut clear).pop().map(Into::into),
            max_priority: given("max_priority", max_priority, &mut clear).pop(),
            clear,
        };
        stook_wire::parse::namespace_update(&request)?;
        Ok(request)
    }
}

/// What `Limits::read` reads.
pub fn write(namespace: &v1::Namespace) -> serde_json::Value {
    let v1::Namespace { name, quota, guarantee, weight, min_runtime, max_priority, reserved: _, guaranteed: _ } =
        namespace;
    let min_runtime = min_runtime.map(|span| stook_client::duration(Some(span)).as_secs_f64());
    let mut limits = json!({"name": name, "quota": quota, "guarantee": guarantee, "weight": weight, "min_runtime": min_runtime, "max_priority": max_priority});
    limits.as_object_mut().expect("just made").retain(|_, value| !value.is_null() && *value != json!({}));
    limits
}
