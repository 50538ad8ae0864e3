//! The group file.

use std::path::Path;

use stook_api::v1;
use stook_core::{Invalid, limits};

use super::{
    Source,
    value::{Body, Value},
};
use crate::flags::{self, same_word};

pub fn group(path: &Path) -> anyhow::Result<v1::GroupSpec> {
    Source::read(path)?.decode(|root| {
        let spec = group_spec(root)?;
        stook_wire::parse::group_spec(&spec)?;
        Ok(spec)
    })
}

pub(super) fn group_spec(value: &Value) -> Result<v1::GroupSpec, Invalid> {
    #[rustfmt::skip]
    let [
        name, namespace, bundles, strategy, priority, preemptible, within, prefer_within, across, on_node_loss,
        timeout, max_runtime, keep_alive, labels,
    ] = value.fields([
        "name", "namespace", "bundles", "strategy", "priority", "preemptible", "within", "prefer_within", "across",
        "on_node_loss", "timeout", "max_runtime", "keep_alive", "labels",
    ])?;
    Ok(v1::GroupSpec {
        name: name.or_default(Value::string)?,
        namespace: namespace.or_default(Value::string)?,
        labels: labels.or_default(Value::pairs)?,
        bundles: bundles.required(|bundles| bundles.list(bundle))?,
        strategy: strategy.or_default(|strategy| flags::strategy(strategy.text()?))?.into(),
        priority: priority.or_default(|priority| priority.integer(i32::MIN, i32::MAX))?,
        preemptible: preemptible.or_default(Value::boolean)?,
        within: within.or_default(Value::string)?,
        prefer_within: prefer_within.or_default(|labels| labels.one_or_more(Value::string))?,
        across: across.or_default(Value::string)?,
        on_node_loss: on_node_loss.or_default(|policy| flags::loss_policy(policy.text()?))?.into(),
        timeout: timeout.or_default(time_limit)?,
        max_runtime: max_runtime.or_default(time_limit)?,
        keep_alive: keep_alive.or_default(time_limit)?,
    })
}

fn time_limit(value: &Value) -> Result<Option<stook_api::Duration>, Invalid> {
    if same_word(value.text()?, "none") { Ok(None) } else { Ok(Some(value.duration()?.into())) }
}

fn bundle(value: &Value) -> Result<v1::Bundle, Invalid> {
    let entries = value.entries()?;
    let is_nested = |value: &Value| matches!(value.body, Body::Map(_));
    if entries.iter().any(|(key, value)| same_word(key, "resources") || is_nested(value) && !same_word(key, "selector"))
    {
        let [resources, selector, count] = value.fields(["resources", "selector", "count"])?;
        return Ok(v1::Bundle {
            resources: resources.required(Value::pairs)?,
            selector: selector.or_default(Value::pairs)?,
            count: count.optional(|count| count.integer(1, limits::BUNDLES_PER_GROUP as u32))?,
        });
    }
    if let Some((key, _)) = entries.iter().find(|(key, _)| same_word(key, "count") || same_word(key, "selector")) {
        let problem = format!("`{key}` is not a resource; write {{resources: {{CPU: 1}}, {key}: …}}");
        return Err(Invalid::new(problem).under(key));
    }
    Ok(v1::Bundle { resources: value.pairs()?, ..Default::default() })
}
